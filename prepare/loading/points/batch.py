"""What batches of scans share, and the fields that KPConv's network and trainer read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from prepare.cache.samples import Rows
from prepare.kernels.arrays import Integers
from prepare.loading.batch import Batch, as_numpy

S = TypeVar("S", bound="ScanBatch")


class Ballot(NamedTuple):
    """Which points of a cloud get which rows of a batch's scores."""

    cloud: int
    points: Integers
    rows: Integers


class ScanBatch(Batch):
    """A batch whose scores `Votes` can take back to the cache's points."""

    input_inds: Any
    _cache: str | None = None  # The identity of the cache that it came from.

    def _from(self: S, cache: str) -> S:
        self._cache = cache
        return self

    def _ballots(self, sizes: Rows) -> Iterator[Ballot]:
        """Give one for each sample. `sizes` has the points of each of the cache's clouds."""
        raise NotImplementedError

    def _ballots_of(self, lengths: Integers) -> Iterator[Ballot]:
        """Give the ballots of samples that lie end to end, with a row for each of their points."""
        points, start = as_numpy(self.input_inds).ravel(), 0
        for cloud, end in zip(as_numpy(self.indices).tolist(), lengths.cumsum(), strict=True):
            yield Ballot(cloud, points[start:end], np.arange(start, end))
            start = end


@dataclass(eq=False)
class PyramidBatch(Batch):
    """The lists have an entry a layer, in which the clouds lie end to end."""

    points: list[Any]  # float32 (n, 3)
    neighbors: list[Any]  # int64 (n, limit): nearest first, and padded with n.
    pools: list[Any]  # The same for the next layer's points, among this one's. The last is (0, 1).
    lengths: list[Any]  # int32 (b)
    features: Any  # float32 (n, features), of the first layer.
    labels: Any  # int64 (b); for spheres (n), with -1 where there is none.
    scales: Any  # float32 (b, 3)
    rots: Any  # float32 (b, 3, 3)

    def unstack_points(self, layer: int | None = None) -> list[Any]:
        """NumPy arrays by cloud; without a `layer`, such a list for each."""
        if layer is None:
            return [self.unstack_points(each) for each in range(len(self.points))]
        return self._by_cloud(as_numpy(self.points[layer]).copy(), layer)

    def unstack_neighbors(self, layer: int | None = None) -> list[Any]:
        """Likewise, with indices within each cloud, and -1 as padding."""
        if layer is None:
            return [self.unstack_neighbors(each) for each in range(len(self.points))]
        return self._local(self.neighbors[layer], layer, layer)

    def unstack_pools(self, layer: int | None = None) -> list[Any]:
        """Likewise. The last layer has none."""
        layers = range(len(self.points) - 1)
        if layer is None:
            return [self.unstack_pools(each) for each in layers]
        return self._local(self.pools[layers[layer]], layers[layer] + 1, layers[layer])

    def _by_cloud(self, stack: Any, layer: int) -> list[Any]:
        return np.split(stack, as_numpy(self.lengths[layer]).cumsum()[:-1])

    def _local(self, indices: Any, query_layer: int, support_layer: int) -> list[Any]:
        lengths = as_numpy(self.lengths[support_layer])
        clouds = self._by_cloud(as_numpy(indices), query_layer)
        firsts = lengths.cumsum() - lengths
        return [
            np.where(rows < lengths.sum(), rows - first, -1)
            for rows, first in zip(clouds, firsts, strict=True)
        ]


@dataclass(eq=False)
class PointBatch(PyramidBatch):
    """A batch of `PointBatches`."""

    model_inds: Any  # `indices` as int32.


@dataclass(eq=False)
class SphereBatch(PyramidBatch, ScanBatch):
    """A batch of `SphereBatches`. `indices` has each sphere's cloud."""

    upsamples: list[Any]  # int64 (n, limit): a layer's points among the next's. The last is (0, 1).
    cloud_inds: Any  # `indices` as int32.
    center_inds: Any  # int32 (b): each sphere's coarse point.
    input_inds: Any  # int64 (n): each point's row within its own cloud.

    def _ballots(self, sizes: Rows) -> Iterator[Ballot]:
        return self._ballots_of(as_numpy(self.lengths[0]))
