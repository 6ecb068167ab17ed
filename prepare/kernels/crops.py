"""Crops, rescales, mirrors and normalises a frame in one pass over the crop's pixels."""

from typing import Any

import numpy as np
from numba import uint64 as u64
from numpy.typing import NDArray

from prepare.kernels.jit import bare_step, kernel

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


@bare_step
def _split(
    pixels: Any, count: int, red: Any, green: Any, blue: Any, shade: Any, mirror: bool
) -> None:
    """Interleaved RGB into three normalised rows. Each loop is one that the compiler vectorises."""
    (r0, g0, b0), (r1, g1, b1) = shade
    if mirror:
        for x in range(count):
            to = u64(count - 1 - x)
            red[to] = (np.float32(pixels[3 * x]) - r0) * r1
            green[to] = (np.float32(pixels[3 * x + 1]) - g0) * g1
            blue[to] = (np.float32(pixels[3 * x + 2]) - b0) * b1
    else:
        for x in range(count):
            red[x] = (np.float32(pixels[3 * x]) - r0) * r1
            green[x] = (np.float32(pixels[3 * x + 1]) - g0) * g1
            blue[x] = (np.float32(pixels[3 * x + 2]) - b0) * b1


@kernel
def copy_window(
    image: Bytes,
    label: Bytes,
    window: tuple[int, int, int, int],
    corner: tuple[int, int],
    mirror: bool,
    shade: Any,
    planes: tuple[int, int, int],
    images: Floats,
    labels: Bytes,
) -> None:
    """Copy a `window` (top, left, height, width) of a frame to a `corner` of the crop.

    image: (h, w * 3). shade: RGB means, then factors. planes: where red, green and blue go.
    images: (3, crop height, crop width). The window must fit both.
    """
    top, left, height, width = window
    x = corner[1]
    for row in range(height):
        y = corner[0] + row
        red, green, blue = (
            images[planes[0], y, x:],
            images[planes[1], y, x:],
            images[planes[2], y, x:],
        )
        _split(image[top + row, 3 * left :], width, red, green, blue, shade, mirror)
        source, target = label[top + row, left:], labels[y, x:]
        if mirror:
            for i in range(width):
                target[u64(width - 1 - i)] = source[i]
        else:
            for i in range(width):
                target[i] = source[i]


@bare_step
def _sample(row: Any, befores: Any, weights: Any, out: Any) -> None:
    for x in range(len(befores)):
        before = row[befores[x]]
        out[x] = before + weights[x] * (row[befores[x] + np.uint32(1)] - before)


@kernel
def resample_window(
    image: Bytes,
    label: Bytes,
    rows: Any,
    columns: Any,
    corner: tuple[int, int],
    shade: Any,
    planes: tuple[int, int, int],
    images: Floats,
    labels: Bytes,
) -> None:
    """As `copy_window`, but sampled linearly, and for labels by the nearest pixel.

    `rows` and `columns` give, for each of the crop's, the source's one before it (uint32), the
    weight of the one after, and the nearest (uint32). Each source row is widened only once, into
    one of two slots.
    """
    befores, weights, nearest = columns
    left, width, x = min(befores[0], befores[-1]), len(befores), corner[1]
    span = min(max(befores[0], befores[-1]) + 2, label.shape[1]) - left
    offsets = befores - np.uint32(left)
    split, slots, held = (
        np.zeros((3, span + 1), np.float32),
        np.empty((2, 3, width), np.float32),
        np.full(2, -1),
    )
    for row in range(len(rows[0])):
        above = int(np.int64(rows[0][row]))
        below = min(above + 1, len(label) - 1)
        for needed in (above, below):
            if held[needed & 1] != needed:
                held[needed & 1] = needed
                _split(image[needed, 3 * left :], span, split[0], split[1], split[2], shade, False)
                for channel in range(3):
                    _sample(split[channel], offsets, weights, slots[needed & 1, channel])
        y, weight = corner[0] + row, rows[1][row]
        for channel in range(3):
            upper, lower = slots[above & 1, channel], slots[below & 1, channel]
            out = images[planes[channel], y, x:]
            for i in range(width):
                out[i] = upper[i] + weight * (lower[i] - upper[i])
        source, target = label[rows[2][row]], labels[y, x:]
        for i in range(width):
            target[i] = source[nearest[i]]
