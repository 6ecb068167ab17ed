"""KPConv-PyTorch's record of a ModelNet40 split: a pickled `(points, normals, labels)`.

Points and normals are lists of float32 (n, 3) arrays, and labels is one int64 array.
"""

from __future__ import annotations

import pickle
import re
import struct
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from prepare.formats.modelnet import CLASS_NAMES

if TYPE_CHECKING:
    from mmap import mmap

    from numpy.typing import NDArray

    Clouds = tuple[list[NDArray[Any]], list[NDArray[Any]], NDArray[Any]]

REFUSED_UP_TO_DL = 0.01  # KPConv raises on 0 < dl <= 0.01.

_FILE_NAME = re.compile(r"(modelnet10_)?(training|test)_(\d+\.\d{3})_record\.pkl")
_POINTS, _NORMALS, _NDARRAY, _BYTEARRAY = b"\0", b"\1", b"\2", b"\3"  # Slots of the memo.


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


def _array(array: NDArray[Any]) -> Iterator[bytes | memoryview]:
    """Opcodes for `numpy.ndarray(shape, dtype, bytearray(data))`.

    NumPy 2's own pickles name `numpy._core`, which 1.26.0 and older lack. This call loads on all
    of them, and gives a writable array.
    """
    shape = b"".join(pickle.BININT + struct.pack("<i", side) for side in array.shape)
    dtype = array.dtype.str.encode()
    yield b"".join((
        pickle.BINGET, _NDARRAY,
        pickle.MARK, shape, pickle.TUPLE,
        pickle.SHORT_BINUNICODE, bytes([len(dtype)]), dtype,
        pickle.BINGET, _BYTEARRAY,
        pickle.BINBYTES, struct.pack("<I", array.nbytes),
    ))  # fmt: skip
    yield array.data
    yield pickle.TUPLE1 + pickle.REDUCE + pickle.TUPLE3 + pickle.REDUCE


def encode(batches: Iterable[Clouds]) -> Iterator[bytes | memoryview]:
    """The pickle of all batches joined, piece by piece, holding one batch at a time.

    `pickle.dump` needs every cloud's points before the first normals. Here both lists stay in the
    memo and grow in turns, so the file is written while later clouds are still being converted.
    """
    import numpy as np

    yield b"".join((
        pickle.PROTO, b"\4",
        pickle.GLOBAL, b"numpy\nndarray\n", pickle.BINPUT, _NDARRAY, pickle.POP,
        pickle.GLOBAL, b"builtins\nbytearray\n", pickle.BINPUT, _BYTEARRAY, pickle.POP,
        pickle.EMPTY_LIST, pickle.BINPUT, _POINTS,
        pickle.EMPTY_LIST, pickle.BINPUT, _NORMALS,
    ))  # fmt: skip
    all_labels = [np.empty(0, np.int64)]
    for points, normals, labels in batches:
        for slot, arrays in ((_POINTS, points), (_NORMALS, normals)):
            for array in arrays:
                yield pickle.BINGET + slot
                yield from _array(array)
                yield pickle.APPEND + pickle.POP
        all_labels.append(labels.copy())
    yield from _array(np.concatenate(all_labels))
    yield pickle.TUPLE3 + pickle.STOP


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
