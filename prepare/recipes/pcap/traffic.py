"""One pass over all the captures, as one long one."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from prepare.engine.recipe import Block
from prepare.errors import DataError
from prepare.formats.capture import CaptureReader, CutShort, require_capture
from prepare.kernels.flows import NEVER, FlowTable
from prepare.kernels.headers import dissect
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.pcap.summary import CUT_SHORT


@dataclass
class Batch:
    """Consecutive packets of one capture. Their headers and flows are worked out on demand."""

    data: NDArray[np.uint8]
    packets: NDArray[np.void]
    first: int  # Its first packet's number, from 1.
    capture: int
    group: int  # Flows never join packets of different groups.
    flow_table: FlowTable

    def __len__(self) -> int:
        return len(self.packets)

    @cached_property
    def headers(self) -> NDArray[np.void]:
        return dissect(self.data, self.packets)

    @cached_property
    def flows(self) -> NDArray[np.int64]:
        """A pass must ask for those of every batch, or of none."""
        return self.flow_table.number(self.packets, self.headers, self.group)


def read_traffic(settings: Settings, inputs: Inputs, report: bool) -> Iterator[Batch | Block]:
    """The batches, and between them blocks with the progress and, if `report`, what was amiss."""
    splits = settings.splits
    timeout = Decimal(str(settings.flow_timeout or 0)).scaleb(9)
    flow_table = FlowTable(int(timeout) if timeout else NEVER)
    refused = {}
    for capture, file in enumerate(inputs.captures):  # Found now, and not after hours.
        try:
            require_capture(file)
        except DataError as error:
            refused[capture] = file.name, str(error)
    if report:
        yield from (Block(split, None, bad=list(refused.values())) for split in splits)

    reader, first = CaptureReader(), 1
    for capture, file in enumerate(inputs.captures):
        group = inputs.capture_labels[capture] if settings.label_by else 0
        done, notes, bad = 0, [], []
        try:
            for data, packets, read in () if capture in refused else reader.batches(file):
                yield Batch(data, packets, first, capture, group, flow_table)
                yield Block(splits[0], None, read - done)
                first, done = first + len(packets), read
        except CutShort:
            notes.append((CUT_SHORT, file.name))
        except DataError as error:
            bad.append((file.name, str(error)))
        if report:
            yield from (Block(split, None, notes=notes, bad=bad) for split in splits)
