"""Draws images with their boxes and class names. A crowd's box is thin."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import cv2
import numpy as np

from prepare.cache.samples import Cache
from prepare.formats.images.photo import Picture
from prepare.messages import count_text, one_line
from prepare.recipes.sheet import Sheet, class_name, colour_of, fitted, name_of, place_in, spread

_IMAGES = 12
_TILE_PIXELS = 364
_LIGHT_BY_CHANNEL = 0.299, 0.587, 0.114
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.4


def _tile(cache: Cache, image: Picture, boxes: Iterable[tuple[Any, int, bool]]) -> Picture:
    """Each box is its corners in fractions, its class, and whether it is a crowd."""
    tile = fitted(image, _TILE_PIXELS)
    corner, sides = place_in(image, _TILE_PIXELS)
    for corners, label, crowd in boxes:
        left, top, right, bottom = (
            np.rint(corners * np.tile(sides, 2) + corner * 2).astype(int).tolist()
        )
        colour = colour_of(label)
        cv2.rectangle(tile, (left, top), (right - 1, bottom - 1), colour, 1 if crowd else 2)
        name = one_line(class_name(cache, label)) + (" (crowd)" if crowd else "")
        width, height = cv2.getTextSize(name, _FONT, _FONT_SCALE, 1)[0]
        left = max(0, min(left, tile.shape[1] - width))
        base = max(top, height + 3)
        cv2.rectangle(tile, (left, base - height - 3), (left + width, base), colour, -1)
        ink = (0, 0, 0) if np.dot(colour, _LIGHT_BY_CHANNEL) > 128 else (255, 255, 255)
        cv2.putText(tile, name, (left, base - 3), _FONT, _FONT_SCALE, ink, 1, cv2.LINE_AA)
    return tile


def sheet(cache: Cache) -> Sheet:
    tiles = []
    for row in spread(len(cache), _IMAGES):
        sample = cache[row]
        crowd = sample.get("crowd", np.zeros(len(sample["boxes"])))
        boxes = zip(sample["boxes"], sample["classes"].tolist(), crowd.tolist(), strict=False)
        height, width = (
            sample["size"] if np.shape(sample.get("size", 0)) == (2,) else sample["image"].shape[:2]
        )
        count = count_text(len(sample["boxes"]), "box")
        detail = f"id {sample.get('image_id', row)}, {width} x {height}, {count}"
        tiles.append((_tile(cache, sample["image"], boxes), name_of(cache, row), detail))
    return Sheet(tiles)


def training_sheet(cache: Cache, batches: Iterator[Any]) -> Sheet:
    tiles = []
    samples = (s for b in batches for s in zip(b.images, b.targets, b.image_ids, strict=True))
    for planes, targets, id in islice(samples, _IMAGES):
        image = np.rint(np.dstack(planes) * 255).astype(np.uint8)
        targets = targets[targets[:, 4] >= 0]
        corners = np.hstack([targets[:, :2], targets[:, :2] + targets[:, 2:4]]) / len(image)
        boxes = [
            (box, int(label), False) for box, label in zip(corners, targets[:, 4], strict=True)
        ]
        tiles.append((_tile(cache, image, boxes), f"id {id}", count_text(len(boxes), "box")))
    return Sheet(tiles)
