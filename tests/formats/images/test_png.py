import io
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from prepare import DataError
from prepare.formats.images.png import Png, encode

VALUES = np.arange(6 * 9, dtype=np.uint8).reshape(6, 9) % 7
RGB = np.dstack([VALUES, VALUES + 50, VALUES + 100])


def saved(image, **options):
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def with_palette(values, palette=bytes(range(255, 0, -1))):
    image = Image.fromarray(values)
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (saved(Image.fromarray(VALUES)), VALUES),
        (saved(Image.fromarray(VALUES), transparency=3), VALUES),
        (saved(with_palette(VALUES)), VALUES),
        (saved(with_palette(VALUES), bits=4, transparency=0), VALUES),
        (
            saved(Image.fromarray(VALUES.astype(np.uint16) + 26001)),
            VALUES.astype(np.uint16) + 26001,
        ),
    ],
    ids=["grey", "transparent", "palette", "small palette", "16 bits"],
)
def test_numbers(data, expected):
    found = Png(data, "x").numbers()
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
    assert np.array_equal(Png(encode(found), "x").numbers(), expected)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_pictures_are_rgb(mode):
    assert np.array_equal(Png(saved(Image.fromarray(RGB).convert(mode)), "x").picture(), RGB)


@pytest.mark.parametrize(
    "image", [Image.fromarray(RGB), Image.fromarray(VALUES), with_palette(VALUES)]
)
def test_no_cut_or_flip_changes_the_pixels_unnoticed(image):
    def read(data):
        file = Png(bytes(data), "x")
        return (file.picture() if image.mode == "RGB" else file.numbers()).tolist()

    whole = saved(image)
    damaged = [whole[:size] for size in range(len(whole))]
    for at in range(len(whole)):
        damaged += [
            whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :] for bit in range(8)
        ]
    refused = 0
    for data in damaged:
        try:
            assert read(data) == read(whole)
        except DataError:
            refused += 1
    assert refused >= len(damaged) - 9 * 12  # Only the last chunk, which is empty, may go unread.


def test_many_damaged_files_do_not_use_up_the_references_to_none():
    file, before = Png(saved(Image.fromarray(RGB))[:-20], "x"), sys.getrefcount(None)
    for _ in range(1000):
        with pytest.raises(DataError):
            file.picture()
    assert sys.getrefcount(None) > before - 500


def test_a_huge_picture_is_refused_by_its_header():
    with pytest.raises(DataError, match="x: 20000 x 7000 is over the limit"):
        Png(saved(Image.new("1", (20000, 7000))), "x")


@pytest.mark.parametrize("filter", ["NONE", "SUB", "UP", "PAETH"])
def test_a_palettes_indices_under_any_filter(filter):
    grey = imagecodecs.png_encode(VALUES, filter=imagecodecs.PNG.FILTER[filter])
    usual = saved(with_palette(VALUES))
    data = usual[: usual.index(b"IDAT") - 4] + grey[grey.index(b"IDAT") - 4 :]
    assert Image.open(io.BytesIO(data)).mode == "P"
    assert np.array_equal(Png(data, "a.png").numbers(), VALUES)
