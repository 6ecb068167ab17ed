import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from prepare import DataError
from prepare.formats.images.photo import Photo, turned_size

PIXELS = np.random.default_rng(0).integers(256, size=(40, 64, 3), dtype=np.uint8)


def saved(format="JPEG", mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_turns_as_pillow_does(format, orientation):
    (exif := Image.Exif())[274] = orientation
    photo = Photo(saved(format, exif=exif), "x")
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(photo.data))))
    np.testing.assert_array_equal(photo.picture(), expected)
    assert turned_size(photo.size, photo.orientation) == expected.shape[:2]


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "P"), ("PNG", "RGBA"), ("PNG", "1"), ("BMP", "RGB")],
)
def test_every_mode_gives_rgb(format, mode):
    photo = Photo(saved(format, mode), "x")
    assert photo.check()
    expected = np.asarray(Image.open(io.BytesIO(photo.data)).convert("RGB"), int)
    assert abs(photo.picture() - expected).max() <= 1


def test_sixteen_bits_are_scaled_and_not_cut_off():
    Image.fromarray(np.array([[0, 0x1234, 0xFFFF]], np.uint16)).save(file := io.BytesIO(), "PNG")
    assert Photo(file.getvalue(), "x").picture()[0, :, 1].tolist() == [0, 0x12, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP"])
@pytest.mark.parametrize(
    "damage", [lambda d: d[:-40], lambda d: d[:900] + d[1400:], lambda d: d[:9], lambda d: b""]
)
def test_damage_is_found(format, damage):
    with pytest.raises(DataError, match="x: not a whole"):
        Photo(damage(saved(format)), "x").check()


def test_stray_bytes_are_only_remarked_on():
    data = saved()
    photo = Photo(data[:-2] + bytes(30) + data[-2:], "x")
    assert not photo.check()
    np.testing.assert_array_equal(photo.picture(), Photo(data, "x").picture())
    with pytest.raises(DataError):
        Photo(data.replace(b"\xff\xda", b"\0\0\xff\xda", 1)[:-99], "x").check()


def test_a_huge_picture_is_refused_by_its_header():
    data = saved().replace(b"\x08\x00\x28\x00\x40", b"\x08\xf0\x00\xf0\x00")
    with pytest.raises(DataError, match="61440 x 61440 is over the limit"):
        Photo(data, "x")
