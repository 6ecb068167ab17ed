"""The kernel must give what libpng gives, and leave to it every file that is odd."""

import random
import struct
import zlib

import imagecodecs
import numpy as np
import pytest

from prepare import DataError
from prepare.formats.images import png

CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # By colour type.
KINDS = [(0, 8), (0, 16), (2, 8), (4, 8), (4, 16), (6, 8)]  # With their bits.
FUZZED_FILES = 3000


def file_of(chunks):
    framed = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )
    return png.SIGNATURE + b"".join(framed)


def chunks_of(height, width, colour=2, bits=8, seed=0, values=256):
    """Any bytes are valid rows, once each starts with a filter. Few `values` make many ties."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(values, size=(height, 1 + width * CHANNELS[colour] * bits // 8), dtype="u1")
    rows[:, 0] = rng.integers(5, size=height)
    header = struct.pack(">IIBB3x", width, height, bits, colour)
    return [(b"IHDR", header), (b"IDAT", zlib.compress(rows.tobytes())), (b"IEND", b"")]


def outcome(data, has_kernel):
    try:
        with png.using_kernel(has_kernel):
            found = png.Png(data, "a.png").channels()
    except DataError:
        return "refused"
    return found.dtype, found.shape, found.flags.c_contiguous, found.tobytes()


@pytest.mark.parametrize(("colour", "bits"), KINDS)
def test_plain_files_have_the_pixels_of_libpng_without_it(colour, bits, monkeypatch):
    sizes = [(h, w) for h in (1, 2, 15, 16, 17, 33) for w in (1, 2, 15, 16, 17, 70)] + [(300, 400)]
    files = [
        file_of(chunks_of(*size, colour, bits, seed, values))
        for seed, size in enumerate(sizes)
        for values in (3, 256)
    ]
    expected = [outcome(data, has_kernel=False) for data in files]
    assert "refused" not in expected
    monkeypatch.setattr(imagecodecs, "png_decode", None)
    assert [outcome(data, has_kernel=True) for data in files] == expected


def _changed(data, rng):
    at, new = rng.randrange(len(data) + 1), rng.choice([0, 1, 4, 5, 8, 16, rng.randrange(256)])
    head, tail = data[:at], data[at:]
    return rng.choice([head, head + bytes([new]) + tail, *[head + bytes([new]) + tail[1:]] * 4])


def damaged(chunks, rng):
    """Its checksums are right, so that the damage gets as far as it can."""
    header, (_, stream), end = chunks
    rows, cut = zlib.decompress(stream), rng.randrange(len(stream))
    small_window = b"\x08\x1d" + stream[2:]
    streams = [_changed(stream, rng), zlib.compress(_changed(rows, rng)), small_window, stream * 2]
    other = rng.choice([b"tRNS", b"PLTE", b"IHDR", b"IDAT", b"IEND", b"ABCD", b"tEXt"])
    extra = other, bytes(rng.choice([0, 2, 6]))
    order = [header, (b"IDAT", stream[:cut]), (b"IDAT", stream[cut:]), end]
    order.insert(rng.randrange(len(order) + 1), extra)
    return rng.choice(
        [
            file_of([(b"IHDR", _changed(header[1], rng)), *chunks[1:]]),
            *(file_of([header, (b"IDAT", own), end]) for own in streams),
            file_of(order),
            _changed(file_of(chunks), rng),
        ]
    )


def test_a_damaged_file_is_judged_as_libpng_does():
    rng, refused = random.Random(0), 0
    for seed in range(FUZZED_FILES):
        size = rng.randint(1, 40), rng.randint(1, 40)
        chunks = chunks_of(*size, *rng.choice([*KINDS, (2, 16)]), seed, rng.choice([2, 256]))
        data = damaged(chunks, rng)
        expected = outcome(data, has_kernel=False)
        assert outcome(data, has_kernel=True) == expected, seed
        refused += expected == "refused"
    assert FUZZED_FILES / 4 < refused < FUZZED_FILES * 3 / 4


@pytest.mark.parametrize("size", [(1, 10**6 + 1), (10**6 + 1, 1)])
def test_a_side_that_is_too_long_for_libpng_is_still_refused(size):
    data = file_of(chunks_of(*size, colour=0, values=1))
    assert outcome(data, has_kernel=True) == outcome(data, has_kernel=False) == "refused"
