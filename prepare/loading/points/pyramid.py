"""From a cache's rows to layers of augmented, ever coarser clouds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prepare.cache.samples import Cache, Rows
from prepare.errors import DataError, SettingsError
from prepare.kernels.points.batch_layers import coarser, transformed
from prepare.loading.kind import for_each_row, generator
from prepare.loading.points.settings import PointSettings

Floats = NDArray[np.float32]

_IDENTITY = np.eye(3, dtype=np.float32)
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3))  # Of each two axes. `np.cross` is slow to call.
_LENGTH_FLOOR = np.float32(1e-6)  # Added to a normal's length before dividing by it.


class Layer(NamedTuple):
    points: Floats
    lengths: NDArray[np.int32]


class Pyramid(NamedTuple):
    layers: list[Layer]
    features: Floats
    scales: Floats
    rots: Floats


def _turns(axes: NDArray[Any], angles: NDArray[Any]) -> Floats:
    """Rodrigues' formula, for (n, 3) unit axes."""
    cosines, sines = np.cos(angles)[:, None, None], np.sin(angles)[:, None, None]
    crosses = np.einsum("ijk,nj->nik", _CROSS, axes)
    turns = cosines * np.eye(3) + sines * crosses + (1 - cosines) * axes[:, :, None] * axes[:, None]
    return np.asarray(turns, np.float32)


def _any_turns(draws: NDArray[Any]) -> Floats:
    """From (n, 3) numbers in [0, 1). As in KPConv, an axis's latitude is uniform."""
    around, up, angles = (draws * (2 * np.pi, np.pi, 2 * np.pi) - (0, np.pi / 2, 0)).T
    axes = np.column_stack([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)])
    return _turns(axes, angles)


class Pyramids:
    def __init__(self, settings: PointSettings, cache: Cache) -> None:
        settings._require_suitable(cache)
        self.settings, self._cache = settings, cache
        self.dl = settings.dl or cache.manifest["settings"].get("dl")
        if not self.dl:
            raise SettingsError(
                "The cache is of no grid, so give the first layer's cell as dl, such as 0.02."
            )
        if settings.features == 4 and "normals" not in cache._forms:
            raise SettingsError("features=4 needs normals, and the cache has none.")
        self.sizes, self.labels = cache._sizes("points"), cache._whole("label").astype(np.int64)
        if not len(self.sizes) or self.sizes.min() < 1 or self.labels.min() < 0:
            raise DataError(f"{cache!r} has an empty cloud, a negative label, or no clouds at all.")
        self._swap = _IDENTITY[[0, 2, 1]] if settings.orient else _IDENTITY

    def radius(self, layer: int, deformable: Sequence[int]) -> float:
        cells = self.settings.deformable_radius if layer in deformable else self.settings.radius
        return float(self.dl * 2**layer * cells)

    def build(self, rows: Rows, random: np.random.Generator, augment: bool) -> Pyramid:
        settings, shape = self.settings, (self.settings.layers - 1, 3)
        if augment:
            rots, scales = self._rotations(len(rows), random), self._scales(len(rows), random)
            grids = random.random((len(rows), *shape))
        else:
            rots = np.tile(_IDENTITY, (len(rows), 1, 1))
            scales = np.ones((len(rows), 3), np.float32)
            # Grids are turned as in training, but always the same way for a cloud.
            grids = np.array([generator(row).random(shape) for row in rows.tolist()])
        layers = [self._load("points", rows, rots, scales)]
        if augment and settings.noise:
            noise = random.standard_normal(layers[0].points.shape, np.float32)
            noise *= np.float32(settings.noise)
            layers[0].points[...] += noise
        turns = _any_turns(grids.reshape(-1, 3)).reshape(*grids.shape, 3)
        for layer in range(1, settings.layers):
            layers.append(Layer(*coarser(*layers[-1], turns[:, layer - 1], self.dl * 2**layer)))
        features = np.ones((len(layers[0].points), settings.features), np.float32)
        if settings.features == 4:
            stretch = scales[:, [1, 2, 0]] * scales[:, [2, 0, 1]]
            normals = self._load("normals", rows, rots, stretch).points
            lengths = np.sqrt(np.einsum("na,na->n", normals, normals))
            features[:, 1:] = normals / (lengths + _LENGTH_FLOOR)[:, None]
        return Pyramid(layers, features, scales, rots)

    def _load(self, column: str, rows: Rows, rots: Floats, scales: Floats) -> Layer:
        def load(row: int) -> Floats:
            cloud = np.asarray(self._cache._view(column, row), np.float32)
            if cloud.shape != (self.sizes[row], 3) or not np.isfinite(cloud).all():
                raise DataError(f"its {column} must be finite, and one for each point")
            return cloud

        points = np.concatenate(clouds := for_each_row(self._cache, rows, load))
        lengths = np.array([len(cloud) for cloud in clouds], np.int32)
        return Layer(transformed(points, lengths, self._swap @ rots * scales[:, None]), lengths)

    def _rotations(self, count: int, random: np.random.Generator) -> Floats:
        if self.settings.rotation == "all":
            return _any_turns(random.random((count, 3)))
        angles = random.uniform(0, 2 * np.pi, count)  # Drawn in any case, so later draws stay.
        if self.settings.rotation == "none":
            angles[:] = 0
        return _turns(np.tile([0.0, 0, 1], (count, 1)), angles)

    def _scales(self, count: int, random: np.random.Generator) -> Floats:
        settings = self.settings
        scales = random.uniform(*settings.scale, (count, 3 if settings.anisotropic else 1))
        mirrored = (random.random((count, 3)) < 0.5) & np.array(settings.symmetries, bool)
        return np.where(mirrored, -scales, scales).astype(np.float32)
