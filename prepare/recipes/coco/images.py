"""Checks one image against what the annotation file says of it, and gives its stored form."""

from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.images import Size, photo, png
from prepare.formats.images.coco import Image, key
from prepare.formats.images.photo import UPRIGHT, Photo, turned_size
from prepare.formats.source import Member
from prepare.recipes.coco import repairs
from prepare.recipes.coco.settings import Settings
from prepare.recipes.shrinking import Shrinking


class Stored(NamedTuple):
    data: bytes
    size: Size  # Of the frame that the boxes are in.
    orientation: int
    notes: list[str]


def _stated_size(image: Image) -> Size | None:
    match key(image.height), key(image.width):
        case int(height), int(width) if 0 < height < 2**31 and 0 < width < 2**31:
            return height, width
    return None


def _scaled_down(file: Photo, orientation: int, shrinking: Shrinking) -> bytes:
    import cv2

    pixels = file.picture(orientation)
    size = shrinking.size_of(turned_size(file.size, orientation))[::-1]
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return photo.encode_jpeg(small) if file.is_jpeg else png.encode(small)


def store(image: Image, member: Member, settings: Settings) -> Stored:
    file = Photo(member.read(photo.MAX_BYTES), member.name)
    stated = _stated_size(image)
    notes = []
    upright = turned_size(file.size, orientation := file.orientation)
    if orientation != UPRIGHT:
        ignored = settings.exif == "ignore" or (
            settings.exif == "auto" and stated == file.size != upright
        )
        notes.append(repairs.EXIF_IGNORED if ignored else repairs.EXIF_APPLIED)
        orientation = UPRIGHT if ignored else orientation
    size = turned_size(file.size, orientation)
    is_float = float in (type(image.height), type(image.width))
    if not stated or (is_float and stated in (file.size, upright)):
        notes.append(repairs.SIZE_TAKEN)
    elif stated not in (file.size, upright):
        if not (settings.size_from or is_float):
            raise DataError(
                f"{member.name}: its size is {png.sides_text(size)}, and the annotations say "
                f"{png.sides_text(stated)}. Say which the boxes go by, with "
                "--size-from json or --size-from image"
            )
        notes.append(repairs.SIZE_DIFFERS)
        size = stated if settings.size_from == "json" else size
    notes += file.check()
    if settings.shrinking.size_of(file.size) != file.size:
        data = _scaled_down(file, orientation, settings.shrinking)
        return Stored(data, size, UPRIGHT, [*notes, repairs.SCALED])
    return Stored(file.data, size, orientation, notes)
