"""A cloud's bounding box."""

from typing import Any

import numpy as np

from prepare.kernels.jit import kernel, step


@step
def _ordered(bits: Any) -> Any:
    """Maps a float32's bits to an int32 that sorts as the float does, and back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel
def bounds(coordinates: Any) -> Any:
    """The lowest x, y, z, then the highest. coordinates: flat (3 * n), not empty.

    Comparing as integers lets the compiler vectorise the loop, which it will not do for floats.
    """
    bits = coordinates.view(np.int32)
    x0 = y0 = z0 = np.int32(2**31 - 1)
    x1 = y1 = z1 = np.int32(-(2**31))
    for i in range(len(bits) // 3):
        x, y, z = _ordered(bits[3 * i]), _ordered(bits[3 * i + 1]), _ordered(bits[3 * i + 2])
        x0, y0, z0 = min(x0, x), min(y0, y), min(z0, z)
        x1, y1, z1 = max(x1, x), max(y1, y), max(z1, z)
    box = np.empty(6, np.float32)
    for i, bound in enumerate((x0, y0, z0, x1, y1, z1)):
        box.view(np.int32)[i] = _ordered(bound)
        if not np.isfinite(box[i]):  # A NaN among the points shows up here.
            raise ValueError("points must be finite, found NaN or infinity")
    return box
