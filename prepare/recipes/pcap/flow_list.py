"""The pass in which the modes with fragments learn each flow's label from the tables."""

import numpy as np

from prepare.cache.manifest import Counts
from prepare.kernels.arrays import Integers, Integers32, Records
from prepare.kernels.packets.flows import grown
from prepare.recipes.pcap.flow_labels import FlowLabeller, FlowTables
from prepare.recipes.pcap.flow_rules import FlowFinder
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.packet_counts import count_by_name
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.pcap.traffic import Batch


class FlowList:
    def __init__(self, settings: Settings, inputs: Inputs, tables: FlowTables) -> None:
        self._inputs, self._unmatched = inputs, np.int32(tables.unmatched)
        self._finder = FlowFinder(settings, inputs)
        self._labeller = FlowLabeller(settings, inputs, tables)
        self._labels = np.zeros(0, np.int32)  # By flow.
        self._count = 0

    def _add_flows(self, flows: Records) -> None:
        self._labels[flows["number"]] = self._labeller.labels(flows)

    def add(self, batch: Batch) -> None:
        for flows in self._finder.over_before(batch):
            self._add_flows(flows)
        self._finder.follow(batch, np.zeros(len(batch), np.int32))
        self._count = batch.flow_count
        self._labels = grown(self._labels, self._count)

    def finish(self) -> Counts:
        for flows in self._finder.rest():
            self._add_flows(flows)
        labels = self._labels[: self._count]
        self._labels = np.append(labels, self._unmatched)  # NO_FLOW picks the last entry.
        by_label = count_by_name(labels, self._inputs.label_name)
        return self._labeller.finish() | {"flows_by_label": by_label}

    def __len__(self) -> int:
        return self._count

    def labels(self, flows: Integers) -> Integers32:
        return self._labels[flows]
