"""Resizes a window of a photograph without aliasing, and recolours and normalises the result.

The filter is Pillow's bilinear one: a triangle that widens as the picture shrinks. Each output row
is first mixed from its source rows, which vectorises, and only that one row is sampled across.
"""

from typing import Any

import numpy as np
from numba import uint64 as u64
from numpy.typing import NDArray

from prepare.kernels.jit import bare_step, kernel, step
from prepare.kernels.lanes import weigh_pixels

_BLACK, _WHITE, _GREY = np.float32(0), np.float32(255), np.float32(128)


@step
def _taps(start: float, stop: float, whole: int, count: int) -> tuple[Any, Any]:
    """For each of `count` pixels over `start` to `stop`: its first source pixel, and weights."""
    scale = (stop - start) / count
    reach = max(1.0, scale)
    width = min(whole, int(np.ceil(2 * reach)))
    firsts, weights = np.empty(count, np.int64), np.empty((count, width), np.float32)
    for pixel in range(count):
        centre, total = start + (pixel + 0.5) * scale - 0.5, 0.0
        firsts[pixel] = max(0, min(int(np.floor(centre - reach)) + 1, whole - width))
        for tap in range(width):
            weights[pixel, tap] = max(0.0, 1 - abs(firsts[pixel] + tap - centre) / reach)
            total += weights[pixel, tap]
        for tap in range(width):
            weights[pixel, tap] /= total
    return firsts, weights


@bare_step
def _mix_rows(image: Any, first: int, weights: Any, left: int, count: int, out: Any) -> None:
    """Two rows at a time, which halves the traffic through `out`."""
    for tap in range(0, len(weights), 2):
        other = min(tap + 1, len(weights) - 1)
        upper, lower = image[first + tap, left:], image[first + other, left:]
        a, b = weights[tap], weights[other] if other > tap else _BLACK
        if tap:
            for i in range(count):
                out[i] += a * np.float32(upper[i]) + b * np.float32(lower[i])
        else:
            for i in range(count):
                out[i] = a * np.float32(upper[i]) + b * np.float32(lower[i])


@bare_step
def _shade(pixels: Any, count: int, mix: Any, light: Any, mean: Any, factor: Any, out: Any) -> None:
    """One channel of a row: its row of the colour matrix, then the light, each clamped."""
    brightness, contrast = light
    for x in range(count):
        value = mix[0] * pixels[0, x] + mix[1] * pixels[1, x] + mix[2] * pixels[2, x]
        value = min(max(value, _BLACK), _WHITE)
        value = brightness * (_GREY + contrast * (value - _GREY))
        out[x] = (min(max(value, _BLACK), _WHITE) - mean) * factor


@kernel
def warp(
    image: NDArray[np.uint8],
    window: tuple[float, float, float, float],
    place: tuple[int, int, int, int],
    mirror: bool,
    colours: NDArray[np.float32],
    light: tuple[np.float32, np.float32],
    shade: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Fill a `place` of `out` from a `window` of the image.

    image: (h, w * 3) in RGB. window: left, top, right and bottom, in fractions of it.
    place: the same in pixels of `out` (3, height, width). Neither may be empty, or stick out.
    colours: (3, 3). light: brightness and contrast. shade: (2, 3), the means and then the factors.
    """
    height, width = image.shape[0], image.shape[1] // 3
    count = place[2] - place[0]
    rows, row_weights = _taps(window[1] * height, window[3] * height, height, place[3] - place[1])
    columns, weights = _taps(window[0] * width, window[2] * width, width, count)
    left, span = 3 * columns[0], 3 * (columns[-1] + weights.shape[1] - columns[0])
    mixed, pixels = np.zeros(span + 1, np.float32), np.empty((3, count), np.float32)
    for y in range(len(rows)):
        _mix_rows(image, rows[y], row_weights[y], left, span, mixed)
        for x in range(count):
            to = u64(count - 1 - x if mirror else x)
            taps = weights.shape[1]
            red, green, blue = weigh_pixels(mixed, 3 * columns[x] - left, weights, x * taps, taps)
            pixels[0, to], pixels[1, to], pixels[2, to] = red, green, blue
        for c in range(3):
            mix, row = (
                (colours[c, 0], colours[c, 1], colours[c, 2]),
                out[c, place[1] + y, place[0] :],
            )
            _shade(pixels, count, mix, light, shade[0, c], shade[1, c], row)
