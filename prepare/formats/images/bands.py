"""Reads the images of a segmentation set: grey or colour, with 8 or 16 bits a channel."""

from typing import Any, NamedTuple

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from prepare.errors import DataError
from prepare.formats.images import photo, png
from prepare.formats.images.photo import Photo
from prepare.formats.source import Member

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ALPHA_SAMPLES = (1, 2)  # Of a TIFF file's extra samples. 0 is a band of its own.
_BAND_BY_BAND = 2
_ELSEWHERE = "Convert such images with prepare.convert"


class Pixels(NamedTuple):
    rgb: NDArray[Any]  # uint8 or uint16, and not turned.
    is_rgb_png: bool  # The file is an 8-bit RGB PNG file.
    notes: list[str]


def open_image(file: Member) -> Photo:
    data = file.read(photo.MAX_BYTES)
    is_tiff = data.startswith(_TIFF_STARTS)
    try:
        image = Photo(data, file.name)
    except DataError as error:
        hint = f". If it has floats or further bands: {_ELSEWHERE}" if is_tiff else ""
        raise DataError(f"{error}{hint}") from None
    if image.size[0] * image.size[1] > png.MAX_PIXELS:
        raise DataError(
            f"{file.name}: {png.sides_text(image.size)} is over the limit of "
            f"{png.MAX_PIXELS:,} pixels"
        )
    if is_tiff:
        _require_plain_tiff(image)
    return image


def _require_plain_tiff(image: Photo) -> None:
    with png.decoding(image.name, "TIFF"):
        tiff = image.opened()
        has_bands = any(
            kind not in _ALPHA_SAMPLES for kind in tiff.tag_v2.get(Tag.ExtraSamples, ())
        )
        if tiff.mode in ("I", "F") or has_bands or tiff.is_animated:
            raise DataError(
                f"{image.name}: it has floats, signed values, further bands or several pages. "
                f"{_ELSEWHERE}"
            )


def is_wide(image: Photo) -> bool:
    """Whether it has more than 8 bits a channel."""
    if image.is_png:
        return image.data[png.BIT_DEPTH_AT] > 8
    return not image.is_jpeg and image.bits_of(image.opened()) > 8


def wide_tiff_channels(image: Photo) -> NDArray[Any]:
    """Pillow would keep only the high byte of colours."""
    with png.decoding(image.name, "TIFF"):
        tiff = image.opened()
        if len(tiff.getbands()) == 1:
            return np.asarray(tiff).astype(np.uint16)
        orientation = tiff.tag_v2.get(Tag.Orientation, photo.UPRIGHT)
        channels = np.asarray(imagecodecs.tiff_decode(image.data))
        if tiff.tag_v2.get(Tag.PlanarConfiguration) == _BAND_BY_BAND:
            channels = np.moveaxis(channels, 0, -1)
        return photo.turned(channels, orientation)  # As Pillow does.


def _as_rgb(channels: NDArray[Any]) -> NDArray[Any]:
    if channels.ndim == 3 and channels.shape[2] >= 3:
        return np.ascontiguousarray(channels[..., :3])
    grey = channels if channels.ndim == 2 else np.ascontiguousarray(channels[..., 0])
    return np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))


def read_pixels(image: Photo) -> Pixels:
    if image.is_png:
        file = png.Png(image.data, image.name)
        return Pixels(_as_rgb(file.channels()), (file.mode, file.bits) == ("RGB", 8), [])
    if is_wide(image):
        if not image.data.startswith(_TIFF_STARTS):
            raise DataError(f"{image.name}: an image of 16 bits must be a PNG or TIFF file")
        return Pixels(_as_rgb(wide_tiff_channels(image)), False, [])
    rgb, notes = image.checked_picture()
    return Pixels(rgb, False, notes)
