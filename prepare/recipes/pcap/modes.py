"""The modes that make fragments. Each says where a packet's bytes go among the fragments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prepare.errors import DataError
from prepare.kernels.arrays import Integers
from prepare.kernels.packets import headers as h
from prepare.kernels.packets.flows import NO_FLOW, grown, queue
from prepare.recipes.holdout import NO_SPLIT, SplitNumbers, deal, draw, split_sizes
from prepare.recipes.pcap.layers import Fates, bytes_of
from prepare.recipes.pcap.packet_counts import Fate
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.pcap.traffic import Batch

_UNIT_BYTES = 64  # In flow mode, of each packet. One that fits half of it takes only that half.
_RANKS = np.array([{h.TCP: 0, h.UDP: 1}.get(protocol, 2) for protocol in range(256)], np.uint8)


class Places(NamedTuple):
    """For each packet. A span of 0 leaves it out."""

    positions: Integers
    spans: Integers
    starts: Integers
    sizes: Integers


class Mode(ABC):
    in_order = True  # Whether positions only ever rise.

    def __init__(self, settings: Settings) -> None:
        self.settings, self.chunk = settings, settings.chunk
        # Gives what each flow was cut from, once a pass has ended.
        self.conversations: Callable[[Integers], Integers] = lambda flows: flows
        self.fragments = 0  # So far.
        self.tail = np.zeros(0, np.int32)  # The labels of packets that wait for a whole fragment.

    def survey(self, batch: Batch) -> None:
        """Learn from a first pass, if the settings call for one."""
        raise NotImplementedError

    def end_survey(self) -> None:
        raise NotImplementedError

    def _deal_flows(self, present: NDArray[np.bool_]) -> SplitNumbers:
        """Each flow's split. The flows that a timeout cut from one conversation stay together."""
        flows = np.flatnonzero(present)
        conversations = self.conversations(flows)
        is_used = np.zeros(len(present), np.bool_)
        is_used[conversations] = True
        split_numbers = np.full(len(present), NO_SPLIT, np.int8)
        by_conversation = deal(self.settings.holdout, self.settings.seed, is_used)
        split_numbers[flows] = by_conversation[conversations]
        return split_numbers

    @abstractmethod
    def place(self, batch: Batch, labels: NDArray[np.int32]) -> tuple[Places, Fates]: ...

    @abstractmethod
    def assign(
        self, fragments: Integers, first_packets: Integers
    ) -> tuple[Integers | None, SplitNumbers]:
        """The flow and the side of consecutive fragments. Each is asked about once, in order."""


class _Bytes(Mode):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._surveyed = self._placed = 0
        self._stretches = np.zeros(0, np.int64)  # Where each split but the last ends.

    def survey(self, batch: Batch) -> None:
        self._surveyed += int(bytes_of(batch, self.settings.layer)[1].sum())

    def end_survey(self) -> None:
        self._stretches = np.cumsum(
            split_sizes(self.settings.holdout, self._surveyed // self.chunk)
        )[:-1]

    def place(self, batch: Batch, labels: NDArray[np.int32]) -> tuple[Places, Fates]:
        starts, sizes, fates = bytes_of(batch, self.settings.layer)
        fates[(sizes == 0) & (fates == Fate.USED)] = Fate.EMPTY
        positions = sizes.cumsum() + (self._placed - sizes)
        self._placed = int(positions[-1] + sizes[-1])
        if self._placed // self.chunk > self.fragments:
            self.fragments = self._placed // self.chunk
            self.tail = self.tail[:0]
        late = slice(np.searchsorted(positions, self.fragments * self.chunk), None)
        self.tail = np.append(self.tail, labels[late][sizes[late] > 0])
        return Places(positions, sizes, starts, sizes), fates

    def assign(self, fragments: Integers, first_packets: Integers) -> tuple[None, SplitNumbers]:
        return None, np.searchsorted(self._stretches, fragments, "right").astype(np.int8)


class _Packets(Mode):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._present = np.zeros(0, np.bool_)  # By flow.
        self._split_numbers = np.zeros(0, np.int8)
        self._flows = np.zeros(0, np.int64)  # Of the fragments not yet assigned.

    def survey(self, batch: Batch) -> None:
        flows = batch.flows[bytes_of(batch, self.settings.layer)[2] == Fate.USED]
        self._present = grown(self._present, batch.flow_count)
        self._present[flows[flows != NO_FLOW]] = True

    def end_survey(self) -> None:
        self._split_numbers = self._deal_flows(self._present)

    def place(self, batch: Batch, labels: NDArray[np.int32]) -> tuple[Places, Fates]:
        starts, sizes, fates = bytes_of(batch, self.settings.layer)
        used = fates == Fate.USED
        numbers = used.cumsum() + (self.fragments - 1)
        self.fragments = int(numbers[-1]) + 1
        if self.settings.holdout:
            require_surveyed(batch, len(self._split_numbers))
        if self.settings.forms_flows:
            self._flows = np.append(self._flows, batch.flows[used])
        return Places(numbers * self.chunk, np.where(used, self.chunk, 0), starts, sizes), fates

    def assign(
        self, fragments: Integers, first_packets: Integers
    ) -> tuple[Integers | None, SplitNumbers]:
        flows, self._flows = np.split(self._flows, [len(fragments)])
        if not self.settings.holdout:
            return flows if self.settings.forms_flows else None, np.zeros(len(fragments), np.int8)
        split_numbers = draw(self.settings.holdout, self.settings.seed, first_packets)
        in_flow = flows != NO_FLOW
        split_numbers[in_flow] = self._split_numbers[flows[in_flow]]
        return flows, split_numbers


class _Flows(Mode):
    """Its arrays by flow end in a spare entry, which is the one that NO_FLOW (-1) picks."""

    in_order = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._totals = np.zeros(1, np.int64)
        self._ranks = np.zeros(1, np.uint8)  # TCP comes first, then UDP, then the rest.

    def _units(self, batch: Batch) -> tuple[Integers, Integers, Integers, Fates]:
        starts, sizes, fates = bytes_of(batch, "transport", in_flows=True)
        spans = np.where(sizes > _UNIT_BYTES // 2, _UNIT_BYTES, _UNIT_BYTES // 2)
        spans[sizes == 0] = 0
        return starts, sizes, spans, fates

    def survey(self, batch: Batch) -> None:
        flows, room = batch.flows, batch.flow_count + 1
        self._totals = grown(self._totals, room)
        self._ranks = grown(self._ranks, room)
        self._ranks[flows] = _RANKS[batch.headers["protocol"]]
        self._ranks[NO_FLOW] = 0
        queue(flows, self._units(batch)[2], self._totals)

    def end_survey(self) -> None:
        counts = self._totals // self.chunk
        self._order = np.argsort(self._ranks, kind="stable")
        self._ends = counts[self._order].cumsum()
        self._bases = np.empty_like(counts)
        self._bases[self._order] = (self._ends - counts[self._order]) * self.chunk
        self._quotas = counts * self.chunk
        self.fragments = int(self._ends[-1])
        self._split_numbers = self._deal_flows(counts > 0)
        self._totals[:] = 0

    def place(self, batch: Batch, labels: NDArray[np.int32]) -> tuple[Places, Fates]:
        require_surveyed(batch, len(self._totals) - 1)
        starts, sizes, spans, fates = self._units(batch)
        before = queue(batch.flows, spans, self._totals)
        room = np.maximum(self._quotas[batch.flows] - before, 0)
        fates[(room == 0) & (spans > 0)] = Fate.INCOMPLETE_TAIL
        positions = self._bases[batch.flows] + before
        return Places(positions, np.minimum(spans, room), starts, sizes), fates

    def assign(self, fragments: Integers, first_packets: Integers) -> tuple[Integers, SplitNumbers]:
        flows = self._order[np.searchsorted(self._ends, fragments, "right")]
        return flows, self._split_numbers[flows]


class _Sessions(Mode):
    """A fragment's number is its flow's, so it needs no survey."""

    in_order = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._totals = np.zeros(0, np.int64)
        self._split_numbers: SplitNumbers | None = None

    def place(self, batch: Batch, labels: NDArray[np.int32]) -> tuple[Places, Fates]:
        flows = batch.flows
        starts, sizes, fates = bytes_of(batch, self.settings.layer, in_flows=True)
        self.fragments = batch.flow_count
        self._totals = grown(self._totals, self.fragments)
        before = queue(flows, sizes, self._totals)
        room = np.maximum(self.chunk - before, 0)
        fates[(room == 0) & (sizes > 0)] = Fate.SESSION_FULL
        return Places(flows * self.chunk + before, np.minimum(sizes, room), starts, sizes), fates

    def assign(self, fragments: Integers, first_packets: Integers) -> tuple[Integers, SplitNumbers]:
        if self._split_numbers is None:
            self._split_numbers = self._deal_flows(self._totals > 0)
        return fragments, self._split_numbers[fragments]


def require_surveyed(batch: Batch, flows: int) -> None:
    if batch.flow_count > flows:
        raise DataError("A capture changed during the run. Run the command again once it is whole.")


MODES: dict[str, type[Mode]] = {
    "byte": _Bytes,
    "packet": _Packets,
    "flow": _Flows,
    "session": _Sessions,
}
