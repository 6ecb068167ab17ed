"""Merges all parts' flows in the order of their first packets, labels them and shares them out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from prepare.cache.manifest import Counts
from prepare.cache.table import Table
from prepare.engine.bad_samples import list_bad
from prepare.engine.recipe import Bad, Block, Blocks, KeptBlock
from prepare.errors import DataError
from prepare.kernels.arrays import Flags, Records
from prepare.kernels.packets.flow_totals import FLOW
from prepare.kernels.records import chosen
from prepare.recipes.pcap.flow_labels import FlowLabeller, FlowTables
from prepare.recipes.pcap.flow_splits import FlowSplits
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.labels import as_classes
from prepare.recipes.pcap.packet_counts import count_by_name
from prepare.recipes.pcap.sequences.columns import columns_of, page_flows, step_dtype
from prepare.recipes.pcap.sequences.finding import EDGES
from prepare.recipes.pcap.sequences.joining import whole_flows
from prepare.recipes.pcap.sequences.runs import FLOWS, STEPS, Merger
from prepare.recipes.pcap.settings import UNMATCHED, Settings
from prepare.recipes.pcap.summary import why_empty


class Gathering:
    def __init__(
        self,
        settings: Settings,
        inputs: Inputs,
        tables: FlowTables | None,
        earlier: Sequence[Sequence[KeptBlock]],
        scratch: Path,
    ) -> None:
        self._settings, self._inputs = settings, inputs
        self._labeller = FlowLabeller(settings, inputs, tables) if tables else None
        self._splits = FlowSplits(settings, inputs)
        self._runs = whole_flows(settings, earlier, scratch)
        self._receipts = [block.receipt for part in earlier for block in part]
        self._counts = defaultdict[str, Counter[str]](Counter)
        self._written = Counter[str]()
        for receipt in self._receipts:
            self._add_counts(receipt["counts"])
        self._counts.pop(EDGES, None)
        self._counts["flows"] = +self._counts["flows"]
        total = sum(file.stat().st_size for file in self._runs[FLOWS]) // FLOW.itemsize
        self._counts["flows"]["found"] = total  # The parts counted each piece.

    def _add_counts(self, counts: Counts) -> None:
        for group, numbers in counts.items():
            self._counts[group].update(numbers)

    def _labelled(self, is_counted: bool) -> Iterator[tuple[Records, Flags]]:
        """Pages of flows, with the labels that are written, and which of them are kept."""
        for flows in Merger(self._runs[FLOWS], FLOW).pages(page_flows(self._settings)):
            labels = (
                self._labeller.labels(flows, is_counted)
                if self._labeller
                else flows["label"].copy()
            )
            flows["label"], is_kept = as_classes(self._inputs, labels)
            if is_counted:
                by_label = count_by_name(labels, self._inputs.label_name)
                by_class = count_by_name(flows["label"][is_kept], self._inputs.class_name)
                self._add_counts({"flows_by_label": by_label, "kept_by_class": by_class})
                if ignored := int(np.count_nonzero(~is_kept & (labels != UNMATCHED))):
                    self._counts["flows"]["ignored"] += ignored
            yield flows, is_kept
        if is_counted and self._labeller and self._counts["flows"]["found"]:
            self._add_counts(self._labeller.finish())

    def _deal(self) -> None:
        for flows, is_kept in self._labelled(is_counted=True):
            self._splits.dealer.learn(self._splits.values(flows)[is_kept], flows["label"][is_kept])
        self._splits.dealer.decide()
        self._add_counts(self._splits.counts())

    def _share_out(
        self, flows: Records, is_kept: Flags, steps: Records, first: int
    ) -> Iterator[Block]:
        settings, split_numbers = self._settings, np.zeros(len(flows), np.int8)
        if settings.holdout:
            split_numbers = self._splits.dealer.splits(self._splits.values(flows))
        for index, split in enumerate(settings.splits):
            if (is_own := is_kept & (split_numbers == index)).any():
                own = flows if is_own.all() else chosen(flows, is_own)
                table = Table(columns_of(settings, own, steps, first + np.flatnonzero(is_own)))
                self._written[split] += len(own)
                classes = count_by_name(own["label"], self._inputs.class_name)
                yield Block(split, table, counts={"classes": classes})

    def blocks(self, progress_bytes: int) -> Blocks:
        settings = self._settings
        if settings.holdout:
            self._deal()
        all_steps, done = Merger(self._runs[STEPS], step_dtype(settings)), 0
        for flows, is_kept in self._labelled(is_counted=not settings.holdout):
            steps = all_steps.below(int(flows["number"][-1]) + 1)
            yield from self._share_out(flows, is_kept, steps, done)
            done += len(flows)
            yield Block("", None, progress_bytes * len(flows) // self._counts["flows"]["found"])
        counts = {group: dict(numbers) for group, numbers in self._counts.items()}
        notes = [note for receipt in self._receipts for note in receipt["notes"]]
        skipped = (sample for receipt in self._receipts for sample in receipt["bad"])
        bad = [Bad(own["name"], own["reason"], own.get("unreadable", "")) for own in skipped]
        if len(self._written) < len(settings.splits):
            reasons = list_bad([own.reason for own in bad])
            raise DataError(why_empty(settings, counts, self._written) + reasons)
        for split in settings.splits:
            yield Block(split, None, counts=counts, notes=notes, bad=bad)
