"""Draws frames with their labels' colours laid over them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import cv2
import numpy as np

from prepare.cache.samples import Cache
from prepare.formats.images.photo import Picture
from prepare.recipes.sheet import PAPER, Sheet, spread

_FRAMES = 12
_TILE_PIXELS, _CROP_PIXELS = 480, 355  # Their longer sides.
_MARGIN_PIXELS = 10
_OPACITY = 0.5


def _sheet(cache: Cache, frames: Sequence[tuple[Picture, Any, str]], side: int) -> Sheet:
    colours, names = cache.manifest["details"]["palette"], cache.manifest["class_names"]
    palette = np.zeros((256, 3), np.uint8)  # Void is black.
    palette[: len(colours)] = colours
    tiles, seen = [], set[int]()
    for image, label, name in frames:
        height, width = label.shape
        blend = cv2.addWeighted(image, 1 - _OPACITY, palette[label], _OPACITY, 0)
        size = [max(1, length * side // max(height, width)) for length in (width, height)]
        small = cv2.resize(blend, size, interpolation=cv2.INTER_AREA)
        margins = (0, 0), (_MARGIN_PIXELS, side + _MARGIN_PIXELS - size[0]), (0, 0)
        labels = np.unique(label).tolist()
        seen.update(labels)
        detail = f"{width} x {height}, {len(labels)} different labels"
        tiles.append((np.pad(small, margins, constant_values=PAPER), name, detail))
    legend = [
        (palette[label].tolist(), f"{label} {names[label] if label < len(names) else 'void'}")
        for label in sorted(seen)
    ]
    return Sheet(tiles, legend)


def sheet(cache: Cache) -> Sheet:
    rows = spread(len(cache), _FRAMES)
    frames = [(f["image"], f["label"], f["name"]) for f in map(cache.__getitem__, rows)]
    return _sheet(cache, frames, _TILE_PIXELS)


def training_sheet(cache: Cache, batches: Iterator[Any]) -> Sheet:
    from prepare.loading.images.crops import DEEPLAB_MEAN

    crops = (crop for b in batches for crop in zip(b.images, b.labels, b.indices, strict=True))
    frames = [
        (
            np.rint(np.dstack(planes[::-1]) + DEEPLAB_MEAN).astype(np.uint8),
            label,
            cache[row]["name"],
        )
        for planes, label, row in islice(crops, _FRAMES)
    ]
    return _sheet(cache, frames, _CROP_PIXELS)
