"""Scales, counts and stores the layers of a sample: its image, its labels and any instances."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from prepare.cache.manifest import ORIENTATION
from prepare.cache.table import Table, files, text
from prepare.engine.recipe import Block, Blocks
from prepare.errors import DataError
from prepare.formats.images import Size, png
from prepare.formats.source import Member, reading_ahead
from prepare.kernels.counting import count_values
from prepare.recipes.masks.columns import RAW, STRAY_COLOURS

Pixels = NDArray[Any]

_CHANNELS = ("red", "green", "blue")
_BLOCK_BYTES = 2**21  # A larger sample has a block of its own, and is never copied.


class Files(Protocol):
    """What one sample is read from."""

    @property
    def name(self) -> str: ...

    @property
    def files(self) -> Sequence[Member]: ...


F = TypeVar("F", bound=Files)


class Layer(NamedTuple):
    pixels: Pixels
    file: bytes | None  # The file that it came from, if that is still what it holds.
    counts: Counter[int] | None = None  # Of its values, if they are known.


class Sample(NamedTuple):
    layers: dict[str, Layer]
    notes: Sequence[str] = ()
    orientation: int | None = None  # For a set whose images' own must not be followed.
    stray_pixels: int = 0


def channel_sums(image: Pixels) -> tuple[list[int], list[int]]:
    """Of the values and of their squares. Rounding undoes the error of OpenCV's doubles."""
    means, deviations = (values.ravel() for values in cv2.meanStdDev(image))
    moments = np.array([means, deviations**2 + means**2]) * (image.size // 3)
    sums, squares = np.rint(moments).astype(np.int64).tolist()
    return sums, squares


def _nearest(pixels: Pixels, size: Size) -> Pixels:
    """The pixel under each new pixel's centre, so that labels stay aligned with the image."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(size, pixels.shape, strict=True)
    )
    return np.asarray(pixels.take(rows, axis=0).take(columns, axis=1))


def resized(layers: dict[str, Layer], size: Size) -> dict[str, Layer]:
    if layers["label"].pixels.shape == size:
        return layers
    image = cv2.resize(layers.pop("image").pixels, size[::-1], interpolation=cv2.INTER_AREA)
    maps = {name: Layer(_nearest(layer.pixels, size), None) for name, layer in layers.items()}
    return {"image": Layer(image, None), **maps}


class _Gathered:
    """The samples of one block."""

    def __init__(self, store: str, label_names: Mapping[int, str]) -> None:
        self._store, self._label_names = store, label_names
        self._names: list[str] = []
        self._columns: dict[str, list[Any]] = {}
        self._orientations: list[int] = []
        self._labels = Counter[int]()
        self._moments = np.zeros((2, 3), np.int64)
        self._notes: list[tuple[str, str]] = []
        self._source_bytes = self._stray_pixels = self.bytes = 0

    def add(self, source: Files, sample: Sample) -> None:
        self._names.append(source.name)
        self._source_bytes += sum(file.size for file in source.files)
        for column, (pixels, file, _) in sample.layers.items():
            stored = pixels if self._store == RAW else file or png.encode(pixels)
            self._columns.setdefault(column, []).append(stored)
            self.bytes += memoryview(stored).nbytes  # type: ignore[arg-type]
        label = sample.layers["label"]
        self._labels.update(label.counts or count_values(label.pixels))
        self._moments += channel_sums(sample.layers["image"].pixels)
        self._notes += [(note, source.name) for note in sample.notes]
        self._stray_pixels += sample.stray_pixels
        if sample.orientation:
            self._orientations.append(sample.orientation)

    def block(self, split: str) -> Block:
        arrays = {"name": text(self._names)}
        for column, stored in self._columns.items():
            if self._store != RAW:
                arrays |= files(column, stored)
            else:
                arrays[column] = stored[0][None] if len(stored) == 1 else np.stack(stored)
        if self._orientations:
            arrays[ORIENTATION] = np.array(self._orientations, np.uint8)
        sums, squares = (dict(zip(_CHANNELS, row, strict=True)) for row in self._moments.tolist())
        pixels = {name: self._labels[label] for label, name in self._label_names.items()}
        counts = {"pixels": pixels, "sums": sums, "squares": squares}
        if self._stray_pixels:
            counts[STRAY_COLOURS] = {"pixels": self._stray_pixels}
        return Block(split, Table(arrays), self._source_bytes, counts, self._notes)


def sample_blocks(
    split: str,
    sources: Sequence[F],
    read: Callable[[F], Sample],
    store: str,
    label_names: Mapping[int, str],
) -> Blocks:
    gathered, bad = _Gathered(store, label_names), []
    for source in reading_ahead(sources, lambda source: source.files):
        try:
            gathered.add(source, read(source))
        except DataError as error:
            bad.append((source.name, str(error)))
        if gathered.bytes >= _BLOCK_BYTES:
            yield gathered.block(split)
            gathered = _Gathered(store, label_names)
    if gathered.bytes:
        yield gathered.block(split)
    yield Block(split, None, bad=bad)
