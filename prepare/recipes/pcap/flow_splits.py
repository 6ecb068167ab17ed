"""`--holdout-by`: the value that decides a flow's split, and that no other flow can change.

It is the draw of its ends and protocol, the draw of its capture's name, or its first time.
"""

from functools import cached_property

import numpy as np

from prepare.cache.manifest import Counts
from prepare.kernels.arrays import Flags, Integers, Integers32, Records
from prepare.kernels.packets.flow_keys import digests, packet_keys
from prepare.kernels.packets.flows import grown
from prepare.recipes.pcap.dealers import DRAW_BITS, DrawDealer, TimeDealer
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.labels import as_classes
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.pcap.traffic import Batch
from prepare.sources.draws import draw
from prepare.sources.shares import SplitNumbers


class FlowSplits:
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        self._settings, self._inputs = settings, inputs
        is_by_time = settings.together == "time"
        self.dealer = TimeDealer(settings.holdout) if is_by_time else DrawDealer(settings.holdout)

    @cached_property
    def capture_draws(self) -> Integers:
        draws = np.array([draw(own.drawn_by, self._settings.seed) for own in self._inputs.captures])
        return np.array(draws * 2**DRAW_BITS, np.int64)

    def _key_draws(self, keys: Integers) -> Integers:
        found = digests(keys, np.uint64(self._settings.seed))
        return (found >> np.uint64(64 - DRAW_BITS)).view(np.int64)

    def values(self, flows: Records) -> Integers:
        if self._settings.together == "flow":
            return self._key_draws(flows["key"].copy())
        if self._settings.together == "capture":
            return self.capture_draws.take(flows["capture"])
        return flows["start"].copy()

    def counts(self) -> Counts:
        """The classes with too few captures or keys to reach every split."""
        groups = self.dealer.groups_of_scarce_classes().items()
        scarce = {self._inputs.class_name(number): count for number, count in groups}
        return {"groups_of_scarce_classes": scarce} if scarce else {}


class FragmentSplits(FlowSplits):
    """For the modes with fragments, which know a flow only by its number."""

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.flow_count = 0
        self._values = np.zeros(0, np.int64)  # By flow.
        self._splits = np.zeros(1, np.int8)  # By flow. NO_FLOW picks a spare last entry.
        self._captures, self._first_packets = list[int](), list[int]()  # Of those with packets.

    def _packet_values(self, packets: Integers, times: Integers) -> Integers:
        """A packet of no flow is named by its capture and its place there."""
        if self._settings.together == "time":
            return times
        places = np.searchsorted(self._first_packets, packets, "right") - 1
        draws: Integers = self.capture_draws[np.take(self._captures, places)]
        if self._settings.together == "capture":
            return draws
        keys = np.zeros((len(packets), 5), np.int64)
        keys[:, 0], keys[:, 1] = draws, packets - np.take(self._first_packets, places)
        return self._key_draws(keys)

    def follow(self, batch: Batch) -> None:
        """Takes the values of the flows that start in this batch."""
        if self._captures[-1:] != [batch.capture]:
            self._captures.append(batch.capture)
            self._first_packets.append(batch.first)
        new = np.arange(self.flow_count, batch.flow_count)
        if len(new):
            firsts = np.searchsorted(np.maximum.accumulate(batch.flows), new)
            self.flow_count = batch.flow_count
            self._values = grown(self._values, self.flow_count)
            if self._settings.together == "flow":
                self._values[new] = self._key_draws(packet_keys(batch.headers, firsts))
            elif self._settings.together == "capture":
                self._values[new] = self.capture_draws[batch.capture]
            else:
                self._values[new] = batch.packets["time"][firsts]

    def learn(self, values: Integers, labels: Integers32) -> None:
        self.dealer.learn(values, as_classes(self._inputs, labels)[0])

    def learn_packets(self, batch: Batch, rows: Integers, labels: Integers32) -> None:
        """For packets of no flow."""
        self.learn(self._packet_values(batch.first + rows, batch.packets["time"][rows]), labels)

    def decide(self, labels: Integers32, is_used: Flags) -> None:
        """From each flow's label, and whether it gives a fragment."""
        if self._settings.holdout:
            values = self._values[: self.flow_count]
            self.learn(values[is_used], labels[is_used])
            self.dealer.decide()
            self._splits = np.append(self.dealer.splits(values), np.int8(0))

    def of_flows(self, flows: Integers) -> SplitNumbers:
        return self._splits[flows] if self._settings.holdout else np.zeros(len(flows), np.int8)

    def of_packets(self, packets: Integers, times: Integers) -> SplitNumbers:
        """For packets of no flow, given by their numbers."""
        return self.dealer.splits(self._packet_values(packets, times))
