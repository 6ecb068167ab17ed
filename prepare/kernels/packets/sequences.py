"""Lays flows' first packets out as rows of lengths, directions and gaps."""

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.arrays import Bytes, Integers, Integers32
from prepare.kernels.jit import kernel


@kernel
def fill_sequences(
    steps: tuple[Integers, Integers32, Integers32, Integers],
    openers: Bytes,
    lengths: Integers32,
    directions: NDArray[np.int8],
    gaps: Integers,
) -> None:
    """steps: each one's row or -1, its place and length as in PLACE, and its time. In any order.

    The last three are zeros of shape (flows, packets).
    """
    rows, places, signed_lengths, times = steps
    for i in range(len(rows)):
        row, place = rows[i], places[i]
        if 0 <= row < len(lengths) and 0 <= place < lengths.shape[1]:
            side = 1 if signed_lengths[i] < 0 else 0
            lengths[row, place], gaps[row, place] = abs(signed_lengths[i]), times[i]
            directions[row, place] = 1 if side == openers[row] else -1
    for row in range(len(gaps)):
        latest = gaps[row, 0]
        for place in range(gaps.shape[1]):
            if not directions[row, place]:
                break
            time = max(latest, gaps[row, place])
            gaps[row, place], latest = time - latest, time
