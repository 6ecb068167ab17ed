"""Reads the values in a mask file. What they mean is decided for a whole set, and not here."""

import io
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from prepare.errors import DataError
from prepare.formats.images import bands, photo, png
from prepare.formats.images.photo import UPRIGHT, Photo
from prepare.formats.source import Member
from prepare.kernels.counting import count_values

GREY, PALETTE, COLOUR, ALPHA = "grey", "palette", "colour", "alpha"
WHITE = 0xFFFFFF  # A colour is one number, 0xrrggbb.
GREY_STEP = 0x010101  # A grey value times this is its colour.

Values = NDArray[Any]


@dataclass(frozen=True)
class Mask:
    kind: str  # An RGB file whose channels are equal is GREY.
    values: Values  # Greys, indices, colours or alpha, (height, width).
    colours: tuple[int, ...] = ()  # By index. For ALPHA, the one colour that is visible, if any.
    is_jpeg: bool = False
    orientation: int = UPRIGHT
    grey_png: bytes | None = None  # An 8-bit grey PNG file of its values, if one is at hand.


def colour_text(colour: int) -> str:
    return f"#{colour:06x}"


def _packed(rgb: Values) -> Values:
    padded = np.zeros((*rgb.shape[:-1], 4), np.uint8)
    for channel in range(3):
        padded[..., 2 - channel] = rgb[..., channel]
    return padded.view("<u4")[..., 0]


def _of_channels(channels: Values, name: str, **about: Any) -> Mask:
    if channels.ndim == 2:
        return Mask(GREY, channels, **about)
    opaque = np.iinfo(channels.dtype).max
    has_alpha = channels.shape[2] in (2, 4)
    first, *others = np.moveaxis(channels[..., :-1] if has_alpha else channels, -1, 0)
    if all(np.array_equal(first, other) for other in others):
        mask = Mask(GREY, np.ascontiguousarray(first), **about)
    elif channels.dtype == np.uint8:
        mask = Mask(COLOUR, _packed(channels), **about)
    else:
        raise DataError(f"{name}: a mask of colours must have 8 bits a channel")
    if not has_alpha or channels[..., -1].min() == opaque:
        return mask
    alpha = np.ascontiguousarray(channels[..., -1])
    visible = mask.values[alpha > 0]
    if len(visible) and visible.min() != visible.max():
        raise DataError(
            f"{name}: it has both transparency and several colours. Save it without transparency"
        )
    colours = [value * GREY_STEP if mask.kind == GREY else value for value in visible[:1].tolist()]
    return Mask(ALPHA, alpha, tuple(colours), **about)


@lru_cache(maxsize=16)
def _colours_of(palette: bytes) -> tuple[int, ...]:
    entries = np.frombuffer(palette.ljust(3 * 256, b"\0"), np.uint8, 3 * 256).reshape(-1, 3)
    return tuple(_packed(entries).tolist())


def _read_png(image: Photo) -> Mask:
    file, orientation = png.Png(image.data, image.name), image.orientation
    if file.mode == "P":
        grey = file.as_grey if file.bits == 8 else None
        mask = Mask(
            PALETTE,
            file.numbers(),
            _colours_of(file.palette),
            orientation=orientation,
            grey_png=grey,
        )
        used = count_values(mask.values) if file.has_transparency else ()
        if len(used) < 2 or len({mask.colours[index] for index in used}) > 1:
            return mask  # Otherwise only its transparency tells its pixels apart.
    elif file.mode != "LA" and not file.mode.startswith("RGB"):
        greys = file.channels()
        greys = greys if greys.ndim == 2 else np.ascontiguousarray(greys[..., 0])
        data = image.data if file.bits == 8 else None
        return Mask(GREY, greys, orientation=orientation, grey_png=data)
    return _of_channels(file.channels(), image.name, orientation=orientation)


def _read_other(image: Any, name: str) -> Mask:
    if image.width * image.height > png.MAX_PIXELS:
        raise DataError(f"{name}: over the limit of {png.MAX_PIXELS:,} pixels")
    if getattr(image, "is_animated", False):
        raise DataError(f"{name}: a mask must have one page or frame, and this has several")
    if image.mode == "P":
        return Mask(PALETTE, np.asarray(image), _colours_of(bytes(image.getpalette())))
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        values = np.asarray(image)
        if not np.array_equal(whole := np.nan_to_num(values).clip(0, 65_535).round(), values):
            raise DataError(f"{name}: a mask's values must be whole numbers from 0 to 65,535")
        return Mask(GREY, whole.astype(np.uint16))
    mode = {"1": "L", "L": "L", "LA": "LA", "RGB": "RGB"}.get(image.mode, "RGBA")
    return _of_channels(np.asarray(image.convert(mode)), name)


def read_mask(file: Member) -> Mask:
    data, name = file.read(photo.MAX_BYTES), file.name
    with png.decoding(name, "image"):
        if data.startswith(b"GIF8"):
            return _read_other(Image.open(io.BytesIO(data), formats=["GIF"]), name)
        image = Photo(data, name)
        if image.is_png:
            return _read_png(image)
        if image.is_jpeg:
            rgb, _ = image.checked_picture()
            return _of_channels(rgb, name, is_jpeg=True, orientation=image.orientation)
        opened = image.opened()
        if len(opened.getbands()) > 1 and bands.is_wide(image):
            return _of_channels(bands.wide_tiff_channels(image), name)
        return _read_other(opened, name)
