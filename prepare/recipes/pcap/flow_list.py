"""What the modes with fragments must know first: each flow's label from a table, and its split."""

import numpy as np

from prepare.cache.manifest import Counts
from prepare.kernels.arrays import Integers, Integers32, Records
from prepare.kernels.packets.flows import NO_FLOW, grown
from prepare.recipes.holdout import NO_SPLIT, SplitNumbers
from prepare.recipes.pcap.flow_labels import FlowLabeller, FlowTables
from prepare.recipes.pcap.flow_rules import FlowFinder
from prepare.recipes.pcap.flow_splits import dealt_by, new_dealer, scarce_classes
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.labels import as_classes
from prepare.recipes.pcap.packet_counts import count_by_name
from prepare.recipes.pcap.settings import NORMAL, UNMATCHED, Settings
from prepare.recipes.pcap.traffic import Batch


class FlowList:
    def __init__(self, settings: Settings, inputs: Inputs, tables: FlowTables | None) -> None:
        self._settings, self._inputs = settings, inputs
        self._finder = FlowFinder(settings, inputs)
        self._dealer = new_dealer(settings)
        self._labeller = FlowLabeller(settings, inputs, tables) if tables else None
        self._labels, self._dealt_by = np.zeros(0, np.int32), np.zeros(0, np.int64)  # By flow.
        self._first_packets = np.zeros(len(inputs.captures), np.int64)  # 0 if it has none.
        self._count = 0

    def _learn(self, values: Integers, labels: Integers32) -> None:
        if self._settings.deals_by_label:
            classes, is_kept = as_classes(self._inputs, labels)
            self._dealer.learn(values[is_kept], classes[is_kept])

    def _add_flows(self, flows: Records) -> None:
        labels = self._labeller.labels(flows) if self._labeller else flows["label"]
        values = dealt_by(self._settings, flows)
        self._labels[flows["number"]], self._dealt_by[flows["number"]] = labels, values
        self._learn(values, labels)

    def add(self, batch: Batch, labels: Integers32) -> None:
        if not self._first_packets[batch.capture]:
            self._first_packets[batch.capture] = batch.first
        has_loose_packets = self._settings.mode in ("byte", "packet") and not self._labeller
        if has_loose_packets and self._settings.together == "capture":
            found = np.unique(labels)
            self._learn(np.full(len(found), batch.capture), found)
        if self._settings.forms_flows:
            for flows in self._finder.over_before(batch):
                self._add_flows(flows)
            self._finder.follow(batch, labels)
            self._count = batch.flow_count
            self._labels = grown(self._labels, self._count)
            self._dealt_by = grown(self._dealt_by, self._count)

    def finish(self) -> Counts:
        for flows in self._finder.rest():
            self._add_flows(flows)
        self._dealer.decide()
        labels = self._labels[: self._count]
        counts = scarce_classes(self._settings, self._inputs, self._dealer)
        if self._labeller:
            counts |= self._labeller.finish()
            counts["flows_by_label"] = count_by_name(labels, self._inputs.label_name)
        # The last entries are those that NO_FLOW picks.
        unmatched = NORMAL if self._settings.unmatched == "normal" else UNMATCHED
        self._labels = np.append(labels, np.int32(unmatched))
        self._dealt_by = np.append(self._dealt_by[: self._count], 0)
        return counts

    def __len__(self) -> int:
        return self._count

    def labels(self, flows: Integers) -> Integers32:
        return self._labels[flows]

    def splits(
        self, drawn: SplitNumbers, flows: Integers | None, first_packets: Integers, times: Integers
    ) -> SplitNumbers:
        """Of fragments, in place of those `drawn`. One of no flow goes by its first packet."""
        values = times
        if self._settings.together == "capture":
            captures = np.flatnonzero(self._first_packets)
            values = captures[
                np.searchsorted(self._first_packets[captures], first_packets, "right") - 1
            ]
        is_redrawn = drawn != NO_SPLIT
        if flows is not None:
            values = np.where(flows == NO_FLOW, values, self._dealt_by[flows])
            if self._settings.together == "flow":
                is_redrawn &= flows != NO_FLOW
        return np.where(is_redrawn, self._dealer.splits(values), drawn)
