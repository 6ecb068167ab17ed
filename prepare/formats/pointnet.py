"""The caches of PointNet++ and Point-BERT (a pickle), and of PointNet and DGCNN (HDF5 shards).

The pickle is a list of two lists: float32 (points, 6) clouds, and int32 (1,) labels.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from prepare.formats import list_pickle

if TYPE_CHECKING:
    from mmap import mmap

    from prepare.formats.kpconv import Clouds

SHARD_CLOUDS = 2048
MAX_SHARD_CLASSES = 256  # Their labels are uint8.
SHAPE_NAMES = "shape_names.txt"
_SHARD_FOLDER = (
    "data/modelnet40_ply_hdf5_2048"  # PointNet opens the listed paths from its checkout.
)


def pickle_name(split: str, points: int, sampling: str, classes: int) -> str:
    return f"modelnet{classes}_{split}_{points}pts{'_fps' if sampling == 'fps' else ''}.dat"


def shard_name(split: str, number: int | str) -> str:
    return f"ply_data_{split}{number}.h5"


def shard_list(split: str, shards: int) -> tuple[str, list[str]]:
    """The name of the list of a split's shards, and its lines."""
    return f"{split}_files.txt", [f"{_SHARD_FOLDER}/{shard_name(split, n)}" for n in range(shards)]


def encode(batches: Iterable[Clouds]) -> Iterator[bytes | memoryview]:
    import numpy as np

    yield list_pickle.START
    for points, normals, labels in batches:
        clouds = map(np.hstack, zip(points, normals, strict=True))
        yield from list_pickle.extend(clouds, labels.astype(np.int32)[:, None])
    yield list_pickle.END_AS_LIST


def decode(data: mmap) -> Clouds:
    """As `kpconv.decode`."""
    import numpy as np

    from prepare.formats.array_pickle import as_array, load

    match load(data):
        case ([*clouds], [*labels]) if clouds and len(clouds) == len(labels):
            arrays = list(map(as_array, clouds))
            if all(array.shape[1:] == (6,) for array in arrays):
                flat = np.concatenate([as_array(label).reshape(1) for label in labels])
                return [a[:, :3] for a in arrays], [a[:, 3:] for a in arrays], flat
    raise ValueError("expected a list of clouds of shape (n, 6), and a list of their labels")
