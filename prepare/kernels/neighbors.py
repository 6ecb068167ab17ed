"""Finds the points within a radius, nearest first.

Both sets are sorted by their cell in a grid as wide as the radius. A cell's candidates are then
nine runs of the supports, whose starts only ever move forward, so no table of cells is needed. They
are gathered once for all of the cell's queries. A neighbour's place in its row is the number of
those that are nearer, which vector comparisons count without a branch.

Squared distances are float32, `(dx * dx + dy * dy) + dz * dz`, as in KPConv.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64 as u64
from numpy.typing import ArrayLike, NDArray

from prepare.kernels import lanes
from prepare.kernels.jit import bare_step, kernel, step
from prepare.kernels.lanes import COPIED, LANES

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_RADIUS_RANGE = 1e-18, 1e18  # Its square must be an ordinary float32.
_MAX_POINTS = 2**31 - 1
_MAX_SIDE_CELLS = 2**20  # Three then fit one key. Beyond that, cells grow.
_CELL_SLACK = 1.0001  # Rounding must not put two neighbours two cells apart.
_DIGIT_BITS = 9  # Two passes sort the 18 bits of a ModelNet cloud's keys.
_MOST_RANKED = 8 * LANES  # Counting takes the square of a row's length, so longer ones are sorted.
_LAST_KEY = 2**63 - 1


@step
def _grid(queries: Any, supports: Any, radius: float) -> Any:
    """Its corner, its cells in a unit of length, and its sides. One empty cell surrounds it."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for points in (queries, supports):
        for i in range(len(points)):
            for axis in range(3):
                if not np.isfinite(points[i, axis]):
                    raise ValueError("points must be finite, found NaN or infinity")
                low[axis] = min(low[axis], points[i, axis])
                high[axis] = max(high[axis], points[i, axis])
    x, y, z = high[0] - low[0], high[1] - low[1], high[2] - low[2]
    density = 1 / max(radius * _CELL_SLACK, max(x, y, z) / _MAX_SIDE_CELLS)
    return low, density, (int(x * density) + 3, int(y * density) + 3, int(z * density) + 3)


@kernel
def _by_cell(points: Any, grid: Any) -> Any:
    """The points' order by cell, the cells' keys and their starts in it. Spare keys follow."""
    low, density, (width, depth, height) = grid
    count = len(points)
    keys, order = np.empty(count, np.int64), np.empty(count, np.uint32)
    for i in range(count):
        x, y = int((points[i, 0] - low[0]) * density), int((points[i, 1] - low[1]) * density)
        z = int((points[i, 2] - low[2]) * density)
        keys[i], order[i] = x + 1 + width * (y + 1 + depth * (z + 1)), i
    spare, shift, digit = np.empty(count, np.uint32), 0, (1 << _DIGIT_BITS) - 1
    while shift < 63 and width * depth * height >> shift:
        places = np.zeros(digit + 2, np.uint32)
        for key in keys:
            places[u64((key >> shift & digit) + 1)] += 1
        for value in range(digit):
            places[value + 1] += places[value]
        for point in order:
            bucket = u64(keys[point] >> shift & digit)
            spare[places[bucket]] = point
            places[bucket] += 1
        order, spare, shift = spare, order, shift + _DIGIT_BITS
    cells, starts = np.full(count + 4, _LAST_KEY), np.empty(count + 1, np.int64)
    found, last = 0, -1
    for i in range(count):
        key = keys[order[i]]
        cells[u64(found)], starts[u64(found)] = key, i
        found += key != last
        last = key
    cells[found], starts[found] = _LAST_KEY, count
    return order, cells, starts[: found + 1]


@step
def _as_planes(points: Any, order: Any, first: int) -> Any:
    """Four planes: x, y, z, and the bits of the index. Each has room for a vector to overshoot."""
    stride = len(points) + 2 * LANES
    planes = np.zeros(4 * stride, np.float32)
    indices = planes.view(np.int32)
    for i in range(len(order)):
        for axis in range(3):
            planes[u64(axis * stride + i)] = points[order[i], axis]
        indices[u64(3 * stride + i)] = first + order[i]
    return planes


@bare_step
def _gather(key: int, sides: Any, cursors: Any, sorted_supports: Any, candidates: Any) -> int:
    """Copy the supports of the 27 cells around `key`. Returns their number."""
    cells, starts, planes = sorted_supports
    stride, count = len(planes) // 4, 0
    for row in range(9):
        first = key - 1 + sides[0] * (row % 3 - 1 + sides[1] * (row // 3 - 1))
        cell = u64(cursors[row])
        while cells[cell] < first:
            cell += u64(1)
        cursors[row], stop = cell, cell
        for ahead in range(3):
            stop += u64(cells[cell + u64(ahead)] < first + 3)
        start, size = starts[cell], starts[stop] - starts[cell]
        done = 0
        while True:  # One round is nearly always enough, even for an empty run.
            for plane in range(0, 4 * stride, stride):
                lanes.copy(planes, plane + start + done, candidates, plane + count + done)
            done += COPIED
            if done >= size:
                break
        count += size
    for beyond in range(LANES):  # These lie past any copy, so a bounds check here covers those.
        candidates[u64(count + beyond)] = np.inf
    return count


@bare_step
def _filter(point: Any, bound: Any, candidates: Any, count: int, work: Any) -> int:
    """Put the squared distances below `bound` in `near`, and their indices in `who`."""
    distances, near, who, indices = work
    found = 0
    for at in range(0, count, LANES):
        lanes.square_distances(candidates, at, len(candidates) // 4, point, distances)
    for at in range(0, count, 2 * LANES):
        bits = lanes.below(distances, at, bound)
        if at + LANES < count:
            bits |= lanes.below(distances, at + LANES, bound) << u64(LANES)
        for _ in range(lanes.bit_count(bits)):
            chosen = u64(at) + lanes.lowest_bit(bits)
            near[u64(found)], who[u64(found)] = distances[chosen], indices[chosen]
            bits &= bits - u64(1)
            found += 1
    return found


@bare_step
def _rank(near: Any, who: Any, found: int, ranks: Any, rows: Any, query: Any) -> bool:
    """Put `who` in order in the query's row. It fails on equal distances, which share a place."""
    for at in range(0, found, COPIED):
        lanes.count_lower(near, found, at, ranks)
    total = 0
    for i in range(found):
        total += ranks[i]
        if ranks[i] < rows.shape[1]:
            rows[query, ranks[i]] = who[i]
    return 2 * total == found * (found - 1)


@kernel
def _sort(near: Any, who: Any, found: int, row: Any) -> None:
    """By distance, then index. The bits of a positive float sort as it does."""
    bits, keys = near.view(np.int32), np.empty(found, np.int64)
    for i in range(found):
        keys[i] = np.int64(bits[i]) << 32 | who[i]
    keys.sort()
    for i in range(min(found, len(row))):
        row[i] = keys[i] & 0xFFFFFFFF


@kernel
def _search(
    queries: Floats, supports: Floats, radius: float, first: int, padding: int, rows: Integers
) -> NDArray[np.int32]:
    """Fill one cloud's `rows`, counting its supports from `first`. Returns each query's count."""
    grid, bound = _grid(queries, supports, radius), np.float32(radius) * np.float32(radius)
    order, cells, starts = _by_cell(supports, grid)
    planes = _as_planes(supports, order, first)
    sorted_supports, stride = (cells, starts, planes), len(planes) // 4
    if queries.ctypes.data != supports.ctypes.data or len(queries) != len(supports):
        order, cells, starts = _by_cell(queries, grid)
    candidates, cursors = np.empty(len(planes), np.float32), np.zeros(9, np.int64)
    distances, near = np.empty(stride, np.float32), np.empty(stride, np.float32)
    who, ranks = np.empty(stride, np.int32), np.empty(stride, np.uint32)
    work = distances, near, who, candidates.view(np.int32)[3 * stride :]
    counts, width = np.empty(len(queries), np.int32), rows.shape[1]
    rows.reshape(-1)[:] = padding
    for cell in range(len(starts) - 1):
        count = _gather(cells[cell], grid[2], cursors, sorted_supports, candidates)
        for i in range(starts[cell], starts[cell + 1]):
            query = order[u64(i)]
            point = queries[query, 0], queries[query, 1], queries[query, 2]
            found = _filter(point, bound, candidates, count, work)
            counts[query] = found
            if width and (found > _MOST_RANKED or not _rank(near, who, found, ranks, rows, query)):
                _sort(near, who, found, rows[query])
    return counts


def search(
    queries: Floats,
    supports: Floats,
    query_lengths: NDArray[Any],
    support_lengths: NDArray[Any],
    radius: float,
    width: int,
    empty: Callable[[tuple[int, int]], Integers] = lambda shape: np.empty(shape, np.int64),
) -> tuple[Integers, NDArray[np.int32]]:
    """Each query's nearest `width` neighbours within its own cloud, and how many it has in all."""
    rows, counts = empty((len(queries), width)), np.zeros(len(queries), np.int32)
    query = support = 0
    for asked, held in zip(query_lengths.tolist(), support_lengths.tolist(), strict=True):
        own = slice(query, query + asked)
        if asked:
            cloud = supports[support : support + held]
            counts[own] = _search(queries[own], cloud, radius, support, len(supports), rows[own])
        query, support = query + asked, support + held
    return rows, counts


def _stack(name: str, points: ArrayLike, lengths: ArrayLike | None) -> tuple[Floats, Integers]:
    stack = np.require(
        points, np.float32, ["C", "A", "W"]
    )  # Kernels are compiled for each kind of array.
    if stack.ndim != 2 or stack.shape[1] != 3 or len(stack) > _MAX_POINTS:
        raise ValueError(f"{name} must have shape (n, 3) with n below 2**31, got {stack.shape}")
    sizes = np.asarray([len(stack)] if lengths is None else lengths)
    is_counts = sizes.ndim == 1 and sizes.dtype.kind in "iu" and (sizes >= 0).all()
    if not is_counts or sum(sizes.tolist()) != len(stack):
        raise ValueError(f"the lengths of {name} must be counts that add up to {len(stack)}")
    return stack, sizes


def radius_neighbors(
    queries: ArrayLike,
    supports: ArrayLike,
    radius: float,
    *,
    limit: int | None = None,
    query_lengths: ArrayLike | None = None,
    support_lengths: ArrayLike | None = None,
) -> Integers:
    """Find the supports that are less than `radius` from each query.

    Args:
        queries: (n, 3), converted to float32.
        supports: (m, 3), converted to float32.
        radius: A support at exactly this distance is left out.
        limit: Keep only so many of the nearest.
        query_lengths: For a stack of clouds, the queries of each.
        support_lengths: Likewise. A query finds only the supports of its own cloud.

    Returns:
        Indices into `supports`, int64 (n, k), where k is the longest row. A row has the nearest
        first, the lower index on a tie, and is padded with m.
    """
    if not _RADIUS_RANGE[0] <= radius <= _RADIUS_RANGE[1]:
        raise ValueError(f"radius must be between 1e-18 and 1e18, got {radius!r}")
    if limit is not None and operator.index(limit) < 1:
        raise ValueError(f"limit must be 1 or more, got {limit!r}")
    asking, asked = _stack("queries", queries, query_lengths)
    holding, held = _stack("supports", supports, support_lengths)
    if len(asked) != len(held):
        raise ValueError(f"queries has {len(asked)} clouds, and supports has {len(held)}")
    problem = asking, holding, asked, held, float(radius)
    width = search(*problem, 0)[1].max(initial=0) if limit is None else min(limit, len(holding))
    rows, counts = search(*problem, int(width))
    return np.ascontiguousarray(rows[:, : counts.max(initial=0)])
