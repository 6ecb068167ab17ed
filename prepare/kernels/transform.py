"""Multiplies points by a 3 x 3 matrix. BLAS would start threads, and round by the CPU's kind."""

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.jit import flat_view, kernel

Floats = NDArray[np.float32]


@kernel
def _times(points: Floats, matrix: Floats, out: Floats) -> None:
    a, b, c, d, e, f, g, h, i = matrix.ravel()
    for n in range(len(out) // 3):
        x, y, z = points[3 * n], points[3 * n + 1], points[3 * n + 2]
        out[3 * n] = x * a + y * d + z * g
        out[3 * n + 1] = x * b + y * e + z * h
        out[3 * n + 2] = x * c + y * f + z * i


def transform(points: Floats, matrix: Floats) -> Floats:
    """`points @ matrix`, for float32 (n, 3) and (3, 3)."""
    out = np.empty(points.size, np.float32)
    _times(flat_view(points), np.ascontiguousarray(matrix), out)
    return out.reshape(-1, 3)
