"""Checks one image against what the annotation file says of it, and gives its stored form."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from prepare.errors import DataError
from prepare.formats.images import Size, png, sides_text
from prepare.formats.images.coco import Image
from prepare.formats.images.image_file import ImageFile
from prepare.formats.images.photo import Picture, check_photo, encode_jpeg, turned_size
from prepare.formats.images.raster import UPRIGHT, turned
from prepare.formats.source import Member
from prepare.recipes.coco import repairs
from prepare.recipes.coco.settings import Settings
from prepare.recipes.shrinking import Shrinking


class Stored(NamedTuple):
    data: bytes
    size: Size  # Of the frame that the boxes are in.
    orientation: int
    notes: list[str]


def _frame(image: Image, file: ImageFile, settings: Settings) -> tuple[Size, int, list[str]]:
    """The size that its boxes go by, the orientation to apply, and the repairs that this took."""
    stated = image.size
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
    elif not stated or float in (type(image.height), type(image.width)):
        notes.append(repairs.SIZE_TAKEN)
    return size, orientation, notes


def frame_size(image: Image, member: Member, settings: Settings) -> Size | None:
    """The size that its boxes go by, or None for a bad image, which `store` reports."""
    with suppress(DataError):
        return _frame(image, ImageFile.read(member), settings)[0]
    return None


def _scaled_down(pixels: Picture, shrinking: Shrinking) -> Picture:
    import cv2

    size = shrinking.size_of(pixels.shape[:2])
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA))


def store(image: Image, member: Member, settings: Settings) -> Stored:
    file = ImageFile.read(member)
    size, orientation, notes = _frame(image, file, settings)
    own_notes, rescaled = check_photo(file, settings.bits)
    notes += own_notes
    shrinks = settings.shrinking.size_of(file.size) != file.size
    is_tiff = file.format == "TIFF"  # In a cache it turns itself, so it cannot stay unturned.
    if rescaled is None and not shrinks and not (is_tiff and repairs.EXIF_IGNORED in notes):
        return Stored(file.data, size, UPRIGHT if is_tiff else orientation, notes)
    pixels = turned(file.raster().rgb() if rescaled is None else rescaled, orientation)
    if shrinks:
        pixels = _scaled_down(pixels, settings.shrinking)
        notes.append(repairs.SCALED)
    data = encode_jpeg(pixels) if file.format == "JPEG" else png.encode(pixels)
    return Stored(data, size, UPRIGHT, notes)
