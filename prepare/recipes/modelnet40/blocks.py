"""Reads and subsamples a part's clouds."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from prepare.cache.table import Table, ragged, text
from prepare.engine.recipe import Block
from prepare.errors import DataError
from prepare.formats.points import point_text
from prepare.formats.source import reading_ahead
from prepare.kernels.arrays import Floats
from prepare.kernels.points.farthest import farthest_point_sample
from prepare.kernels.points.grid import grid_subsample
from prepare.kernels.points.precision import coarse_step, damage_text, seem_degrees
from prepare.recipes.modelnet40 import cloud_warnings
from prepare.recipes.modelnet40.find import Cloud, Clouds
from prepare.recipes.modelnet40.settings import Settings
from prepare.recipes.modelnet40.surface import cloud_of


def _read(cloud: Cloud, part: Clouds, settings: Settings) -> Floats:
    """Its points, and any normals: (1 or 2, rows, 3)."""
    if part.is_meshes:
        return cloud_of(cloud, settings.mesh_points)
    columns = point_text.parse_cloud(cloud.file.read(point_text.MAX_BYTES), cloud.file.name)
    if step := coarse_step(columns[0]):
        raise DataError(f"{cloud.file.name}: {damage_text(step)}, or use `dsprep clouds`")
    if seem_degrees(columns[0]):
        raise DataError(
            f"{cloud.file.name}: x and y change as little as degrees do, and float32 would round "
            "them. Convert a projected copy, or use `dsprep clouds`"
        )
    if len(columns) != (2 if part.normals else 1):
        raise DataError(
            f"{cloud.file.name}, every line: expected {6 if part.normals else 3} numbers as "
            f"in the other clouds, found {3 * len(columns)}"
        )
    return columns


def _subsample(columns: Floats, settings: Settings) -> Sequence[Floats]:
    if not (count := settings.points):
        cells = grid_subsample(*columns, dl=settings.dl or 0)
        return cells if isinstance(cells, tuple) else (cells,)
    if (rows := columns.shape[1]) < count:
        raise ValueError(f"it has {rows:,} points, too few for --points {count:,}")
    if settings.sampling == "first":
        return list(columns[:, :count].copy())
    return list(columns[:, farthest_point_sample(columns[0], count)])


def make_block(part: Clouds, settings: Settings) -> Block:
    good, subsampled, notes, bad = [], [], [], []
    points_read = 0
    for cloud in reading_ahead(part.clouds, lambda cloud: [cloud.file]):
        try:
            columns = _read(cloud, part, settings)
            oddities: list[str] = []
            if not part.is_meshes:
                oddities += cloud_warnings.of_cloud(columns, cloud.file.name, part.is_official)
            subsampled.append(_subsample(columns, settings))
        except (DataError, ValueError) as error:
            place = "" if isinstance(error, DataError) else f"{cloud.file.name}: "
            bad.append((cloud.name, f"{place}{error}"))
            continue
        good.append(cloud)
        points_read += columns.shape[1]
        notes += [(kind, cloud.name) for kind in oddities]
    if not good:
        return Block(part.splits[0], None, part.source_bytes, bad=bad)
    arrays = {
        "name": text([cloud.name for cloud in good]),
        "label": np.array([cloud.label for cloud in good], np.int64),
    }
    for name, column in zip(("points", "normals"), zip(*subsampled, strict=True), strict=False):
        arrays |= ragged(name, column)
    counts = {
        "classes": Counter(part.class_names[cloud.label] for cloud in good),
        "points": {"read": points_read, "kept": len(arrays["points"])},
    }
    return Block(part.splits[0], Table(arrays), part.source_bytes, counts, notes, bad)


def _try_reading(part: Clouds, settings: Settings) -> None:
    with suppress(DataError, ValueError):  # Converting it will report it.
        _read(part.clouds[0], part, settings)


def _try_subsampling(part: Clouds, settings: Settings) -> None:
    if settings.points:
        farthest_point_sample(np.zeros((1, 3)), 1)
    else:
        _subsample(np.zeros((2, 1, 3), np.float32), settings)


WARM_UPS = {"read": _try_reading, "subsample": _try_subsampling}
