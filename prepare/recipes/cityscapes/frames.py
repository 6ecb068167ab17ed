"""Decodes and checks one frame."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from prepare.errors import DataError
from prepare.formats.images import Size, png, sides_text
from prepare.formats.images.cityscapes import (
    CLASSES,
    IDS,
    INSTANCES_AN_ID,
    TRAIN_CLASSES,
    TRAIN_IDS,
    VOID,
    Scheme,
    SetScheme,
    scheme_by_name,
)
from prepare.formats.images.files import MAX_BYTES
from prepare.formats.images.png import Png
from prepare.formats.source import Member
from prepare.kernels.counting import count_values
from prepare.recipes.cityscapes.find import Frame
from prepare.recipes.cityscapes.settings import Settings
from prepare.recipes.masks.layers import Layer, Sample, resized

Pixels = NDArray[Any]

_PROBED_FRAMES = 5  # Enough that an odd file or two cannot decide the split's size.
_DECIDING_LABELS = 5
_SCHEME_WORDS = {IDS: "raw ids", TRAIN_IDS: "train ids"}
_TO_TRAIN_ID = np.array([kind.train_id for kind in CLASSES] + [VOID] * (256 - len(CLASSES)), "u1")
_IDS = frozenset(range(len(CLASSES)))
_TRAIN_IDS = frozenset([*range(len(TRAIN_CLASSES)), VOID])


def open_png(file: Member, size: Size | None = None) -> Png:
    opened = Png(file.read(MAX_BYTES), file.name)
    if (frames := png.frames(opened.data)) > 1:
        raise DataError(f"{file.name}: expected one frame, and this PNG file has {frames:,}")
    if size and opened.size != size:
        raise DataError(
            f"{file.name}: its size is {opened}, and the split's frames are {sides_text(size)}"
        )
    return opened


def usual_size(frames: Sequence[Frame]) -> Size:
    """What most of a few frames, spread over the split, say."""
    sizes, step = Counter[Size](), max(1, len(frames) // _PROBED_FRAMES)
    for frame in [*frames[::step], *frames]:
        with suppress(DataError):  # Converting it will report it.
            sizes[open_png(frame.image).size] += 1
        if sizes.total() == min(_PROBED_FRAMES, len(frames)):
            break
    return max(sizes, key=sizes.__getitem__, default=(1, 1))


def _unknown(file: Png, pixels: Pixels, value: int, expected: str) -> DataError:
    row, column = np.argwhere(pixels == value)[0]
    return DataError(f"{file.name}, row {row}, column {column}: unknown id {value}; {expected}")


def _scheme_by_values(values: set[int]) -> Scheme | None:
    """0 to 18 are valid in both. So is 19, which many use for void."""
    if VOID in values:
        return TRAIN_IDS
    return IDS if max(values) > len(TRAIN_CLASSES) else None


def scheme_of_set(labels: Sequence[Member]) -> SetScheme | None:
    """What the labels hold whose names do not tell: the same in all, so a few of them decide."""
    votes: list[SetScheme] = []
    step = max(1, len(labels) // _DECIDING_LABELS)
    for file in dict.fromkeys([*labels[::step], *labels]):
        with suppress(DataError):  # Converting it will report it.
            if scheme := _scheme_by_values(set(count_values(open_png(file).numbers()))):
                votes.append(SetScheme(scheme, file.name))
        if len(votes) == _DECIDING_LABELS:
            break
    counts = Counter(vote.scheme for vote in votes)
    return max(votes, key=lambda vote: counts[vote.scheme], default=None)


def require_official_ids(labels: Sequence[Member]) -> None:
    """People put classes of their own, numbered from 0, into files named like the dataset's.

    Nearly every real frame has an id over 19, such as that of a car, a tree or the sky.
    """
    named = [file for file in labels if scheme_by_name(file.name) == IDS]
    values = set[int]()
    for file in named:
        with suppress(DataError):  # Converting it will report it.
            values.update(count_values(open_png(file).numbers()))
        if values and _scheme_by_values(values):
            return
    if len(values) > 1 and 2 * len(values) > max(values):
        raise DataError(
            f"{named[0].name} and the other labels hold only values from {min(values)} to "
            f"{max(values)}, which are class numbers and not Cityscapes' ids. Name them "
            f"*_{TRAIN_IDS}.png if they are train ids. For classes of your own, use `dsprep masks` "
            "with --images and --masks."
        )


def _holds_train_ids(
    file: Png, pixels: Pixels, values: set[int], decided: SetScheme | None
) -> bool:
    scheme = scheme_by_name(file.name)
    if not scheme:
        remedy = f"Name each label *_{IDS}.png or *_{TRAIN_IDS}.png"
        if not decided:
            raise DataError(f"{file.name}: its values could be ids or train ids. {remedy}")
        scheme = decided.scheme
        if (own := _scheme_by_values(values) or scheme) != scheme:
            raise DataError(
                f"{file.name}: its values are {_SCHEME_WORDS[own]}, and those of "
                f"{decided.witness} are {_SCHEME_WORDS[scheme]}. {remedy}"
            )
    if scheme == TRAIN_IDS:
        if unknown := values - _TRAIN_IDS:
            raise _unknown(file, pixels, min(unknown), "train ids are 0 to 18, and 255")
    elif unknown := values - _IDS:
        hint = f". If it holds train ids, name it *_{TRAIN_IDS}.png" if values <= _TRAIN_IDS else ""
        raise _unknown(file, pixels, min(unknown), f"ids are 0 to 33{hint}")
    return scheme == TRAIN_IDS


def _require_plain_palette(file: Png, indices: set[int]) -> None:
    """A PNG optimiser turns grey values into a palette of greys, with indices of its own."""
    colours = [set(file.palette[3 * index : 3 * index + 3]) for index in sorted(indices)]
    greys = [min(colour) for colour in colours if len(colour) == 1]
    are_labels = _IDS.issuperset(greys) or _TRAIN_IDS.issuperset(greys)
    is_compact = max(indices) + 1 == len(indices) == len(set(greys))
    if is_compact and are_labels and greys != sorted(indices):
        raise DataError(
            f"{file.name}: both its palette's greys and its indices could be the labels. "
            "Save it as 8-bit grey"
        )


def _label(file: Png, wanted: str, decided: SetScheme | None) -> Layer:
    pixels = file.numbers()
    values = set(counts := count_values(pixels))
    if file.mode == "P":
        _require_plain_palette(file, values)
    is_mapped = _holds_train_ids(file, pixels, values, decided)
    pixels = pixels.astype(np.uint8, copy=False)
    if is_mapped and wanted == "ids":
        raise DataError(
            f"{file.name}: it holds train ids, and --labels ids needs the labelIds file"
        )
    if not is_mapped and wanted == "train":
        mapped = Counter[int]()
        for value, count in counts.items():
            mapped[CLASSES[value].train_id] += count
        return Layer(cv2.LUT(pixels, _TO_TRAIN_ID), None, mapped)
    return Layer(pixels, file.data if file.mode == "L" else None, counts)


def _instances(file: Png) -> Layer:
    pixels = file.numbers()
    if file.bits != 16:
        raise DataError(f"{file.name}: expected an instance map of 16 bits, found {file.bits}")
    for value in count_values(pixels):
        if (value if value < INSTANCES_AN_ID else value // INSTANCES_AN_ID) not in _IDS:
            raise _unknown(file, pixels, value, "expected an id of 0 to 33, or id x 1000 + index")
    return Layer(pixels, file.data)


def read_frame(frame: Frame, size: Size, settings: Settings, scheme: SetScheme | None) -> Sample:
    image = open_png(frame.image, size)
    unlabelled = VOID if settings.labels == "train" else 0
    layers = {
        "image": Layer(image.picture(), image.data if image.mode == "RGB" else None),
        "label": _label(open_png(frame.label, size), settings.labels, scheme)
        if frame.label
        else Layer(np.full(size, unlabelled, np.uint8), None),
    }
    if frame.instance:
        layers["instance"] = _instances(open_png(frame.instance, size))
    elif settings.instances:
        layers["instance"] = Layer(np.zeros(size, np.uint16), None)
    return Sample(resized(layers, settings.shrinking.size_of(size)))
