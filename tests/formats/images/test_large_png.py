"""Large colour files are inflated before libpng sees them, which must hide no damage."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

from prepare import DataError
from prepare.formats.images import png

PIXELS = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)


def saved():
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "png")
    return file.getvalue()


def with_stream(data, change):
    """The same file with another compressed stream, under a right checksum."""
    places = [place for kind, place in png._chunks(data) if kind == b"IDAT"]
    body = b"IDAT" + change(b"".join(data[place][8:-4] for place in places))
    chunk = (len(body) - 4).to_bytes(4, "big") + body + zlib.crc32(body).to_bytes(4, "big")
    return data[: places[0].start] + chunk + data[places[-1].stop :]


def test_the_pixels_are_the_same():
    assert png._uncompressed(saved(), PIXELS.shape[:2]) != saved()
    assert np.array_equal(png.Png(saved(), "a.png").picture(), PIXELS)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:99_999] + bytes([data[99_999] ^ 1]) + data[100_000:],
        lambda data: data[:-13] + bytes([data[-13] ^ 1]) + data[-12:],
        lambda data: data[:-3000],
        lambda data: with_stream(data, lambda stream: stream[:-3000]),
        lambda data: with_stream(data, lambda s: s[:9999] + bytes([s[9999] ^ 1]) + s[10_000:]),
        lambda data: with_stream(data, lambda s: zlib.compress(zlib.decompress(s)[:-1201])),
    ],
)
def test_damage_is_found(damage):
    with pytest.raises(DataError, match=r"a\.png: not a whole PNG"):
        png.Png(damage(saved()), "a.png").picture()
