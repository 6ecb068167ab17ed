"""Converts ModelNet40's resampled point clouds, or its meshes.

The raw data has `modelnet40_train.txt` and `modelnet40_test.txt`, which name the clouds,
`modelnet40_shape_names.txt`, which orders the classes, and `<class>/<class>_NNNN.txt`, each
10,000 lines of `x,y,z,nx,ny,nz`. ModelNet10 has three lists of its own over the same files.
The meshes are `<class>/{train,test}/<class>_NNNN.off`, with no lists.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import HDF5, KPCONV, POINTNET2, POINTNET_H5
from prepare.checks import some_of
from prepare.engine.options import Options
from prepare.engine.recipe import Block, Layout, Part, Recipe, cut
from prepare.errors import DataError, SettingsError
from prepare.formats import kpconv, pointnet
from prepare.formats.points import point_text
from prepare.formats.source import reading_ahead
from prepare.recipes.classes import renumbered_beside
from prepare.recipes.image_folder import warn_of_repeats
from prepare.recipes.locate import Place
from prepare.recipes.modelnet40 import cloud_warnings, layouts
from prepare.recipes.modelnet40.find import Cloud, CloudSplit, Dataset
from prepare.recipes.modelnet40.meshes import mesh_splits
from prepare.recipes.modelnet40.root import find_root
from prepare.recipes.modelnet40.settings import FORMATS, Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from prepare.cache.manifest import Manifest
    from prepare.engine.options import Keywords
    from prepare.engine.result import Result

_PART_CLOUDS = 64  # Of official clouds, a 10 MB block and 40 ms of work.
_PART_BYTES = 2**26  # Keeps parts of larger clouds as small.
_PROBED_CLOUDS = 9  # Enough that a few odd files cannot decide whether the set has normals.
_TEXT_BYTES_PER_POINT = 60  # The longest official row.
_CELLS_AT_DL_1 = 5  # An official cloud fills a little over 5 / dl**2 cells, given points enough.


@dataclass(frozen=True)
class Clouds(Part):
    clouds: Sequence[Cloud]
    class_names: Sequence[str]
    normals: bool
    is_meshes: bool


@dataclass(frozen=True)
class ModelNet40(Settings, Recipe[CloudSplit, Clouds]):
    name = "modelnet40"
    bulk = ("points",)

    def settings(self, split: CloudSplit) -> dict[str, Any]:
        counted = {"points": int(self.points), "sampling": self.sampling} if self.points else {}
        meshes = {"mesh_points": int(self.mesh_points)} if split.is_meshes else {}
        return {"dl": self.dl, "classes": int(self.classes), **counted, **meshes}

    def file_name(self, split: CloudSplit, format: str) -> str:
        classes = int(self.classes)
        if format == KPCONV:
            return kpconv.file_name(split.name, self.dl or 0, classes)
        if format == POINTNET2:
            return pointnet.pickle_name(split.name, self.points or 0, self.sampling, classes)
        if format == POINTNET_H5:
            return pointnet.shard_name(split.name, 0)
        size = f"{self.points}pts" if self.points else f"dl{str(self.dl).removesuffix('.0')}"
        return f"modelnet{classes}_{split.name}_{size}.h5"

    def find(self, sources: Sequence[Path]) -> tuple[Path, Sequence[CloudSplit]]:
        root, is_meshes = find_root(sources[0] if sources else None)
        if not is_meshes:
            if self.mesh_points != Settings.mesh_points:
                raise SettingsError(f"--mesh-points is for meshes, and {root} holds clouds.")
            dataset = Dataset(root, int(self.classes))
            return root.home, [dataset.split(name) for name in self.splits]
        if self.points and self.points > self.mesh_points:
            raise SettingsError(f"--points {self.points} needs --mesh-points of at least as many.")
        return root.home, mesh_splits(root, int(self.classes), self.splits)

    def plan(self, splits: Sequence[CloudSplit]) -> Sequence[Clouds]:
        warn_of_repeats((cloud.file for split in splits for cloud in split.clouds), "cloud")
        parts = []
        for split in splits:
            normals = split.is_meshes or _have_normals(split.clouds)
            layouts.require_fit(split, self.formats, normals)
            sizes = [cloud.file.size for cloud in split.clouds]
            for rows, size in cut(sizes, _PART_CLOUDS, _PART_BYTES):
                read = [
                    self.mesh_points if split.is_meshes else s // _TEXT_BYTES_PER_POINT
                    for s in sizes[rows]
                ]
                output = sum(map(self._expected_points, read)) * (24 if normals else 12)
                about = split.clouds[rows], split.class_names, normals, split.is_meshes
                parts.append(Clouds((split.name,), size, output, *about))
        return parts

    def convert(self, part: Clouds, scratch: Path) -> Generator[Block, None, None]:
        import numpy as np

        from prepare.cache.table import Table, ragged, text

        good, subsampled, notes, bad = [], [], [], []
        points_read = 0
        for cloud in reading_ahead(part.clouds, lambda cloud: [cloud.file]):
            try:
                columns = self._read(cloud, part)
                subsampled.append(self._subsample(columns))
            except (DataError, ValueError) as error:
                place = "" if isinstance(error, DataError) else f"{cloud.file.name}: "
                bad.append((cloud.name, f"{place}{error}"))
                continue
            good.append(cloud)
            points_read += columns.shape[1]
            notes += [
                (kind, cloud.name)
                for kind in cloud_warnings.of_cloud(columns)
                if not part.is_meshes
            ]
        if not good:
            yield Block(part.splits[0], None, part.source_bytes, bad=bad)
            return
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
        yield Block(part.splits[0], Table(arrays), part.source_bytes, counts, notes, bad)

    def _read(self, cloud: Cloud, part: Clouds) -> Any:
        """Its points, and any normals: (1 or 2, rows, 3)."""
        from prepare.kernels.points.precision import coarse_step, damage_text

        if part.is_meshes:
            from prepare.recipes.modelnet40.surface import cloud_of

            return cloud_of(cloud, self.mesh_points)
        columns = point_text.parse_cloud(cloud.file.read(point_text.MAX_BYTES), cloud.file.name)
        if step := coarse_step(columns[0]):
            raise DataError(f"{cloud.file.name}: {damage_text(step)}")
        if len(columns) != (2 if part.normals else 1):
            raise DataError(
                f"{cloud.file.name}, every line: expected {6 if part.normals else 3} numbers as "
                f"in the other clouds, found {3 * len(columns)}"
            )
        return columns

    def _subsample(self, columns: Any) -> Sequence[Any]:
        if not self.points:
            from prepare.kernels.points.grid import grid_subsample

            cells = grid_subsample(*columns, dl=self.dl or 0)
            return cells if isinstance(cells, tuple) else (cells,)
        if (rows := columns.shape[1]) < self.points:
            raise ValueError(f"it has {rows:,} points, too few for --points {self.points:,}")
        if self.sampling == "first":
            return list(columns[:, : self.points].copy())
        from prepare.kernels.points.farthest import farthest_point_sample

        return list(columns[:, farthest_point_sample(columns[0], self.points)])

    def _expected_points(self, points: int) -> int:
        if self.dl is None:
            return min(points, self.points or points)
        return int(points / (1 + points * self.dl**2 / _CELLS_AT_DL_1))

    def layout(self, split: CloudSplit, format: str, folder: Path) -> Layout:
        return layouts.writer(split, format, folder, int(self.classes))

    def warm_ups(self, part: Clouds) -> Sequence[Callable[[], None]]:
        return partial(self._try_reading, part), self._try_subsampling

    def _try_reading(self, part: Clouds) -> None:
        with suppress(DataError, ValueError):  # Converting it will report it.
            self._read(part.clouds[0], part)

    def _try_subsampling(self) -> None:
        import numpy as np

        replace(self, points=self.points and 1)._subsample(np.zeros((2, 1, 3), np.float32))

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from cloud_warnings.warnings(manifest)
        yield from layouts.warnings(manifest, path)
        yield from renumbered_beside(manifest, path, names_of=self._own_class_names)

    def _own_class_names(self, manifest: Manifest) -> Sequence[str]:
        """ModelNet10 is meant to number its classes otherwise than ModelNet40."""
        return (
            manifest["class_names"] if manifest["settings"].get("classes") == self.classes else ()
        )


def _have_normals(clouds: Sequence[Cloud]) -> bool:
    """What most of a few clouds, spread over the split, say."""
    votes = []
    for cloud in clouds[:: max(1, len(clouds) // _PROBED_CLOUDS)]:
        with suppress(DataError), cloud.file.open() as file:  # Converting it will report it.
            votes.append(point_text.has_normals(file.read(2 * point_text.HEAD_BYTES), cloud.name))
    return 2 * sum(votes) >= len(votes)


def modelnet40(
    source: Place | None = None,
    *,
    dl: float | None = None,
    points: int | None = None,
    sampling: str = Settings.sampling,
    mesh_points: int = Settings.mesh_points,
    classes: int = Settings.classes,
    split: str | Iterable[str] = Settings.splits,
    format: str | Iterable[str] | None = None,
    **options: Unpack[Keywords],
) -> Result:
    """Subsample ModelNet40's point clouds or meshes, as `dsprep modelnet40` does.

    Args:
        source: The dataset's folder or zip. By default it is looked for in the usual places.
        dl: The side of a grid cell, by default 0.02. 0 keeps every point.
        points: In place of `dl`, how many points to keep of each cloud.
        sampling: Which those are: "fps" for farthest-point sampling, or the "first" rows.
        mesh_points: The size of the cloud that is sampled from a mesh.
        classes: 40, or 10 for ModelNet10's lists.
        split: "train", "test", or both.
        format: Some of "kpconv", "hdf5", "pointnet2" and "pointnet-h5". By default "kpconv", or
            with `points` "hdf5".
        options: `out`, `workers`, `on_error`, `force`, `check`, `fingerprint` and `scheduler`, as
            the command's options of the same names. `scheduler` may also be a Dask client, or
            any `concurrent.futures` executor.

    Returns:
        `outputs` (each with `path`, `split`, `format`, `status`, `reason`, `samples` and `bytes`),
        `skipped` and `seconds`.

    Raises:
        DataError: The source is missing or holds bad data.
        ValueError: A setting is not allowed.
        OSError: The outputs cannot be written, or a worker died.
    """
    from prepare.engine.run import run

    if dl is not None or points is None:
        dl = kpconv.USUAL_DL if dl is None else float(dl) + 0.0  # The sum turns -0.0 into 0.0.
    usual = Settings.formats if points is None else HDF5
    recipe = ModelNet40(
        dl=dl,
        points=points,
        sampling=sampling,
        mesh_points=mesh_points,
        classes=classes,
        splits=some_of("split", split, Settings.splits),
        formats=some_of("format", usual if format is None else format, FORMATS),
    )
    return run(recipe, [] if source is None else [Path(source)], Options(**options))
