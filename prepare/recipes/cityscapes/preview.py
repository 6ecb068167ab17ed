"""Draws frames with their labels' colours laid over them."""

import cv2
import numpy as np

from prepare.cache.manifest import Manifest
from prepare.cache.reader import sample
from prepare.cache.table import Table
from prepare.recipes.sheet import PAPER, Sheet

_FRAMES = 12
_TILE_PIXELS = 480  # Its longer side.
_MARGIN_PIXELS = 10
_OPACITY = 0.5


def sheet(manifest: Manifest, table: Table) -> Sheet:
    colours, names = manifest["details"]["palette"], manifest["class_names"]
    palette = np.zeros((256, 3), np.uint8)  # Void is black.
    palette[: len(colours)] = colours
    tiles, seen = [], set[int]()
    for index in np.linspace(0, len(table) - 1, min(_FRAMES, len(table))).astype(int).tolist():
        frame = sample(manifest, table, index)
        height, width = frame["label"].shape
        blend = cv2.addWeighted(frame["image"], 1 - _OPACITY, palette[frame["label"]], _OPACITY, 0)
        size = [max(1, side * _TILE_PIXELS // max(height, width)) for side in (width, height)]
        small = cv2.resize(blend, size, interpolation=cv2.INTER_AREA)
        margins = (0, 0), (_MARGIN_PIXELS, _TILE_PIXELS + _MARGIN_PIXELS - size[0]), (0, 0)
        labels = np.unique(frame["label"]).tolist()
        seen.update(labels)
        detail = f"{width} x {height}, {len(labels)} different labels"
        tiles.append((np.pad(small, margins, constant_values=PAPER), frame["name"], detail))
    legend = [
        (palette[label].tolist(), f"{label} {names[label] if label < len(names) else 'void'}")
        for label in sorted(seen)
    ]
    return Sheet(tiles, legend)
