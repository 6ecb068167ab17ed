"""Draws fragments as grey squares, a byte a cell."""

import cv2
import numpy as np

from prepare.cache.manifest import Manifest
from prepare.cache.table import Table
from prepare.engine.report import count_text
from prepare.recipes.pcap.settings import ANOMALY, NORMAL
from prepare.recipes.sheet import PAPER, Picture, Sheet, spread_over_classes

_SQUARE_PIXELS = 224  # A multiple of the usual sides: 16, 28 and 32.
_MARGIN_PIXELS = 10


def _draw(fragment: Picture) -> Picture:
    shrinks = len(fragment) > _SQUARE_PIXELS
    method = cv2.INTER_AREA if shrinks else cv2.INTER_NEAREST_EXACT
    square = cv2.resize(fragment, (_SQUARE_PIXELS,) * 2, interpolation=method)
    framed = np.pad(square, ((0, 0), (_MARGIN_PIXELS, _MARGIN_PIXELS)), constant_values=PAPER)
    return np.dstack([framed] * 3)


def sheet(manifest: Manifest, table: Table) -> Sheet:
    names = {NORMAL: "normal", ANOMALY: "anomaly", **dict(enumerate(manifest["class_names"]))}
    drawn = []
    for index in spread_over_classes(table.arrays["label"]):
        fragment = table.sample(index)
        label, packets = int(fragment["label"]), fragment["packets"]
        caption = f"{names.get(label, 'label')} ({label})"
        detail = f"#{index:,}: {count_text(len(packets), 'packet')} from {packets[0, 0]:,}"
        drawn.append((_draw(fragment["data"]), caption, detail))
    return Sheet(drawn)
