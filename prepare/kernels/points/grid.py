"""Grid subsampling, bit for bit as KPConv does it.

All arithmetic is float32, in this order. Per axis, `origin = floor(min * (1 / dl)) * dl`, and a
point's cell is `floor((p - origin) / dl)`. A cell sums its points and features in input order.
Its point is `sum * float32(1.0 / count)` and its feature is `sum / float32(count)`.
"""

from typing import Any, overload

import numpy as np
from numba import uint32 as u32
from numba import uint64 as u64
from numpy.typing import ArrayLike, NDArray

from prepare.kernels.arrays import Floats
from prepare.kernels.jit import flat_view, kernel, step
from prepare.kernels.points.bounds import bounds
from prepare.kernels.points.precision import as_float32
from prepare.messages import log

Labels = NDArray[np.integer[Any]]

MAX_POINTS = 2**31 - 1  # Cells are numbered and counted in 32 bits.
_MAX_SIDE_CELLS = 2.0**31  # A cell's index on one axis is an int32,
_MAX_GRID_CELLS = 2.0**62  # and the three are packed into one int64.
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Times 2**64. It spreads neighbouring keys over the table.
_FLOAT32 = np.finfo(np.float32)
_DL_RANGE = float(_FLOAT32.tiny), float(_FLOAT32.max)


@step
def _axis(low: Any, high: Any, dl: np.float32) -> tuple[Any, int]:
    """The grid's origin on one axis, and its width in cells."""
    origin = np.floor(low * (np.float32(1) / dl)) * dl
    # Rounding can put the origin just above the lowest point, whose cell is then -1.
    first, last = np.floor((low - origin) / dl), np.floor((high - origin) / dl)
    if not (abs(first) < _MAX_SIDE_CELLS and abs(last) < _MAX_SIDE_CELLS):
        raise ValueError("dl is too small for these points: over 2**31 cells along one axis")
    return origin, int(last) - int(first) + 1


@kernel
def cell_keys(coordinates: Floats, dl: np.float32) -> NDArray[np.int64]:
    """One integer a point, equal for the points of a cell. coordinates: flat (3 * n)."""
    box = bounds(coordinates)
    x0, width = _axis(box[0], box[3], dl)
    y0, depth = _axis(box[1], box[4], dl)
    z0, height = _axis(box[2], box[5], dl)
    if float(width) * depth * height > _MAX_GRID_CELLS:
        raise ValueError("dl is too small for these points: over 2**62 cells in their bounding box")
    keys = np.empty(len(coordinates) // 3, np.int64)
    for i in range(len(keys)):
        x = np.int32(np.floor((coordinates[3 * i] - x0) / dl))
        y = np.int32(np.floor((coordinates[3 * i + 1] - y0) / dl))
        z = np.int32(np.floor((coordinates[3 * i + 2] - z0) / dl))
        keys[i] = x + width * y + (width * depth) * z
    return keys


@kernel
def number_cells(keys: NDArray[np.int64]) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
    """Number the cells by first appearance. Returns each point's cell and each cell's count.

    An open-addressed table, at most a third full, maps a key to its cell's number from 1.
    `known[0]` is set to the key being sought, so an empty slot ends the probe as a match does, and
    the unpredictable choice between a new and a known cell needs no branch.
    """
    bits = 2
    while 1 << bits < 3 * len(keys):
        bits += 1
    table = np.zeros(1 << bits, np.uint32)
    known = np.empty(len(keys) + 1, np.int64)
    cells = np.empty(len(keys), np.uint32)
    fresh = u32(1)
    for i in range(len(keys)):
        key = known[0] = keys[i]
        slot = (u64(key) * u64(_GOLDEN_RATIO)) >> u64(64 - bits)
        while known[table[slot]] != key:
            slot = (slot + u64(1)) & u64(len(table) - 1)
        added = u32(1) if table[slot] == 0 else u32(0)  # A branch here could not be predicted.
        number = table[slot] = u32(table[slot] | (fresh & u32(-added)))
        known[fresh] = key
        fresh = u32(fresh + added)
        cells[i] = number - 1
    counts = np.zeros(fresh - 1, np.int32)
    for cell in cells:
        counts[cell] += 1
    return cells, counts


@step
def _average(values: Any, width: int, cells: Any, counts: Any, by_reciprocal: bool) -> Any:
    means = np.zeros(len(counts) * width, np.float32)
    for i in range(len(cells)):
        start = u64(cells[i]) * u64(width)
        for j in range(width):
            means[start + u64(j)] += values[u64(i * width + j)]
    if by_reciprocal:
        for cell in range(len(counts)):
            reciprocal = np.float32(1.0 / counts[cell])
            for j in range(width):
                means[cell * width + j] *= reciprocal
    else:
        for cell in range(len(counts)):
            count = np.float32(counts[cell])
            for j in range(width):
                means[cell * width + j] /= count
    return means


@kernel
def cell_means(values: Floats, width: int, cells: Any, counts: Any, by_reciprocal: bool) -> Any:
    """Each cell's mean of `values`, flat (n * width), as flat (cells * width)."""
    if width == 3:  # A constant width unrolls the inner loops.
        return _average(values, 3, cells, counts, by_reciprocal)
    return _average(values, width, cells, counts, by_reciprocal)


@kernel
def _majorities(ranks: NDArray[np.intp], kinds: int, cells: Any, counts: Any) -> NDArray[np.intp]:
    """Each cell's most frequent rank, the smallest on a tie. ranks: (n), each below `kinds`."""
    starts = np.cumsum(counts)
    grouped = np.empty(len(ranks), np.int32)
    for i in range(len(ranks)):
        starts[cells[i]] -= 1
        grouped[starts[cells[i]]] = ranks[i]
    votes = np.zeros(kinds, np.int32)
    winners = np.empty(len(counts), np.intp)
    for cell in range(len(counts)):
        members = grouped[starts[cell] : starts[cell] + counts[cell]]
        best = members[0]
        for rank in members:
            votes[rank] += 1
            if votes[rank] > votes[best] or (votes[rank] == votes[best] and rank < best):
                best = rank
        for rank in members:
            votes[rank] = 0
        winners[cell] = best
    return winners


def _mean_rows(values: Floats, cells: Any, counts: Any, *, by_reciprocal: bool) -> Floats:
    means: Floats = cell_means(flat_view(values), values[0].size, cells, counts, by_reciprocal)
    return means.reshape(len(counts), *values.shape[1:])


def _majority_rows(labels: Labels, cells: Any, counts: Any) -> Labels:
    winners = np.empty((len(counts), labels[0].size), labels.dtype)
    for index, column in enumerate(labels.reshape(len(labels), -1).T):
        kinds = np.unique(column)
        ranks = np.searchsorted(kinds, column)
        winners[:, index] = kinds[_majorities(ranks, len(kinds), cells, counts)]
    return winners.reshape(len(counts), *labels.shape[1:])


def _per_point(name: str, values: ArrayLike | None, dtype: Any, count: int) -> Any:
    if values is None:
        return None
    array = np.asarray(values, dtype)
    if array.ndim not in (1, 2) or len(array) != count:
        raise ValueError(f"{name} must have shape ({count},) or ({count}, k), got {array.shape}")
    return array


@overload
def grid_subsample(
    points: ArrayLike, features: None = None, labels: None = None, *, dl: float
) -> Floats: ...
@overload
def grid_subsample(
    points: ArrayLike, features: ArrayLike, labels: None = None, *, dl: float
) -> tuple[Floats, Floats]: ...
@overload
def grid_subsample(
    points: ArrayLike, features: None = None, *, labels: ArrayLike, dl: float
) -> tuple[Floats, Labels]: ...
@overload
def grid_subsample(
    points: ArrayLike, features: None, labels: ArrayLike, *, dl: float
) -> tuple[Floats, Labels]: ...
@overload
def grid_subsample(
    points: ArrayLike, features: ArrayLike, labels: ArrayLike, *, dl: float
) -> tuple[Floats, Floats, Labels]: ...
def grid_subsample(
    points: ArrayLike,
    features: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    dl: float,
) -> Any:
    """Keep one point for each occupied cell of a grid: the mean of the points in it.

    Args:
        points: (n, 3), converted to float32.
        features: (n,) or (n, k), converted to float32 and averaged per cell.
        labels: (n,) or (n, k) integers. A cell takes its most frequent, the smallest on a tie.
        dl: The side of a cell. 0 keeps every point.

    Returns:
        The points alone, or a tuple of the points and whichever of features and labels were
        given. They are new arrays, with the cells in order of first appearance.
    """
    if dl != 0 and not _DL_RANGE[0] <= dl <= _DL_RANGE[1]:
        raise ValueError(f"dl must be 0 or a positive float32, got {dl!r}")
    cloud = as_float32(points)
    if cloud.ndim != 2 or cloud.shape[1] != 3 or len(cloud) > MAX_POINTS:
        raise ValueError(f"points must have shape (n, 3) with n below 2**31, got {cloud.shape}")
    if labels is None and (given := np.asarray(features)).ndim == 1 and given.dtype.kind in "iub":
        log.warning(
            "grid_subsample averages its second argument. If these whole numbers are classes, pass "
            "them as labels=..., and otherwise as floats."
        )
    values = _per_point("features", features, np.float32, len(cloud))
    classes = _per_point("labels", labels, None, len(cloud))
    if classes is not None and classes.dtype.kind not in "iub":
        raise ValueError(f"labels must be integers, got {classes.dtype}")

    if dl == 0 or len(cloud) == 0:
        results = [array.copy() for array in (cloud, values, classes) if array is not None]
    else:
        cells, counts = number_cells(cell_keys(flat_view(cloud), np.float32(dl)))
        results = [_mean_rows(cloud, cells, counts, by_reciprocal=True)]
        if values is not None:
            results.append(_mean_rows(values, cells, counts, by_reciprocal=False))
        if classes is not None:
            results.append(_majority_rows(classes, cells, counts))
    return tuple(results) if len(results) > 1 else results[0]
