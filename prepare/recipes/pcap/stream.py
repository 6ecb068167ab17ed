"""The whole conversion, as one stream: read, label, place, mask, gather, and share out."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from prepare.cache.manifest import OFFSETS
from prepare.cache.table import Table
from prepare.engine.recipe import Block
from prepare.errors import DataError
from prepare.kernels.packets.fragments import cut, tabulate
from prepare.kernels.packets.masks import mask
from prepare.prefetch import run_ahead
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.labels import Labeller
from prepare.recipes.pcap.modes import MODES
from prepare.recipes.pcap.packet_counts import PacketCounts, count_values
from prepare.recipes.pcap.pages import InOrder, OnDisk, Page, Pieces
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.pcap.summary import HIDDEN_LABEL, JOINED, why_no_fragments
from prepare.recipes.pcap.traffic import AHEAD, Batch, new_flow_table, read_traffic

PAGE_BYTES = 2**22
_FRAGMENT_EXTRA_BYTES = 64  # Its other columns, which outweigh a tiny chunk.


class Stream:
    def __init__(self, settings: Settings, inputs: Inputs, scratch: Path) -> None:
        self._settings, self._inputs = settings, inputs
        self._mode = MODES[settings.mode](settings)
        self._labeller, self._packet_counts = Labeller(inputs), PacketCounts(inputs)
        self._page_fragments = max(1, PAGE_BYTES // (settings.chunk + _FRAGMENT_EXTRA_BYTES))
        self._page_bytes = size = self._page_fragments * settings.chunk
        self._pages = InOrder(size) if self._mode.in_order else OnDisk(size, scratch)
        self._written = Counter[str]()
        self._bad: dict[str, None] = {}

    def blocks(self) -> Generator[Block, None, None]:
        return run_ahead(self._blocks(), AHEAD)

    def _blocks(self) -> Generator[Block, None, None]:
        settings = self._settings
        if settings.needs_survey:
            yield from self._pass(self._survey, report=True)
            self._mode.end_survey()
        yield from self._pass(self._convert, report=not settings.needs_survey)
        matches = self._labeller.finish()
        for page in self._pages.finish():
            yield from self._share_out(page)
        self._packet_counts.leave_in_tail(self._mode.tail)
        counts = self._packet_counts.counts()
        counts |= {"flows": self._flow_counts()} if settings.forms_flows else {}
        counts |= {"rule_matches": matches} if matches else {}
        if len(self._written) < len(settings.splits):
            problems = "".join(f"\n  {why}" for why in self._bad)
            raise DataError(why_no_fragments(settings, counts, self._written) + problems)
        yield from (Block(split, None, counts=counts) for split in settings.splits)

    def _flow_counts(self) -> dict[str, int]:
        table = self._mode.flow_table
        doubts = {JOINED: table.count_joined(), HIDDEN_LABEL: self._packet_counts.hidden_labels()}
        return {"found": len(table)} | {kind: count for kind, count in doubts.items() if count}

    def _pass(self, take: Callable[[Batch], Iterable[Block]], report: bool) -> Iterator[Block]:
        self._mode.flow_table = new_flow_table(self._settings)
        traffic = read_traffic(self._settings, self._inputs, self._mode.flow_table, report)
        with closing(run_ahead(traffic, AHEAD)) as items:
            for item in items:
                if isinstance(item, Batch):
                    yield from take(item)
                else:
                    self._bad |= {why: None for _, why in item.bad}
                    yield item

    def _survey(self, batch: Batch) -> Iterable[Block]:
        self._mode.survey(batch)
        return ()

    def _convert(self, batch: Batch) -> Iterator[Block]:
        if (labels := self._labeller.labels(batch)) is None:
            return
        places, fates = self._mode.place(batch, labels)
        self._packet_counts.add(batch, labels, fates)
        if not self._mode.in_order and self._inputs.label_file:
            self._packet_counts.add_flow_labels(batch, labels, places.spans)
        if self._settings.mask:
            in_tunnels = mask(batch.data, batch.packets, batch.headers, self._settings.mask)
            self._packet_counts.add_unmasked(batch, in_tunnels, places.spans > 0)
        found = cut(tuple(places), batch.first, batch.packets, labels, self._page_bytes)
        for page in self._pages.add(Pieces(batch.data, *found)):
            yield from self._share_out(page)

    def _share_out(self, page: Page) -> Iterator[Block]:
        first, side = page.number * self._page_fragments, self._settings.side
        count = min(self._page_fragments, self._mode.fragments - first)
        if count <= 0:  # It holds only the tail.
            return
        labels, times, rows, offsets = tabulate(page.records, self._settings.chunk, count)
        first_packets = rows[:, 0].take(offsets[:-1], mode="clip")
        flows, split_numbers = self._mode.assign(np.arange(first, first + count), first_packets)
        table = Table(
            {
                "data": page.data.reshape(-1, side, side)[:count],
                "label": labels,
                "time_ns": times,
                **({} if flows is None else {"flow": flows}),
                "packets": rows,
                "packets" + OFFSETS: offsets,
            }
        )
        for index, split in enumerate(self._settings.splits):
            if (chosen := split_numbers == index).any():
                self._written[split] += int(chosen.sum())
                found = count_values(labels[chosen]).items()
                by_label = {self._inputs.label_name(label): count for label, count in found}
                yield Block(split, table.select(chosen), counts={"fragments_by_label": by_label})
