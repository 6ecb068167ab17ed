"""Images with boxes, augmented as SSD does, and the way from predictions back to COCO."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from prepare.cache.forms import Form
from prepare.cache.samples import CacheReader, Rows
from prepare.cache.table import Array, decoded_text
from prepare.checks import require_choice, require_count
from prepare.errors import DataError, SettingsError
from prepare.formats.images.annotations.coco import key
from prepare.kernels.images.boxes import TRIES, try_windows
from prepare.kernels.images.warp import LINEAR, warp
from prepare.loading.batch import Batch, as_numpy
from prepare.loading.images.pixels import (
    DTYPES,
    Canvas,
    by_channel,
    draw_tones,
    pixel_rows,
    require_shade,
    require_size,
)
from prepare.loading.kind import (
    PICTURES,
    Feed,
    Kind,
    Need,
    ShuffledFeed,
    for_each_row,
)

Corners = tuple[float, float, float, float]

_WHOLE = 0.0, 0.0, 1.0, 1.0
_LEAST_OVERLAPS = None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9  # None leaves the image whole.
_ROUNDING = 0.01  # A box may stick out by this share of its image, and is cut at the edge.


@dataclass(eq=False)
class DetectionBatch(Batch):
    """A batch of `DetectionBatches`."""

    images: Any  # float32 (b, 3, height, width) in RGB.
    targets: Any  # float32 (b, most boxes or 1, 5): x, y, width, height and class, padded with -1.
    image_ids: Any  # int64 (b); or text, which never becomes a tensor.
    sizes: Any  # int32 (b, 2): the height and width that the annotations go by.
    _details: dict[str, Any] | None = field(default=None, repr=False)  # None once augmented.
    crowd: Any = None  # bool (b, most boxes or 1): which targets are crowds.
    places: Any = None  # int32 (b, 4): the left, top, width and height of each image's pixels.

    def _labels(self) -> Any:
        return self.targets[..., 4][self.targets[..., 4] >= 0].astype(int)

    def coco_results(self, boxes: Any, classes: Any, scores: Any) -> list[dict[str, Any]]:
        """Predictions in the form that pycocotools' `loadRes` and COCO's server take.

        Each argument has an array or a tensor for each image: `boxes` (k, 4) as in `targets`, and
        `classes` and `scores` (k). A negative class is padding. Predictions of a class that this
        split's annotation file lacks are left out, since no id stands for it.
        """
        if self._details is None:
            raise SettingsError("Results need the batches of DetectionBatches(train=False).")
        if not {"category_ids", "image_ids_are_text"} <= self._details.keys():
            raise SettingsError("Results need a cache of `dsprep coco`, with one set of ids.")
        categories, results = self._details["category_ids"], []
        if not len(boxes) == len(classes) == len(scores) == len(self):
            raise SettingsError(
                f"boxes, classes and scores must each have {len(self)} images' values."
            )
        ids, sizes, places = (
            as_numpy(self.image_ids).tolist(),
            *map(as_numpy, (self.sizes, self.places)),
        )
        for id, size, place, *own in zip(ids, sizes, places, boxes, classes, scores, strict=True):
            own_boxes, labels, own_scores = _checked_predictions(own, len(categories))
            scaled = (own_boxes * np.tile(size[::-1] / place[2:], 2)).tolist()
            image_id = str(id) if self._details["image_ids_are_text"] else _as_listed(id)
            results += [
                {
                    "image_id": image_id,
                    "category_id": categories[label],
                    "bbox": box,
                    "score": score,
                }
                for box, label, score in zip(scaled, labels, own_scores, strict=True)
                if label >= 0 and categories[label] is not None
            ]
        return results


def _as_listed(id: int | str) -> int | str:
    """Where a file mixes numbers and text, the cache holds all as text."""
    return number if str(number := key(id)) == id and number is not None else id


def _checked_predictions(own: Sequence[Any], classes: int) -> tuple[Any, list[int], list[float]]:
    boxes, labels, scores = map(as_numpy, own)
    boxes, count = boxes if boxes.size else boxes.reshape(0, 4), labels.size
    if (boxes.shape, labels.shape, scores.shape) != ((count, 4), (count,), (count,)):
        raise SettingsError(
            "An image needs boxes (k, 4), classes (k,) and scores (k,), got "
            f"{boxes.shape}, {labels.shape} and {scores.shape}."
        )
    if len(wrong := labels[(labels >= classes) | (labels != np.floor(labels))]):
        raise SettingsError(f"classes must be from 0 to {classes - 1}, got {wrong[0]}.")
    return boxes, labels.astype(int).tolist(), scores.tolist()


@dataclass(frozen=True, kw_only=True)
class DetectionBatches(Kind[DetectionBatch]):
    """Images with their boxes: augmented for training, or only resized.

    Args:
        batch_size: Training drops an incomplete batch.
        size: The output's side, or its height and width.
        keep_aspect: Pad images with the mean, on the right and below, and do not stretch them.
        crop: Keep a random window, with the boxes whose centres are in it.
        jitter: Change the hue, the saturation, the brightness and the contrast.
        mirror: Mirror half of the images.
        expand: Put the image on a canvas of up to so many times its sides. 1 turns that off.
        crowd: Keep the boxes of crowds.
        mean: Subtracted, from 0 to 255: one number, or red's, green's and blue's.
        deviation: Then divided by, likewise.
        dtype: "float32", or "uint8" for pixels that are not normalised.
    """

    _needs: ClassVar = {
        "image": PICTURES,
        "boxes": Need(
            "floats (n, 4)", lambda form: "float" in form.dtype and form.shape[1:] == (4,)
        ),
        "classes": Need("whole numbers (n)", lambda form: form.is_whole and len(form.shape) == 1),
    }

    batch_size: int = 32
    size: int | tuple[int, int] = 300
    crop: bool = True
    jitter: bool = True
    mirror: bool = True
    expand: float = 2.0
    crowd: bool = True
    mean: float | Sequence[float] = 0.0
    deviation: float | Sequence[float] = 255.0
    keep_aspect: bool = False
    dtype: str = "float32"

    def __post_init__(self) -> None:
        require_count("batch_size", self.batch_size)
        require_size(self.size)
        require_choice("dtype", self.dtype, DTYPES)
        require_shade(by_channel(self.mean), by_channel(self.deviation))
        if self.expand is True or not (self.expand and 1 <= self.expand < math.inf):
            raise SettingsError(f"expand must be a number, 1 or more, got {self.expand!r}.")

    def _feed(self, cache: CacheReader) -> Feed[DetectionBatch]:
        return _Detections(self, cache)


def draw_window(boxes: Any, random: np.random.Generator) -> Corners:
    while len(boxes):
        least = _LEAST_OVERLAPS[int(random.random() * len(_LEAST_OVERLAPS))]
        if least is None:
            break
        window = try_windows(boxes, least, random.random((TRIES, 4)))
        if window[2]:
            return window
    return _WHOLE


def _targets(
    boxes: Array, window: Corners, mirror: bool, place: Sequence[int]
) -> tuple[Array, Array]:
    """Where the boxes lie once the window fills the place, and which of them are kept."""
    corners = (boxes.reshape(-1, 2, 2) - window[:2]) / np.subtract(window[2:], window[:2])
    centres = corners.sum(axis=1) / 2
    kept = ((centres > 0) & (centres < 1)).all(axis=1) | (window == _WHOLE)
    corners = corners[kept].clip(0, 1)
    if mirror:
        corners[..., 0] = 1 - corners[:, ::-1, 0]
    corners = corners * np.subtract(place[2:], place[:2]) + place[:2]
    return np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]]), kept


class _Drawn(NamedTuple):
    targets: Array
    crowd: Array
    place: tuple[int, int, int, int]  # Left, top, width and height.
    size: tuple[int, ...]


class _Detections(ShuffledFeed[DetectionBatch]):
    def __init__(self, settings: DetectionBatches, cache: CacheReader) -> None:
        super().__init__(cache, settings.batch_size, settings.train)
        self._settings, self._size = settings, np.broadcast_to(settings.size, 2).tolist()
        self._canvas = Canvas(settings.dtype, settings.mean, settings.deviation)

    def build(self, rows: Rows, random: np.random.Generator) -> DetectionBatch:
        cache, images = self._cache, self._canvas.empty(len(rows), 3, *self._size)
        drawn = for_each_row(cache, rows, partial(self._draw, random), images)
        most = max(1, *(len(each.targets) for each in drawn))
        targets = np.full((len(rows), most, 5), -1, np.float32)
        crowd = np.zeros((len(rows), most), bool)
        for number, each in enumerate(drawn):
            targets[number, : len(each.targets)] = each.targets
            crowd[number, : len(each.crowd)] = each.crowd
        ids = cache.take("image_id", rows) if "image_id" in cache.forms else rows.copy()
        sizes = np.array([each.size for each in drawn], np.int32)
        if cache.forms.get("size") == Form("int32", (2,)):
            sizes = cache.take("size", rows)
        return DetectionBatch(
            indices=rows,
            images=images,
            targets=targets,
            image_ids=decoded_text(ids) if ids.dtype.kind == "S" else ids,
            sizes=sizes,
            _details=None if self._settings.train else cache.manifest["details"],
            crowd=crowd,
            places=np.array([each.place for each in drawn], np.int32),
        )

    def _place(
        self, random: np.random.Generator, shape: Sequence[float]
    ) -> tuple[int, int, int, int]:
        """Where a window of this shape lands. Whole pixels keep its edges sharp."""
        settings = self._settings
        growth, across, down = random.random(3).tolist()
        expands, sides = settings.train and settings.expand > 1, self._size
        factor = 1 + growth * (settings.expand - 1) if expands else 1
        if settings.keep_aspect:
            scale = min(side / own for side, own in zip(sides, shape, strict=True))
            sides = [own * scale for own in shape]
        height, width = (max(1, round(side / factor)) for side in sides)
        left = int(across * (self._size[1] - width + 1)) if expands else 0
        top = int(down * (self._size[0] - height + 1)) if expands else 0
        return left, top, left + width, top + height

    def _boxes(self, row: int) -> tuple[Array, Array, Array]:
        boxes = self._cache.view("boxes", row)
        classes = self._cache.view("classes", row)
        has_crowds = "crowd" in self._cache.forms
        crowd = self._cache.view("crowd", row) > 0 if has_crowds else np.zeros(len(boxes), bool)
        if not len(boxes) == len(classes) == crowd.size:
            raise DataError(f"it has {len(boxes)} boxes and {len(classes)} classes")
        if len(boxes) and not (
            np.abs(boxes - 0.5).max() <= 0.5 + _ROUNDING and (boxes[:, 2:] >= boxes[:, :2]).all()
        ):
            raise DataError("boxes must be left, top, right and bottom, in fractions of the image")
        if not self._settings.crowd:
            boxes = boxes[~crowd]
            classes = classes[~crowd]
            crowd = crowd[~crowd]
        return boxes.astype(np.float64).clip(0, 1), classes, crowd

    def _draw(self, random: np.random.Generator, row: int, target: Array) -> _Drawn:
        settings, train = self._settings, self._settings.train
        boxes, classes, crowd = self._boxes(row)
        window = draw_window(boxes, random) if train and settings.crop else _WHOLE
        colours, light = draw_tones(random, train and settings.jitter)
        mirror = bool(train and settings.mirror and random.random() < 0.5)
        image = self._cache.view("image", row)
        shape = (window[3] - window[1]) * image.shape[0], (window[2] - window[0]) * image.shape[1]
        left, top, right, bottom = place = self._place(random, shape)
        with self._canvas.drawing(target) as out:
            if place != (0, 0, *self._size[::-1]):
                out[...] = 0  # The mean, once it is normalised.
            pixels = pixel_rows(image)
            warp(pixels, window, place, LINEAR, mirror, colours, light, self._canvas.shade, out)
        moved, kept = _targets(boxes, window, mirror, place)
        targets = np.hstack([moved, classes[kept, None]])
        return _Drawn(
            targets, crowd[kept], (left, top, right - left, bottom - top), image.shape[:2]
        )
