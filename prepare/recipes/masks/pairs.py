"""Decodes one image and its mask, as the survey of the set decided."""

from collections import Counter

import cv2
import numpy as np

from prepare.errors import DataError
from prepare.formats.images import png
from prepare.formats.images.cityscapes import VOID
from prepare.formats.images.image_file import ImageFile
from prepare.formats.images.mask import Mask
from prepare.formats.images.raster import UPRIGHT, turned
from prepare.kernels.counting import count_values, runs_of
from prepare.recipes.masks.columns import ENCODED, STRAY_COLOURS
from prepare.recipes.masks.find import Pair
from prepare.recipes.masks.layers import Layer, Pixels, Sample, resized
from prepare.recipes.masks.survey import Decisions, opened, sizes_differ
from prepare.recipes.masks.values import Meaning, value_reader
from prepare.recipes.shrinking import Shrinking


def _relabelled(values: Pixels, labels: dict[int, int]) -> Pixels:
    if values.dtype == np.uint8:
        table = np.zeros(256, np.uint8)
        table[list(labels)] = list(labels.values())
        return np.asarray(cv2.LUT(values, table))
    firsts, lengths = runs_of(values)
    known = sorted(labels)
    table = np.array([labels[value] for value in known], np.uint8)
    return table[np.searchsorted(known, firsts)].repeat(lengths).reshape(values.shape)


def _label(mask: Mask, name: str, meaning: Meaning) -> tuple[Layer, int]:
    """With the number of its pixels that are of no listed colour."""
    value_of = value_reader(mask, meaning.reading)
    labels = {}
    counts = Counter[int]()
    strays = 0
    for value, pixels in count_values(mask.values).items():
        if value != mask.no_data and value_of(value) not in meaning.labels:
            if not meaning.ignores_strays:
                raise DataError(f"{name}: its value {value_of(value)} is no class")
            strays += pixels
        labels[value] = VOID if value == mask.no_data else meaning.labels.get(value_of(value), VOID)
        counts[labels[value]] += pixels
    if mask.values.dtype == np.uint8 and all(value == label for value, label in labels.items()):
        return Layer(mask.values, mask.grey_png, counts), strays
    return Layer(_relabelled(mask.values, labels), None, counts), strays


def _image(file: ImageFile, orientation: int, decisions: Decisions) -> tuple[Layer, list[str]]:
    raster, notes = file.checked_picture()
    is_rgb_png = file.format == "PNG" and png.is_rgb_of_8_bits(file.data)
    # A cache with JPEG files turns each image as it is read. One with only PNG files does not.
    can_keep_png = is_rgb_png and (decisions.has_jpegs or orientation == UPRIGHT)
    kept = file.data if file.format == "JPEG" or can_keep_png else None
    return Layer(turned(raster.rgb(decisions.brightest), orientation), kept), notes


def read_pair(pair: Pair, decisions: Decisions, shrinking: Shrinking) -> Sample:
    file, mask = opened(pair)
    assert pair.mask
    image, notes = _image(file, file.orientation if decisions.turns else UPRIGHT, decisions)
    label, strays = _label(mask, pair.mask.name, decisions.meaning)
    if decisions.turns and mask.orientation != UPRIGHT:
        label = Layer(turned(label.pixels, mask.orientation), None, label.counts)
    if (size := image.pixels.shape[:2]) != label.pixels.shape:
        raise sizes_differ(pair, size, label.pixels.shape)
    must_not_turn = decisions.store == ENCODED and decisions.has_jpegs and not decisions.turns
    return Sample(
        resized({"image": image, "label": label}, shrinking.size_of(size)),
        [*notes, STRAY_COLOURS] if strays else notes,
        UPRIGHT if must_not_turn else None,
        strays,
    )
