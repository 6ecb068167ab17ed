"""Writes pictures of one plain shape each, in class folders."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from prepare.formats.images.photo import encode_jpeg

DEFAULT_COUNT = 100
_CORNERS = {"disc": 60, "square": 4, "triangle": 3}  # By class.
_SIZES = (375, 500), (500, 375), (333, 500)  # ImageNet's commonest.
_VAL_EVERY = 5
_GRAIN = 7.0  # With it an image takes about 100 kB, as in ImageNet.


def _draw(corners: int, number: int) -> bytes:
    size, random = _SIZES[number // len(_CORNERS) % len(_SIZES)], np.random.default_rng(number)
    picture = cv2.resize(random.uniform(30, 130, (4, 5, 3)).astype(np.float32), size[::-1])
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + random.uniform(0, 2 * np.pi)
    centre, radius = random.uniform(0.4, 0.6, 2) * size[::-1], random.uniform(80, 130)
    outline = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    cv2.fillPoly(picture, [np.rint(outline).astype(np.int32)], random.uniform(140, 250, 3).tolist())
    picture += _GRAIN * random.standard_normal((*size, 1), np.float32)
    return encode_jpeg(picture.clip(0, 255).astype(np.uint8), quality=95)


def write_sample(
    folder: Path, count: int, progress: Callable[[int], None] = lambda done: None
) -> None:
    for number in range(count):
        turn, label = divmod(number, len(_CORNERS))
        name = list(_CORNERS)[label]
        place = folder / ("val" if turn % _VAL_EVERY == 1 else "train") / name
        place.mkdir(parents=True, exist_ok=True)
        (place / f"{number:06d}.jpg").write_bytes(_draw(_CORNERS[name], number))
        progress(number + 1)
