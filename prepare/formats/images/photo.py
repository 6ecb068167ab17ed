"""Reads photographs of any usual format as RGB, and refuses damaged ones.

simplejpeg decodes JPEG files. It reports data that is lost in mid-file, where OpenCV and Pillow
return a spoilt picture. Pillow reads the other formats, and the few JPEG files that are merely odd.
"""

import io
import re
import warnings
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from prepare.errors import DataError
from prepare.formats.images.png import decoding, sides_text

MAX_PIXELS = 2**26  # 67 megapixels.
MAX_BYTES = 2**27
UPRIGHT = 1  # Of EXIF's eight orientations. From 5 on, they swap the height and the width.

_JPEG = b"\xff\xd8"
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
_HARMLESS = re.compile(  # libjpeg's remarks on files that some cameras and editors write.
    r"extraneous bytes|subsampling|JFIF revision|Invalid SOS|Adobe color transform|ICC", re.I
)
_JPEG_QUALITY = 95

# Cameras damage tags that do not matter here. `catch_warnings` would not be safe in threads.
warnings.filterwarnings("ignore", "(Possibly c|C)orrupt EXIF|Truncated File|Metadata", module="PIL")

Picture = NDArray[np.uint8]  # RGB, (height, width, 3)
Size = tuple[int, int]  # Height and width.


def turned_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def _turned(pixels: Picture, orientation: int) -> Picture:
    if orientation == UPRIGHT:
        return pixels
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down, across = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(orientation - 1) % 4]
    return np.ascontiguousarray(pixels[::down, ::across])


class Photo:
    """A file whose header has been read. `size` is that of its pixels as they are stored."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name, self.is_jpeg = data, name, data.startswith(_JPEG)
        self.size = self._read_size()
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise DataError(
                f"{name}: {sides_text(self.size)} is over the limit of {MAX_PIXELS:,} pixels"
            )

    def _read_size(self) -> Size:
        try:
            height, width, _, _ = simplejpeg.decode_jpeg_header(self.data, strict=False)
        except (ValueError, KeyError, IndexError):
            width, height = self._open().size
        return height, width

    def _open(self) -> Any:
        with decoding(self.name, "image"):
            try:
                return Image.open(io.BytesIO(self.data), formats=_FORMATS)
            except UnidentifiedImageError:
                raise ValueError(f"expected one of {', '.join(_FORMATS)}") from None
            except Image.DecompressionBombError:
                raise DataError(f"{self.name}: over the limit of {MAX_PIXELS:,} pixels") from None

    @property
    def orientation(self) -> int:
        """What its EXIF data says. Pillow itself applies a TIFF file's."""
        if self.is_jpeg and b"Exif\0" not in self.data:
            return UPRIGHT
        with decoding(self.name, "image"):
            image = self._open()
            found = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        return int(found) if found in range(1, 9) else UPRIGHT

    def _decode_jpeg(self, **options: Any) -> Picture | None:
        """None if Pillow must decode it."""
        if not self.is_jpeg:
            return None
        try:
            return np.asarray(simplejpeg.decode_jpeg(self.data, **options))
        except ValueError as error:
            if _HARMLESS.search(str(error)):
                return None
            raise DataError(f"{self.name}: not a whole JPEG file ({error})") from None

    def _decode_other(self) -> Picture:
        with decoding(self.name, "image"):
            self._open().verify()  # Loading passes over a PNG's checksums.
            image = self._open()
            # Converting would cut 16-bit values off at 255.
            if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            elif image.mode in ("I", "F"):
                raise DataError(f"{self.name}: expected 8 or 16 bits a channel, found 32")
            image.info.pop("transparency", None)
            return np.array(image.convert("RGB"))

    def check(self) -> bool:
        """Decode it, to find any damage. False for a JPEG file that libjpeg remarks on.

        At an eighth of the size every coded bit is still read, in under half the time.
        """
        if self._decode_jpeg(colorspace="GRAY", min_height=1, min_width=1) is not None:
            return True
        self._decode_other()
        return not self.is_jpeg

    def picture(self, orientation: int | None = None) -> Picture:
        """Turned by `orientation`, or else by its own. Transparency is dropped."""
        pixels = self._decode_jpeg()
        pixels = self._decode_other() if pixels is None else pixels
        return _turned(pixels, orientation or self.orientation)


def encode_jpeg(pixels: Picture, quality: int = _JPEG_QUALITY, subsampling: str = "444") -> bytes:
    return bytes(simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=subsampling))
