"""Reads one image: checks it against what the annotation file says, and fits its boxes to it."""

from collections import Counter
from contextlib import suppress

import numpy as np

from prepare.cache.manifest import ORIENTATION, Counts
from prepare.engine.recipe import Sample
from prepare.errors import DataError
from prepare.formats.images import Size, sides_text
from prepare.formats.images.coco_boxes import unpack_boxes
from prepare.formats.images.image_file import ImageFile
from prepare.formats.images.photo import stored_photo, turned_size
from prepare.formats.images.raster import UPRIGHT
from prepare.recipes.coco import repairs
from prepare.recipes.coco.listed import Listed, ListedImage
from prepare.recipes.coco.settings import Settings

_LEAST_SIDE_PIXELS = 0.1
_ROUNDING_PIXELS = 1e-6


def _frame(listed: Listed, file: ImageFile, settings: Settings) -> tuple[Size, int, list[str]]:
    """The size that its boxes go by, the orientation to apply, and the repairs that this took."""
    stated = listed.size
    notes = []
    upright = turned_size(file.size, orientation := file.orientation)
    if orientation != UPRIGHT:
        ignored = settings.exif == "ignore" or (
            settings.exif == "auto" and stated == file.size != upright
        )
        notes.append(repairs.EXIF_IGNORED if ignored else repairs.EXIF_APPLIED)
        orientation = UPRIGHT if ignored else orientation
    size = turned_size(file.size, orientation)
    if stated and stated not in (file.size, upright):
        if not settings.size_from:
            raise DataError(
                f"{file.name}: its size is {sides_text(size)}, and the annotations say "
                f"{sides_text(stated)}. Say which the boxes go by, with "
                "--size-from json or --size-from image"
            )
        notes.append(repairs.SIZE_DIFFERS)
        size = stated if settings.size_from == "json" else size
    elif not stated:
        notes.append(repairs.SIZE_TAKEN)
    return size, orientation, notes


def frame_size(image: ListedImage, settings: Settings) -> Size | None:
    """The size that its boxes go by, or None for a bad image. It is opened only if need be."""
    if image.facts.size and settings.exif == "auto" and settings.size_from != "image":
        return image.facts.size
    with suppress(DataError):
        return _frame(image.facts, ImageFile.read(image.files[0]), settings)[0]
    return None


def _fitted(packed: bytes, size: Size) -> tuple[list[float], list[int], list[bool], list[str]]:
    """Of the boxes that stay: their corners in fractions, classes and crowds. Then the repairs.

    For the few boxes of one image, a plain loop is quicker than NumPy.
    """
    corners, labels, crowds, mended = list[float](), [], [], []
    height, width = size
    for left, top, wide, tall, label, is_crowd, is_rotated, is_ignored in unpack_boxes(packed):
        if is_rotated:
            mended.append(repairs.ROTATED)
        if is_ignored:
            mended.append(repairs.IGNORED)
        if wide < _LEAST_SIDE_PIXELS or tall < _LEAST_SIDE_PIXELS:
            mended.append(repairs.NO_SIZE)
            continue
        right, bottom = left + wide, top + tall
        if (overhang := max(-left, -top, right - width, bottom - height)) > 0:
            left, top = max(left, 0), max(top, 0)
            right, bottom = min(right, width), min(bottom, height)
            if min(right - left, bottom - top) < _LEAST_SIDE_PIXELS - _ROUNDING_PIXELS:
                mended.append(repairs.OUTSIDE)
                continue
            if overhang > _ROUNDING_PIXELS:
                mended.append(repairs.CLIPPED)
        corners += left / width, top / height, right / width, bottom / height
        labels.append(label)
        crowds.append(is_crowd or is_ignored)
    return corners, labels, crowds, mended


def _counts(labels: list[int], crowds: list[bool], mended: list[str]) -> Counts:
    """Only what occurs is counted, since the cache's record keeps this for each image."""
    counts: Counts = (
        {"classes": Counter(map(str, labels))} if labels else {"images": {"without_boxes": 1}}
    )
    if any(crowds):
        counts["boxes"] = {"crowd": crowds.count(True)}
    if mended:
        counts["repairs"] = Counter(mended)
    return counts


def read_image(image: ListedImage, settings: Settings) -> Sample:
    listed = image.facts
    if listed.fault:
        raise DataError(listed.fault)
    file = ImageFile.read(image.files[0])
    size, orientation, notes = _frame(listed, file, settings)
    stored = stored_photo(file, settings.bits, orientation, settings.shrinking.size_of)
    notes += stored.notes
    if stored.is_shrunk:
        notes.append(repairs.SCALED)
    corners, labels, crowds, mended = _fitted(listed.boxes, size)
    columns = {
        "name": image.name,
        "image_id": listed.id if isinstance(listed.id, str) else np.int64(listed.id),
        "size": np.array(size, np.int32),
        ORIENTATION: np.uint8(orientation if stored.needs_turning else UPRIGHT),
        "image": stored.data,
        "boxes": np.array(corners, np.float32).reshape(-1, 4),
        "classes": np.array(labels, np.int32),
        "crowd": np.array(crowds, bool),
    }
    return Sample(columns, _counts(labels, crowds, mended + notes), notes)
