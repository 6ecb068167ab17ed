"""Turns runs of bytes into floats in one pass."""

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.jit import kernel


@kernel
def widen_runs(
    data: NDArray[np.uint8],
    starts: NDArray[np.int64],
    divisor: np.float32,
    out: NDArray[np.float32],
) -> None:
    """Fill each row of `out` with the bytes from its start on, divided."""
    for row in range(len(starts)):
        source, target = data[starts[row] :][: out.shape[1]], out[row]
        for i in range(len(source)):
            target[i] = np.float32(source[i]) / divisor
