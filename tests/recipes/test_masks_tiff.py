"""TIFF files as GDAL and tifffile write them."""

import numpy as np
import pytest

import prepare
from prepare import DataError
from tests.mask_sets import LABELS, converted, encoded, photo, tiff, write

WIDE = photo().astype(np.uint16) * 8  # Its largest value, 2,040, becomes 255.


def sample(root, image=None, mask=None):
    files = {"images/a.tif": image or tiff(photo()), "masks/a.tif": mask or tiff(LABELS)}
    return converted(write(root, files))[0]["all"]["a"]


@pytest.mark.parametrize(
    ("mask", "label"),
    [
        (tiff(LABELS > 0), LABELS > 0),
        (tiff(LABELS > 0, photometric="minisblack"), LABELS > 0),
        (tiff(LABELS, photometric="miniswhite"), LABELS),
        (tiff(LABELS, LABELS[::2, ::2], tile=(16, 16), compression="zlib"), LABELS),
        *((tiff(LABELS.astype(kind)), LABELS) for kind in ("i1", ">i2", "u4", "i8", "u8", "f4")),
        (tiff(np.int16([0, 1, -9999])[LABELS], no_data=-9999), np.uint8([0, 1, 255])[LABELS]),
        (tiff(np.float32([0, 1, np.nan])[LABELS], no_data="nan"), np.uint8([0, 1, 255])[LABELS]),
        (tiff(LABELS, no_data=0), LABELS),
    ],
    ids=range(13),
)
def test_a_mask_keeps_its_stored_values(mask, label, tmp_path):
    assert np.array_equal(sample(tmp_path, mask=mask)["label"], label)


@pytest.mark.parametrize(
    "image",
    [
        tiff(photo(), photo()[::2, ::2], photo()[::4, ::4], tile=(16, 16), compression="lzw"),
        tiff(photo().transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        tiff(WIDE, photometric="minisblack", planarconfig="contig"),
        tiff(WIDE.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        tiff(WIDE.astype(">i2"), photometric="rgb"),
        tiff(np.dstack([photo(), LABELS * 0 + 255]), photometric="rgb"),
    ],
    ids=["overviews", "band by band", "grey with extras", "both", "signed", "alpha"],
)
def test_an_image_keeps_its_bands(image, tmp_path):
    assert np.array_equal(sample(tmp_path, image)["image"], photo())


@pytest.mark.parametrize(("kind", "no_data"), [("u2", 65535), ("i2", -9999), ("i2", 32767)])
def test_no_data_does_not_set_the_scale(kind, no_data, tmp_path):
    scene = WIDE.astype(kind)
    scene[0] = no_data
    image = sample(tmp_path, tiff(scene, no_data=no_data, photometric="rgb"))["image"]
    assert np.array_equal(image[1:], photo()[1:])
    assert not image[0].any()


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (tiff(LABELS / 2), "whole numbers"),
        (tiff(LABELS.astype("i8") - 1), "whole numbers"),
        (tiff(np.stack([LABELS] * 2), photometric="minisblack"), "one page"),
        (tiff(LABELS, compression="zlib")[:-9], "not a whole TIFF"),
    ],
    ids=["fractions", "negative", "pages", "cut short"],
)
def test_refused_masks(mask, words, tmp_path):
    with pytest.raises(DataError, match=words):
        sample(tmp_path, mask=mask)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (tiff(np.dstack([photo(), LABELS]), photometric="rgb", extrasamples=[0]), "4 bands"),
        (tiff(np.dstack([photo(), photo()[..., 0]]), photometric="rgb"), "band is marked as alpha"),
        (tiff(photo()[..., :2], photometric="minisblack", planarconfig="contig"), "2 bands"),
        (tiff(np.stack([photo()] * 5)), "file has 5"),
        (tiff(WIDE, photometric="rgb"), "11 of its 16 bits"),
    ],
    ids=["infrared", "infrared as alpha", "two bands", "pages", "dark"],
)
def test_convert_drops_no_band_page_or_brightness(image, words, tmp_path):
    with pytest.raises(DataError, match=words):
        prepare.convert([image], lambda data: {"x": data}, images=["x"], out=tmp_path, workers=1)


def test_a_file_that_is_cut_before_its_list_of_pages(tmp_path):
    """libtiff writes that list after the pixels."""
    with pytest.raises(DataError, match="its list of pages is missing"):
        sample(tmp_path, mask=encoded(LABELS, "TIFF", compression="tiff_lzw")[:20])
