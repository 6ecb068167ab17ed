"""Turns a part's images and annotations into a block, with each box fitted to its image."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.cache.manifest import OFFSETS, ORIENTATION
from prepare.cache.table import Arrays, Table, files, text
from prepare.engine.recipe import Block
from prepare.errors import DataError
from prepare.formats.images.coco import key
from prepare.formats.source import reading_ahead
from prepare.recipes.coco import repairs
from prepare.recipes.coco.images import Stored, store
from prepare.recipes.coco.part import Images
from prepare.recipes.coco.settings import Settings

Counts = dict[str, Counter[str]]

_LEAST_SIDE_PIXELS = 0.1
_ROUNDING_PIXELS = 1e-6


def _fit_boxes(boxes: NDArray[Any], sizes: NDArray[Any]) -> tuple[Any, Any, Counter[str]]:
    """From x, y, width and height to clipped corners in fractions; which to keep; the repairs.

    sizes: each box's image's height and width.
    """
    frames = sizes[:, [1, 0, 1, 0]]
    with np.errstate(over="ignore"):
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    inside = corners.clip(0, frames)
    has_size = (boxes[:, 2:] >= _LEAST_SIDE_PIXELS).all(axis=1)
    kept = (inside[:, 2:] - inside[:, :2] >= _LEAST_SIDE_PIXELS - _ROUNDING_PIXELS).all(axis=1)
    kept &= has_size
    counts = {
        repairs.CLIPPED: kept & (abs(inside - corners) > _ROUNDING_PIXELS).any(axis=1),
        repairs.NO_SIZE: ~has_size,
        repairs.OUTSIDE: has_size & ~kept,
    }
    found = Counter({name: int(which.sum()) for name, which in counts.items()})
    return (inside / frames).astype(np.float32), kept, +found


def _image_columns(part: Images, stored: dict[int, Stored]) -> Arrays:
    ids = [part.images[row].id for row in stored]
    return {
        "name": text([part.files[row].name for row in stored]),
        "image_id": np.array([key(id) for id in ids], np.int64)
        if part.ids_are_numbers
        else text([id if isinstance(id, str) else str(key(id)) for id in ids]),
        "size": np.array([image.size for image in stored.values()], np.int32),
        ORIENTATION: np.array([image.orientation for image in stored.values()], np.uint8),
        **files("image", [image.data for image in stored.values()]),
    }


def _box_columns(part: Images, rows: list[int], sizes: NDArray[Any], counts: Counts) -> Arrays:
    annotations = part.annotations
    owners = np.repeat(range(len(part.images)), np.diff(annotations.offsets))
    read = np.flatnonzero(np.isin(owners, rows))
    owners = np.searchsorted(rows, owners[read])
    boxes, is_kept, mended = _fit_boxes(annotations.boxes[read], sizes[owners])
    kept = read[is_kept]
    per_image = np.bincount(owners[is_kept], minlength=len(rows))
    classes, crowd = annotations.classes[kept], annotations.crowd[kept]
    counts["classes"].update(map(str, classes.tolist()))
    counts["images"].update(without_boxes=int((per_image == 0).sum()))
    counts["boxes"].update(read=len(read), kept=len(kept), crowd=int(crowd.sum()))
    counts["repairs"].update(mended)
    arrays: Arrays = {}
    for name, values in (("boxes", boxes[is_kept]), ("classes", classes), ("crowd", crowd)):
        arrays |= {name: values, name + OFFSETS: np.append(0, per_image.cumsum())}
    return arrays


def make_block(part: Images, settings: Settings) -> Block:
    stored, bad, table = {}, [], None
    coming = reading_ahead(part.files, lambda file: [file])
    for row, (image, file) in enumerate(zip(part.images, coming, strict=True)):
        try:
            if row in part.annotations.faults:
                raise DataError(part.annotations.faults[row])
            stored[row] = store(image, file, settings)
        except DataError as error:
            bad.append((file.name, str(error)))
    notes = [(kind, part.files[row].name) for row in stored for kind in stored[row].notes]
    counts: Counts = {
        group: Counter() for group in ("classes", "unconverted", "images", "boxes", "repairs")
    }
    counts["boxes"].update(read=part.annotations.orphans)
    counts["unconverted"].update(part.annotations.unconverted)
    counts["repairs"] += Counter(
        {
            repairs.ORPHANS: part.annotations.orphans,
            repairs.ROTATED: part.annotations.rotated,
            repairs.IGNORED: part.annotations.ignored,
        }
    )
    counts["repairs"].update(kind for kind, _ in notes)
    if stored:
        arrays = _image_columns(part, stored)
        table = Table(arrays | _box_columns(part, list(stored), arrays["size"], counts))
    return Block(part.splits[0], table, part.source_bytes, counts, notes, bad)
