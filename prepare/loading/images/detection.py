"""Images with boxes, augmented as SSD does, and the way from predictions back to COCO."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prepare.cache.samples import Cache
from prepare.checks import require_count
from prepare.errors import SettingsError
from prepare.formats.images.coco import key
from prepare.kernels.images.boxes import TRIES, try_windows
from prepare.kernels.images.warp import LINEAR, warp
from prepare.loading.batch import Batch, as_numpy
from prepare.loading.images.pixels import require_shade, require_size
from prepare.loading.kind import Feed, Kind, Rows, ShuffledFeed
from prepare.loading.recycler import Recycler

Corners = tuple[float, float, float, float]

_WHOLE = 0.0, 0.0, 1.0, 1.0
_LEAST_OVERLAPS = None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9  # None leaves the image whole.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
# The ranges of the hue in degrees, the saturation, the brightness and the contrast.
_COLOUR_RANGES = (-9, 0.75, 1 - 1 / 16, 0.75), (9, 1.25, 1 + 1 / 16, 1.25)
_UNCHANGED = np.eye(3, dtype=np.float32), (np.float32(1), np.float32(1))


@dataclass(eq=False)
class DetectionBatch(Batch):
    """A batch of `DetectionBatches`."""

    images: Any  # float32 (b, 3, height, width) in RGB.
    targets: Any  # float32 (b, most boxes or 1, 5): x, y, width, height and class, padded with -1.
    image_ids: Any  # int64 (b); or text, which never becomes a tensor.
    sizes: Any  # int32 (b, 2): the height and width that the annotations go by.
    _details: dict[str, Any] | None = field(default=None, repr=False)  # None once augmented.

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
        categories, results = self._details["category_ids"], []
        if not len(boxes) == len(classes) == len(scores) == len(self):
            raise SettingsError(
                f"boxes, classes and scores must each have {len(self)} images' values."
            )
        ids, frame = as_numpy(self.image_ids).tolist(), np.array(self.images.shape[2:])
        for id, size, *own in zip(ids, as_numpy(self.sizes), boxes, classes, scores, strict=True):
            own_boxes, labels, own_scores = _checked_predictions(own, len(categories))
            scaled = (own_boxes * (size / frame)[[1, 0, 1, 0]]).tolist()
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
    """Images of a coco cache with their boxes: augmented for training, or only resized.

    Args:
        batch_size: Training drops an incomplete batch.
        size: The output's side, or its height and width. Images are stretched to it.
        crop: Keep a random window, with the boxes whose centres are in it.
        jitter: Change the hue, the saturation, the brightness and the contrast.
        mirror: Mirror half of the images.
        expand: Put the image on a canvas of up to so many times its sides. 1 turns that off.
        crowd: Keep the boxes of crowds.
        mean: Subtracted, from 0 to 255: one number, or red's, green's and blue's.
        deviation: Then divided by, likewise.
    """

    _recipe = "coco"

    batch_size: int = 32
    size: int | tuple[int, int] = 300
    crop: bool = True
    jitter: bool = True
    mirror: bool = True
    expand: float = 2.0
    crowd: bool = True
    mean: float | Sequence[float] = 0.0
    deviation: float | Sequence[float] = 255.0

    def __post_init__(self) -> None:
        require_count("batch_size", self.batch_size)
        require_size(self.size)
        require_shade(
            *(
                np.repeat(v, 3).tolist() if np.ndim(v) == 0 else v
                for v in (self.mean, self.deviation)
            )
        )
        if self.expand is True or not (self.expand and 1 <= self.expand < math.inf):
            raise SettingsError(f"expand must be a number, 1 or more, got {self.expand!r}.")

    @classmethod
    def _fitted_to(cls, cache: Cache) -> dict[str, Any]:
        return {"batch_size": min(len(cache), cls.batch_size)}

    def _feed(self, cache: Cache) -> Feed[DetectionBatch]:
        return _Detections(self, cache)


def draw_window(boxes: Any, random: np.random.Generator) -> Corners:
    while (
        len(boxes)
        and (least := _LEAST_OVERLAPS[int(random.random() * len(_LEAST_OVERLAPS))]) is not None
    ):
        window = try_windows(boxes, least, random.random((TRIES, 4)))
        if window[2]:
            return window
    return _WHOLE


def colour_matrix(degrees: float, saturation: float) -> Any:
    """Turns and scales the two axes of colour, and leaves the one of light."""
    cos, sin = (saturation * f(math.radians(degrees)) for f in (math.cos, math.sin))
    return (_FROM_YIQ @ [[1, 0, 0], [0, cos, sin], [0, -sin, cos]] @ _TO_YIQ).astype(np.float32)


def _targets(boxes: Any, classes: Any, window: Corners, mirror: bool, place: Sequence[int]) -> Any:
    """Where the boxes lie once the window fills the place."""
    corners = (boxes.reshape(-1, 2, 2) - window[:2]) / np.subtract(window[2:], window[:2])
    centres = corners.sum(axis=1) / 2
    kept = ((centres > 0) & (centres < 1)).all(axis=1) | (window == _WHOLE)
    corners = corners[kept].clip(0, 1)
    if mirror:
        corners[..., 0] = 1 - corners[:, ::-1, 0]
    corners = corners * np.subtract(place[2:], place[:2]) + place[:2]
    return np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0], classes[kept, None]])


class _Detections(ShuffledFeed[DetectionBatch]):
    def __init__(self, settings: DetectionBatches, cache: Cache) -> None:
        super().__init__(cache, settings.batch_size, settings.train)
        self._settings, self._memory = settings, Recycler(np.float32)
        self._size = np.broadcast_to(settings.size, 2).tolist()
        shade = settings.mean, 1 / np.asarray(settings.deviation)
        self._shade = np.array([np.broadcast_to(values, 3) for values in shade], np.float32)

    def build(self, rows: Rows, random: np.random.Generator) -> DetectionBatch:
        images, arrays = self._memory.empty((len(rows), 3, *self._size)), self._cache._table.arrays
        found = [
            self._image(row, random, out) for row, out in zip(rows.tolist(), images, strict=True)
        ]
        targets = np.full((len(rows), max(1, *map(len, found)), 5), -1, np.float32)
        for padded, own in zip(targets, found, strict=True):
            padded[: len(own)] = own
        ids = arrays["image_id"][rows]
        ids = np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids
        details = None if self._settings.train else self._cache.manifest["details"]
        return DetectionBatch(rows, images, targets, ids, arrays["size"][rows], details)

    def _place(self, random: np.random.Generator) -> tuple[int, int, int, int]:
        """Where the image lands once its canvas is resized. Whole pixels keep its edges sharp."""
        growth, across, down = random.random(3).tolist()
        factor = 1 + growth * (self._settings.expand - 1) if self._settings.train else 1
        height, width = (max(1, round(side / factor)) for side in self._size)
        left = int(across * (self._size[1] - width + 1))
        top = int(down * (self._size[0] - height + 1))
        return left, top, left + width, top + height

    def _image(self, row: int, random: np.random.Generator, out: Any) -> Any:
        settings, train = self._settings, self._settings.train
        boxes, classes, crowd = (self._cache._view(n, row) for n in ("boxes", "classes", "crowd"))
        if not settings.crowd:
            boxes, classes = boxes[~crowd], classes[~crowd]
        boxes, (colours, light) = boxes.astype(np.float64), _UNCHANGED
        window = draw_window(boxes, random) if train and settings.crop else _WHOLE
        if train and settings.jitter:
            hue, saturation, brightness, contrast = random.uniform(*_COLOUR_RANGES).tolist()
            colours = colour_matrix(hue, saturation)
            light = np.float32(brightness), np.float32(contrast)
        mirror = bool(train and settings.mirror and random.random() < 0.5)
        place = self._place(random)
        if place != (0, 0, *self._size[::-1]):
            out[...] = 0  # The mean, once it is normalised.
        image = self._cache._view("image", row)
        pixels = image.reshape(len(image), -1)
        warp(pixels, window, place, LINEAR, mirror, colours, light, self._shade, out)
        return _targets(boxes, classes, window, mirror, place)
