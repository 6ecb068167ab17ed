"""KPConv-PyTorch's record of a ModelNet40 split: a pickled `(points, normals, labels)`.

Points and normals are lists of float32 (n, 3) arrays, and labels is one int64 array.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from prepare.formats import list_pickle
from prepare.formats.points.modelnet import CLASS_NAMES

if TYPE_CHECKING:
    from mmap import mmap

    from numpy.typing import NDArray

    Clouds = tuple[list[NDArray[Any]], list[NDArray[Any]], NDArray[Any]]

USUAL_DL = 0.02
REFUSED_UP_TO_DL = 0.01  # KPConv raises on 0 < dl <= 0.01.

_FILE_NAME = re.compile(r"(modelnet10_)?(training|test)_(\d+\.\d{3})_record\.pkl")


def file_name(split: str, dl: float, classes: int) -> str:
    """KPConv would take ModelNet10's files for ModelNet40's, so those get a prefix."""
    prefix = "modelnet10_" if classes == 10 else ""
    return f"{prefix}{'training' if split == 'train' else split}_{dl:.3f}_record.pkl"


def describe(name: str) -> dict[str, Any]:
    """What can be known of a record that KPConv wrote itself, from the file's name."""
    if not (match := _FILE_NAME.fullmatch(name)):
        return {"recipe": "modelnet40", "split": "unknown", "settings": {}, "class_names": []}
    classes = 10 if match[1] else 40
    return {
        "recipe": "modelnet40",
        "split": match[2].removesuffix("ing"),
        "settings": {"dl": float(match[3]), "classes": classes},
        "class_names": list(CLASS_NAMES[classes]),
    }


def encode(batches: Iterable[Clouds]) -> Iterator[bytes | memoryview]:
    """The pickle of all batches joined, piece by piece."""
    import numpy as np

    yield list_pickle.START
    all_labels = [np.empty(0, np.int64)]
    for points, normals, labels in batches:
        yield from list_pickle.extend(points, normals)
        all_labels.append(labels.copy())
    yield from list_pickle.array(np.concatenate(all_labels))
    yield list_pickle.END_AS_TRIPLE


def decode(data: mmap) -> Clouds:
    """Read a record from any writer without running code from it, or raise ValueError."""
    from prepare.formats.array_pickle import as_array, load

    match load(data):
        case (list(pickled_points), list(pickled_normals), pickled_labels):
            points = [as_array(cloud) for cloud in pickled_points]
            normals = [as_array(cloud) for cloud in pickled_normals]
            labels = as_array(pickled_labels)
        case _:
            raise ValueError("expected a tuple of points, normals and labels")
    if not points or labels.shape != (len(points),) or labels.dtype.kind not in "iu":
        raise ValueError("expected one or more clouds, each with an integer label")
    shapes = [cloud.shape for cloud in points]
    if shapes != [cloud.shape for cloud in normals] or any(s[1:] != (3,) for s in shapes):
        raise ValueError("expected points and normals of equal shapes (n, 3)")
    return points, normals, labels
