"""COCO's annotation file: a JSON object of `images`, `categories` and `annotations`.

Most of a real file is polygons, which the typed decoders pass over without building them.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from prepare.errors import DataError
from prepare.formats.source import Member

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_BYTES = 2**33  # train2017's file is 0.45 GB, and Objects365's about 5.

Loose = int | float | str | None  # Exporters write a number in any of these ways.
Key = int | str | None
T = TypeVar("T")

_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,30})(\.0*)?\s*")
_CROWD = {None: 0, 0: 0, "0": 0, "false": 0, "False": 0, 1: 1, "1": 1, "true": 1, "True": 1}


_ABSENT = Raw()
_DIGIT = re.compile(rb"\d")
_NOT_ZERO = re.compile(rb"[1-9]")
_ROTATION = re.compile(rb'"rotation"\s*:\s*"?([^\s",}]*)', re.IGNORECASE)

# What an annotation may hold that a cache does not.
MASKS, KEYPOINTS, ANGLES = "masks", "keypoints", "angles"


class Image(msgspec.Struct, gc=False):
    id: int | float | str
    file_name: str = ""
    height: Loose = None
    width: Loose = None
    coco_url: Loose = None  # All that LVIS gives.

    @property
    def url_path(self) -> str:
        """The folder and the name at the end of its address."""
        return "/".join(str(self.coco_url or "").split("/")[-2:])


class Category(msgspec.Struct):
    id: int | float | str
    name: Loose = None
    supercategory: Any = None


class Catalog(msgspec.Struct):
    images: list[Image]
    categories: list[Category] | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Loose = None
    category_id: Loose = None
    bbox: tuple[float | str | None, ...] | None = None
    iscrowd: Loose | bool = None
    id: Any = None
    # These are only looked into where they say more than a box.
    attributes: Raw = _ABSENT
    segmentation: Raw = _ABSENT
    keypoints: Raw = _ABSENT
    rotation: Raw = _ABSENT
    angle: Raw = _ABSENT


class _Annotations(msgspec.Struct):
    annotations: list[_Annotation] | None = None


class Annotations(NamedTuple):
    """Grouped by image, and otherwise in the file's order."""

    offsets: NDArray[Any]  # int64 (images + 1)
    boxes: NDArray[Any]  # float64 (n, 4): x, y, width and height, in pixels.
    classes: NDArray[Any]  # int32 (n)
    crowd: NDArray[Any]  # bool (n)
    faults: dict[int, str]  # By image: what is wrong with its first bad annotation.
    orphans: int  # Of images that the file does not list.
    rotated: int  # Boxes that were turned, and are now the upright ones around those.
    unconverted: list[str]  # Some of MASKS, KEYPOINTS and ANGLES.

    def of(self, images: slice) -> Annotations:
        """What is known of the whole file goes with the first images."""
        offsets = self.offsets[images.start : images.stop + 1]
        rows, own = slice(offsets[0], offsets[-1]), range(images.start, images.stop)
        faults = {row - own.start: self.faults[row] for row in own if row in self.faults}
        columns = self.boxes[rows], self.classes[rows], self.crowd[rows]
        whole = (0, 0, []) if own.start else (self.orphans, self.rotated, self.unconverted)
        return Annotations(offsets - offsets[0], *columns, faults, *whole)


def key(value: Loose) -> Key:
    """What ids are matched by: 1, 1.0 and "1" are the same."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    if isinstance(value, str) and (number := _WHOLE_NUMBER.fullmatch(value)):
        return int(number[1])
    return value


def _with_raw_fields(record: dict[str, Any]) -> dict[str, Any]:
    for name in ("attributes", "segmentation", "keypoints", "rotation", "angle"):
        if name in record:
            record[name] = Raw(msgspec.json.encode(record[name]))
    return record


def _decode(file: Member, kind: type[T]) -> T:
    data = file.map(MAX_BYTES)
    try:
        try:
            return msgspec.json.decode(memoryview(data), type=kind)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, ValueError):  # Python also takes NaN, a BOM and UTF-16.
            return msgspec.convert(json.loads(data[:], object_hook=_with_raw_fields), kind)
    except msgspec.ValidationError as error:
        raise DataError(f"{file.name}: not COCO's annotations. {error}.") from None
    except json.JSONDecodeError as error:
        raise DataError(
            f"{file.name}, line {error.lineno}, column {error.colno}: not JSON, or cut short "
            f"({error.msg}). Export or download it again."
        ) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file.name}: not JSON in UTF-8 or UTF-16 ({error}).") from None


def _require_distinct(file: Member, what: str, records: Sequence[Image | Category]) -> None:
    first: dict[Key, int] = {}
    for index, record in enumerate(records):
        if (other := first.setdefault(key(record.id), index)) != index:
            raise DataError(
                f"{file.name}: {what}[{other}] and {what}[{index}] both have the id "
                f"{record.id!r}, so an annotation could mean either. Give each its own."
            )


def read_catalog(file: Member) -> tuple[list[Image], list[Category]]:
    """The images by id, numbers before text, and the categories in the file's order."""
    catalog = _decode(file, Catalog)
    _require_distinct(file, "images", catalog.images)
    _require_distinct(file, "categories", catalog.categories or ())
    for index, image in enumerate(catalog.images):
        image.file_name = image.file_name or image.url_path
        if not image.file_name:
            raise DataError(f"{file.name}, images[{index}]: expected a file_name or a coco_url.")
    catalog.images.sort(key=lambda image: (isinstance(found := key(image.id), str), found))
    return catalog.images, catalog.categories or []


def _look_up(values: Sequence[Any], table: Mapping[Any, int]) -> NDArray[Any]:
    """-1 where a value is not in the table."""
    import numpy as np

    found = np.array([table.get(value, -1) for value in values], np.int64)
    for index in np.flatnonzero(found < 0).tolist():
        found[index] = table.get(key(values[index]), -1)
    return found


def _boxes(annotations: Sequence[_Annotation]) -> NDArray[Any]:
    """NaN where a box is not four numbers."""
    import numpy as np

    blank = (np.nan,) * 4
    rows = [a.bbox if a.bbox and len(a.bbox) == 4 else blank for a in annotations]
    with suppress(ValueError, TypeError):
        return np.fromiter(chain.from_iterable(rows), np.float64, 4 * len(rows)).reshape(-1, 4)
    boxes = np.full((len(rows), 4), np.nan)
    for box, row in zip(boxes, rows, strict=True):
        with suppress(ValueError):
            box[:] = np.array(row, np.float64)
    return boxes


def _enclose_rotated(annotations: Sequence[_Annotation], boxes: NDArray[Any]) -> int:
    """CVAT turns a box about its centre, by degrees. Returns how many boxes that changed."""
    count = 0
    for index, annotation in enumerate(annotations):
        if annotation.attributes is _ABSENT:
            continue
        found = _ROTATION.search(memoryview(annotation.attributes))
        if found and _NOT_ZERO.search(found[1]):
            x, y, width, height = boxes[index].tolist()
            try:
                angle = math.radians(float(found[1]))
                cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
            except ValueError:  # An attribute of the user's own.
                continue
            if width > 0 and height > 0:
                wide, tall = width * cos + height * sin, width * sin + height * cos
                boxes[index] = x + (width - wide) / 2, y + (height - tall) / 2, wide, tall
                count += 1
    return count


def _unconverted(annotations: Sequence[_Annotation]) -> list[str]:
    def any_of(field: str, pattern: re.Pattern[bytes]) -> bool:
        values = filter(None, map(attrgetter(field), annotations))
        return any(pattern.search(memoryview(value)) for value in values)

    found = {
        MASKS: any_of("segmentation", _DIGIT),
        KEYPOINTS: any_of("keypoints", _NOT_ZERO),
        ANGLES: any_of("rotation", _NOT_ZERO) or any_of("angle", _NOT_ZERO),
    }
    return [kind for kind, is_there in found.items() if is_there]


def _fault(annotation: _Annotation, has_box: bool, has_class: bool) -> str:
    def shown(value: object) -> str:
        return "nothing" if value is None else json.dumps(value)[:80]

    if not has_box:
        return f"expected a bbox of 4 finite numbers, found {shown(annotation.bbox)}"
    if not has_class:
        return f"expected a category_id from categories, found {shown(annotation.category_id)}"
    return f"expected an iscrowd of 0 or 1, found {shown(annotation.iscrowd)}"


def read_annotations(
    file: Member, images: Sequence[Image], classes: Mapping[Key, int]
) -> Annotations:
    import numpy as np

    records = _decode(file, _Annotations).annotations or []
    rows = _look_up([a.image_id for a in records], {key(i.id): n for n, i in enumerate(images)})
    labels = _look_up([a.category_id for a in records], classes)
    crowd, boxes = _look_up([a.iscrowd for a in records], _CROWD), _boxes(records)
    rotated = _enclose_rotated(records, boxes)
    has_box, faults = np.isfinite(boxes).all(axis=1), dict[int, str]()
    is_good = has_box & (labels >= 0) & (crowd >= 0)
    for index in np.flatnonzero(~is_good & (rows >= 0)).tolist():
        if (row := int(rows[index])) not in faults:
            record = records[index]
            known_as = "" if record.id is None else f"id {str(record.id)[:40]}, "
            faults[row] = (
                f"{file.name}, annotations[{index}] ({known_as}of {images[row].file_name}): "
                f"{_fault(record, has_box[index], labels[index] >= 0)}"
            )
    kept = np.flatnonzero(is_good & (rows >= 0))
    kept = kept[np.argsort(rows[kept], kind="stable")]
    offsets = np.searchsorted(rows[kept], np.arange(len(images) + 1))
    columns = boxes[kept], labels[kept].astype(np.int32), crowd[kept] > 0
    return Annotations(
        offsets, *columns, faults, int((rows < 0).sum()), rotated, _unconverted(records)
    )
