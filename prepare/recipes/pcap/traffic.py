"""One pass over all the captures, as one long one."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from prepare.engine.recipe import Block
from prepare.errors import DataError
from prepare.formats.packets.capture import CutShort, make_buffers, read_batches
from prepare.formats.packets.capture_files import require_capture
from prepare.kernels.packets.headers import dissect
from prepare.prefetch import run_ahead
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.summary import CUT_SHORT

T = TypeVar("T")

_AHEAD = 4  # Items between two stages: reading, building pages, and the engine's writing.


@dataclass
class Batch:
    """Consecutive packets of one capture."""

    data: NDArray[np.uint8]
    packets: NDArray[np.void]
    first: int  # Its first packet's number, from 1.
    capture: int
    flows: NDArray[np.int64] = field(init=False)  # Only where flows are formed.
    flow_count: int = 0  # Up to and with this batch.
    dropped: NDArray[np.uint8] | None = None  # The fates of packets that their labels leave out.

    def __len__(self) -> int:
        return len(self.packets)

    @cached_property
    def headers(self) -> NDArray[np.void]:
        return dissect(self.data, self.packets)


def read_traffic(
    splits: Sequence[str], inputs: Inputs, number: Callable[[Batch], None] | None, report: bool
) -> Generator[Batch | Block, None, None]:
    """The batches, and between them blocks with the progress and, if `report`, what was amiss.

    `number` gives a batch its flows.
    """
    refused = {}
    for capture, file in enumerate(inputs.captures):  # Found now, and not after hours.
        try:
            require_capture(file)
        except DataError as error:
            refused[capture] = file.name, str(error)
    if report:
        yield from (Block(split, None, bad=list(refused.values())) for split in splits)

    # Every other item is a batch. Beside those ahead, one is in use and one is being read.
    first, buffers = 1, make_buffers(_AHEAD // 2 + 2)
    for capture, file in enumerate(inputs.captures):
        done, notes, bad = 0, [], []
        try:
            for data, packets, read in () if capture in refused else read_batches(file, buffers):
                batch = Batch(data, packets, first, capture)
                if number:
                    number(batch)
                yield batch
                yield Block(splits[0], None, read - done)
                first, done = first + len(packets), read
        except CutShort:
            notes.append((CUT_SHORT, file.name))
        except DataError as error:
            bad.append((file.name, str(error)))
        if report:
            yield from (Block(split, None, notes=notes, bad=bad) for split in splits)


def on_another_cpu(
    items: Generator[T, None, None], workers: int | None
) -> Generator[T, None, None]:
    return items if workers == 1 else run_ahead(items, _AHEAD)
