"""Reads photographs of any usual format as RGB, and refuses damaged ones.

simplejpeg decodes JPEG files. It reports data that is lost in mid-file, where OpenCV and Pillow
return a spoilt picture. Pillow reads the other formats, and the few JPEG files that are merely odd.
"""

import io
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from prepare.errors import DataError
from prepare.formats.images import Size, jpeg, png
from prepare.formats.images.photo_notes import FEW_BITS, ODD_JPEG
from prepare.formats.images.png import decoding, sides_text

MAX_PIXELS = 2**26  # 67 megapixels.
MAX_BYTES = 2**27
UPRIGHT = 1  # Of EXIF's eight orientations. From 5 on, they swap the height and the width.

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
_HARMLESS = re.compile(  # libjpeg's remarks on files that some cameras and editors write.
    r"extraneous bytes|subsampling|JFIF revision|Invalid SOS|Adobe color transform|ICC", re.I
)
_NO_END = "Premature end of JPEG file"
_TIFF_METADATA = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop)
_DARK = 64  # Of 255. Values of 14 bits in a file of 16 stay below it.
_JPEG_QUALITY = 95

# Cameras damage tags that do not matter here. `catch_warnings` would not be safe in threads.
_TAG_WARNINGS = "(Possibly c|C)orrupt EXIF|Truncated File|Metadata|Tag data"
warnings.filterwarnings("ignore", _TAG_WARNINGS, module="PIL")

Picture = NDArray[np.uint8]  # RGB, (height, width, 3)


def turned_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation == UPRIGHT:
        return pixels
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down, across = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(orientation - 1) % 4]
    return np.ascontiguousarray(pixels[::down, ::across])


class Photo:
    """A file whose header has been read. `size` is that of its pixels as they are stored."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        self.is_jpeg = data.startswith(jpeg.START)
        self.is_png = data.startswith(png.SIGNATURE)
        self.size = self._read_size()
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise DataError(
                f"{name}: {sides_text(self.size)} is over the limit of {MAX_PIXELS:,} pixels"
            )

    def _read_size(self) -> Size:
        if self.is_png and (size := png.stated_size(self.data)):
            return size
        try:
            height, width, _, _ = simplejpeg.decode_jpeg_header(self.data, strict=False)
        except (ValueError, KeyError, IndexError):
            width, height = self.opened().size
        return height, width

    def opened(self, with_filler: bool = False) -> Any:
        """In Pillow, which is kept from all metadata that it could stumble over or act on."""
        data = self.data
        if self.is_jpeg:
            data = jpeg.bare(data, with_filler)
        elif self.is_png:
            data = png.bare(data)
        with decoding(self.name, "image"):
            try:
                image: Any = Image.open(io.BytesIO(data), formats=_FORMATS)
            except UnidentifiedImageError:
                raise ValueError(f"expected one of {', '.join(_FORMATS)}") from None
            except Image.DecompressionBombError:
                raise DataError(f"{self.name}: over the limit of {MAX_PIXELS:,} pixels") from None
            image.info.pop("xmp", None)
            if image.format == "TIFF":
                for tag in _TIFF_METADATA:
                    with suppress(KeyError):
                        del image.getexif()[tag]
        return image

    def _exif(self) -> bytes | None:
        if self.is_jpeg:
            return jpeg.exif(self.data) if b"Exif\0" in self.data else None
        return png.exif(self.data) if self.is_png else self.opened().info.get("exif")

    @property
    def orientation(self) -> int:
        """What its EXIF data says, if that can be read. Pillow itself applies a TIFF file's.

        XMP may hold one too, which browsers and OpenCV ignore, and so do the tools that label.
        """
        with suppress(DataError), decoding(self.name):
            if block := self._exif():
                exif = Image.Exif()
                exif.load(block)
                if (found := exif.get(ExifTags.Base.Orientation, UPRIGHT)) in range(1, 9):
                    return int(found)
        return UPRIGHT

    def _decode_jpeg(self, **options: Any) -> Picture | None:
        """None if Pillow must decode it."""
        if not self.is_jpeg:
            return None
        try:
            return np.asarray(simplejpeg.decode_jpeg(self.data, **options))
        except ValueError as error:
            may_lack_its_end = _NO_END in str(error) and jpeg.has_every_scan(self.data)
            if may_lack_its_end or _HARMLESS.search(str(error)):
                return None
            raise DataError(f"{self.name}: not a whole JPEG file ({error})") from None

    def _decode_other(self, with_filler: bool = False) -> Picture:
        with decoding(self.name, "image"):
            if self.is_png:
                self.opened().verify()  # Loading passes over its checksums.
            image = self.opened(with_filler)
            # Converting would cut such values off at 255.
            if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
                shift = self.bits_of(image) - 8 if image.format == "TIFF" else 8
                image = Image.fromarray((np.asarray(image) >> shift).astype(np.uint8))
            elif image.mode in ("I", "F"):
                raise DataError(
                    f"{self.name}: expected 8 or 16 bits a channel without a sign, found 32 bits "
                    "or signed values"
                )
            image.info.pop("transparency", None)
            return np.array(image.convert("RGB"))

    def bits_of(self, image: Any) -> int:
        """Of a channel, as stored."""
        if self.is_png:
            return self.data[png.BIT_DEPTH_AT]
        if image.format == "TIFF":
            return int(np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)))
        if image.format == "PPM":
            pixel_bytes = (len(self.data) - image.tile[0][2]) / (image.width * image.height)
            return 16 if pixel_bytes >= 2 * len(image.getbands()) else 8
        return 8

    def check(self) -> list[str]:
        """Decode it, to find any damage. Returns the kinds of note that it needs.

        At an eighth of the size every coded bit of a JPEG is still read, in under half the time.
        """
        if self._decode_jpeg(colorspace="GRAY", min_height=1, min_width=1) is not None:
            return []
        pixels = self._decode_other()
        if not self.is_jpeg:
            return [FEW_BITS] if pixels.max() < _DARK and self.bits_of(self.opened()) > 8 else []
        # libjpeg gives only its first remark, behind which a loss could hide.
        is_whole = np.array_equal(pixels, self._decode_other(with_filler=True))
        if not (is_whole and jpeg.has_every_scan(self.data)):
            raise DataError(f"{self.name}: not a whole JPEG file (some of its data is missing)")
        return [ODD_JPEG]

    def checked_picture(self) -> tuple[Picture, list[str]]:
        """Its pixels as they are stored, and the notes of `check`."""
        if (pixels := self._decode_jpeg()) is not None:
            return pixels, []
        return self._decode_other(), self.check() if self.is_jpeg else []

    def picture(self, orientation: int | None = None) -> Picture:
        """Turned by `orientation`, or else by its own. Transparency is dropped."""
        pixels = self._decode_jpeg()
        pixels = self._decode_other() if pixels is None else pixels
        return turned(pixels, orientation or self.orientation)


def encode_jpeg(pixels: Picture, quality: int = _JPEG_QUALITY, subsampling: str = "444") -> bytes:
    return bytes(simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=subsampling))
