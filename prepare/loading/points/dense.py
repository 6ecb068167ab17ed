"""Equally many points of each sample, for PointNet, DGCNN and their heirs."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from prepare.cache.samples import CacheReader, Rows
from prepare.cache.table import Array
from prepare.checks import require_count
from prepare.kernels.arrays import Floats, Integers
from prepare.kernels.points.patches import nearest_few
from prepare.loading.batch import Batch
from prepare.loading.kind import (
    A_NUMBER,
    POINTS,
    Feed,
    Kind,
    ShuffledFeed,
    Weights,
    generator,
)
from prepare.loading.plan import Plan
from prepare.loading.points.scenes import Scenes, covering, pieces_of, shares_of

_FEATURES = ("colors", "normals", "intensity")
_LEADING_ROWS, _PROBED_ROWS = 32, 64  # Enough to tell the order of a cloud's rows.


@dataclass(eq=False)
class DenseBatch(Batch):
    """A batch of `DenseBatches`. `indices` has each sample's cloud."""

    points: Any  # float32 (b, n, 3). A scene's count from their centre.
    features: Any  # float32 (b, n, c): the colours, normals and intensity that the cache has.
    labels: Any  # int64 (b) for shapes. For scenes (b, n), with -1 where there is none.
    input_inds: Any  # int64 (b, n): each point's row within its own cloud.
    centers: Any  # float32 (b, 3): what was taken off the points.


@dataclass(frozen=True, kw_only=True)
class DenseBatches(Kind[DenseBatch]):
    """`points` points of each shape, or those nearest to a centre in a scene.

    A cache with one `label` a cloud holds shapes. Training draws their points at random, and
    evaluation takes the same ones from the whole shape each time. For scenes, training draws the
    centres, and evaluation covers every point. Nothing is augmented.

    Args:
        points: A cloud with fewer repeats some.
        batch_size: Training drops an incomplete batch.
    """

    _needs: ClassVar = {"points": POINTS}

    points: int = 1024
    batch_size: int = 32

    def __post_init__(self) -> None:
        require_count("points", self.points)
        require_count("batch_size", self.batch_size)

    def _feed(self, cache: CacheReader) -> Feed[DenseBatch]:
        is_shapes = "label" in cache.forms and A_NUMBER.is_met_by(cache.forms["label"])
        return _Shapes(self, cache) if is_shapes else _Pieces(self, cache)


def _batch(
    scenes: Scenes, clouds: Rows, members: list[Integers], centres: Floats, labels: Integers
) -> DenseBatch:
    shape = len(clouds), len(members[0])
    points = np.array(scenes.gather("points", clouds, members), np.float32) - centres[:, None]
    names = [name for name in _FEATURES if name in scenes.cache.forms]
    features = [np.reshape(scenes.gather(name, clouds, members), (*shape, -1)) for name in names]
    joined = np.concatenate([np.zeros((*shape, 0)), *features], axis=2, dtype=np.float32)
    return DenseBatch(clouds, points, joined, labels, np.array(members), centres)


def _leads_with_farthest_points(points: Floats) -> bool:
    """Whether the rows are in farthest-point order, as the official ModelNet clouds' are.

    In that order no point is farther from the first rows than those are from each other. A grid
    moves the points a little, so half of that distance will do. In a scan's order it is near 0.
    """
    first, probes = points[:_LEADING_ROWS], points[:: 1 + len(points) // _PROBED_ROWS]
    axes = np.concatenate([first, probes]).T.copy()
    squares = np.square(axes[:, : len(first), None] - axes[:, None]).sum(axis=0)
    np.fill_diagonal(squares, np.inf)
    nearest = squares.min(axis=0)
    return bool(4 * nearest[: len(first)].min() >= nearest[len(first) :].max())


class _Shapes(ShuffledFeed[DenseBatch]):
    def __init__(self, settings: DenseBatches, cache: CacheReader) -> None:
        super().__init__(cache, settings.batch_size, settings.train)
        self._points, self._scenes = settings.points, Scenes(cache)
        self._is_ordered = dict[int, bool]()  # By row, once it has been evaluated.
        # With one stride, every chosen row could come from the same beam of a scanner.
        self._places_in_stride = generator(0).random(settings.points)

    def _choose(self, row: int, random: np.random.Generator) -> Integers:
        size, count = int(self._scenes.sizes[row]), self._points
        if self._train:
            return np.resize(random.choice(size, min(size, count), replace=False), count)
        if size > count and row not in self._is_ordered:
            self._is_ordered[row] = _leads_with_farthest_points(self._cache.view("points", row))
        if size <= count or self._is_ordered[row]:
            return np.arange(count) % size
        strides = np.arange(count + 1) * size // count
        return np.asarray(strides[:-1] + self._places_in_stride * np.diff(strides), np.int64)

    def build(self, rows: Rows, random: np.random.Generator) -> DenseBatch:
        members = [self._choose(row, random) for row in rows.tolist()]
        labels = self._cache.take("label", rows).astype(np.int64)
        return _batch(self._scenes, rows, members, np.zeros((len(rows), 3), np.float32), labels)


class _Pieces(Feed[DenseBatch]):
    """A training epoch has about as many points as the cache."""

    def __init__(self, settings: DenseBatches, cache: CacheReader) -> None:
        self._settings, self._scenes = settings, Scenes(cache)
        self.batch_size, self.dataset = settings.batch_size, cache.cache
        self._cover: Plan | None = None

    def _around(self, row: int, points: Integers) -> Array:
        return pieces_of(row, points, self._scenes.cache.view("points", row)[points])

    def _covering(self, row: int) -> Array:
        patches = self._scenes.patches(row)
        return self._around(
            row, covering(patches, partial(nearest_few, patches, count=self._settings.points))
        )

    def plan(self, seed: int, epoch: int, weights: Weights | None) -> Plan:
        sizes, random = self._scenes.sizes, generator(seed, epoch)
        if not self._settings.train:
            if not self._cover:
                pieces = np.concatenate(list(map(self._covering, range(len(sizes)))))
                self._cover = Plan.in_batches_of(self.batch_size, pieces)
            return self._cover
        steps = max(1, int(sizes.sum()) // (self._settings.points * self.batch_size))
        shares = shares_of(steps * self.batch_size, sizes, weights, random).tolist()
        drawn = [
            self._around(row, random.integers(sizes[row], size=n)) for row, n in enumerate(shares)
        ]
        return Plan.in_batches_of(self.batch_size, random.permutation(np.concatenate(drawn)))

    def _members(self, piece: np.void) -> Integers:
        count = self._settings.points
        found = nearest_few(
            self._scenes.patches(int(piece["cloud"])), piece["centre"].copy(), count
        )
        if piece["point"] not in found:  # More points than fit lie at the very centre.
            found[-1] = piece["point"]
        return np.resize(found, count)

    def build(self, rows: Array, random: np.random.Generator) -> DenseBatch:
        members = list(map(self._members, rows))
        clouds = rows["cloud"].copy()
        labels = self._scenes.labels(clouds, members).reshape(len(rows), -1)
        return _batch(self._scenes, clouds, members, rows["centre"].copy(), labels)
