"""Random crops of segmentation frames, with DeepLab's defaults."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prepare.cache.samples import Cache
from prepare.checks import require_choice, require_count
from prepare.errors import DataError, SettingsError
from prepare.formats.images.cityscapes import VOID
from prepare.kernels.images.crops import copy_window, resample_window
from prepare.loading.batch import Batch
from prepare.loading.images.pixels import require_shade, require_size
from prepare.loading.kind import Feed, Kind, Rows, ShuffledFeed
from prepare.loading.recycler import Recycler

DEEPLAB_MEAN = 122.0, 116.0, 104.0  # Red, green, blue.
_PLANES = {"bgr": (2, 1, 0), "rgb": (0, 1, 2)}
_TRAIN_BATCH = 5
_MAX_ASPECT_CHANGE, _MAX_DRAWS = 0.15, 50


@dataclass(eq=False)
class CropBatch(Batch):
    """A batch of `CropBatches`."""

    images: Any  # float32 (b, 3, height, width)
    labels: Any  # uint8 (b, height, width)


@dataclass(frozen=True, kw_only=True)
class CropBatches(Kind[CropBatch]):
    """Crops of a cityscapes cache for training, or its whole frames in order for evaluation.

    Args:
        batch_size: By default 5 for training, which drops an incomplete batch, and otherwise 1.
        size: A crop's side, or its height and width. A smaller frame is padded: labels with 255,
            and images with the mean.
        rescale: The range of a random factor for each axis, such as `(0.7, 1.5)`.
        mirror: Mirror half of the crops.
        channels: "bgr" or "rgb".
        mean: Subtracted, in the order of `channels`, from 0 to 255. By default DeepLab's.
        deviation: Then divided by, likewise.
    """

    _recipe = "cityscapes"

    batch_size: int | None = None
    size: int | tuple[int, int] = 673
    rescale: tuple[float, float] | None = None
    mirror: bool = True
    channels: str = "bgr"
    mean: Sequence[float] | None = None
    deviation: Sequence[float] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size)
        require_choice("channels", self.channels, _PLANES)
        require_size(self.size)
        if self.rescale is not None and not (
            np.shape(self.rescale) == (2,) and 0 < self.rescale[0] <= self.rescale[1] <= 1000
        ):
            raise SettingsError(
                f"rescale must be a range such as (0.7, 1.5), got {self.rescale!r}."
            )
        require_shade(self._mean, self.deviation)

    @property
    def _mean(self) -> Sequence[float]:
        return [DEEPLAB_MEAN[c] for c in _PLANES[self.channels]] if self.mean is None else self.mean

    @classmethod
    def _fitted_to(cls, cache: Cache) -> dict[str, Any]:
        return {"batch_size": len(cache)} if len(cache) < _TRAIN_BATCH else {}

    def _feed(self, cache: Cache) -> Feed[CropBatch]:
        return _Crops(self, cache)


class _Cut(NamedTuple):
    """One axis: `length` pixels from `start` of the rescaled frame go to `offset` in the crop."""

    start: int
    length: int
    offset: int

    @classmethod
    def draw(cls, scaled: int, side: int, random: np.random.Generator) -> "_Cut":
        if scaled >= side:
            return cls(int(random.integers(scaled - side + 1)), side, 0)
        return cls(0, scaled, (side - scaled) // 2)

    def taps(self, whole: int, scaled: int, step: int = 1) -> tuple[Any, Any, Any]:
        """For each pixel: the source's one before it, the next one's weight, and the nearest."""
        centres = (2 * np.arange(self.start, self.start + self.length)[::step] + 1) * whole
        places = np.clip(centres / (2 * scaled) - 0.5, 0, whole - 1)
        before, nearest = places.astype(np.uint32), centres // (2 * scaled)
        return before, (places - before).astype(np.float32), nearest.astype(np.uint32)


def _factors(rescale: tuple[float, float], random: np.random.Generator) -> Sequence[float]:
    """For the height and the width."""
    for _ in range(_MAX_DRAWS):
        tall, wide = random.uniform(rescale[0], rescale[1], 2)
        if abs(wide / tall - 1) < _MAX_ASPECT_CHANGE:
            return tall, wide
    return 1, 1


class _Crops(ShuffledFeed[CropBatch]):
    def __init__(self, settings: CropBatches, cache: Cache) -> None:
        batch_size = settings.batch_size or (_TRAIN_BATCH if settings.train else 1)
        super().__init__(cache, batch_size, settings.train)
        self._settings = settings
        self._frame_size = cache._view("label", 0).shape
        self._size = (
            np.broadcast_to(settings.size, 2).tolist() if settings.train else self._frame_size
        )
        self._images, self._labels = Recycler(np.float32), Recycler(np.uint8)
        self._rescale = settings.rescale if settings.train else None
        self._planes = planes = _PLANES[settings.channels]
        self._shade = (
            tuple(np.float32(settings._mean[plane]) for plane in planes),
            tuple(np.float32(1 / settings.deviation[plane]) for plane in planes),
        )

    def build(self, rows: Rows, random: np.random.Generator) -> CropBatch:
        images = self._images.empty((len(rows), 3, *self._size))
        labels = self._labels.empty((len(rows), *self._size))
        for row, image, label in zip(rows.tolist(), images, labels, strict=True):
            self._crop(row, random, image, label)
        return CropBatch(rows, images, labels)

    def _frame(self, row: int) -> tuple[Any, Any]:
        image, label = (self._cache._view(name, row) for name in ("image", "label"))
        found = image.shape, label.shape, label.dtype
        if found != ((*self._frame_size, 3), self._frame_size, np.uint8):  # The kernels trust it.
            raise DataError(f"{self._cache!r}: frame {row} differs in form from the first.")
        return image.reshape(len(image), -1), label

    def _crop(self, row: int, random: np.random.Generator, image: Any, label: Any) -> None:
        settings, (height, width) = self._settings, self._frame_size
        factors = _factors(rescale, random) if (rescale := self._rescale) else (1, 1)
        scaled = [
            max(1, math.floor(n * f + 0.5)) for n, f in zip((height, width), factors, strict=True)
        ]
        down, across = (_Cut.draw(n, s, random) for n, s in zip(scaled, self._size, strict=True))
        mirror = bool(settings.train and settings.mirror and random.random() < 0.5)
        left = label.shape[1] - across.length - across.offset if mirror else across.offset
        if (down.length, across.length) != label.shape:
            image[...], label[...] = 0, VOID
        corner, out = (down.offset, left), (self._shade, self._planes, image, label)
        pixels, classes = self._frame(row)
        if scaled == [height, width]:
            window = down.start, across.start, down.length, across.length
            copy_window(pixels, classes, window, corner, mirror, *out)
        else:
            taps = down.taps(height, scaled[0]), across.taps(width, scaled[1], -1 if mirror else 1)
            resample_window(pixels, classes, taps, corner, *out)
