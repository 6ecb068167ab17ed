"""Converts ModelNet40's resampled point clouds.

The raw data has `modelnet40_train.txt` and `modelnet40_test.txt`, which name the clouds,
`modelnet40_shape_names.txt`, which orders the classes, and `<class>/<class>_NNNN.txt`, each
10,000 lines of `x,y,z,nx,ny,nz`. ModelNet10 has three lists of its own over the same files.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import HDF5, KPCONV
from prepare.engine.options import Options, require_choice, some_of
from prepare.engine.recipe import Block, Layout, Part, Recipe, cut
from prepare.errors import DataError, SettingsError
from prepare.formats import kpconv, point_text
from prepare.formats.modelnet import CLASS_NAMES
from prepare.recipes.modelnet40 import oddities
from prepare.recipes.modelnet40.find import SPLITS, Cloud, CloudSplit, Dataset, find_root

if TYPE_CHECKING:
    from prepare.cache.manifest import Manifest
    from prepare.engine.report import Result

FORMATS = (KPCONV, HDF5)

_DL_RANGE = (1e-30, 1e30)  # Both dl and 1 / dl must be ordinary float32 numbers.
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


@dataclass(frozen=True)
class ModelNet40(Recipe[CloudSplit, Clouds]):
    name = "modelnet40"
    version = 1
    bulk = ("points",)

    dl: float = 0.02
    classes: int = 40
    splits: tuple[str, ...] = SPLITS
    formats: tuple[str, ...] = (KPCONV,)

    def __post_init__(self) -> None:
        require_choice("classes", self.classes, CLASS_NAMES)
        if self.dl != 0 and not _DL_RANGE[0] <= self.dl <= _DL_RANGE[1]:
            raise SettingsError(f"dl must be 0, or between 1e-30 and 1e30, got {self.dl!r}.")
        if KPCONV not in self.formats:
            return
        if 0 < self.dl <= kpconv.REFUSED_UP_TO_DL:
            raise SettingsError(
                f"KPConv refuses a dl of {kpconv.REFUSED_UP_TO_DL} or less, got {self.dl}. "
                "Choose a larger one, or pass --format hdf5."
            )
        if float(f"{self.dl:.3f}") != self.dl:
            raise SettingsError(
                f"KPConv's file names spell dl with three decimals, so it would take {self.dl} "
                f"for {self.dl:.3f}. Round it, or pass --format hdf5."
            )

    @classmethod
    def of(
        cls, dl: float, classes: int, split: str | Iterable[str], format: str | Iterable[str]
    ) -> ModelNet40:
        """From settings as a user gives them. Adding 0.0 turns -0.0 into 0.0."""
        splits, formats = some_of("split", split, SPLITS), some_of("format", format, FORMATS)
        return cls(float(dl) + 0.0, classes, splits, formats)

    def settings(self, split: CloudSplit) -> dict[str, Any]:
        return {"dl": self.dl, "classes": int(self.classes)}

    def file_name(self, split: CloudSplit, format: str) -> str:
        if format == KPCONV:
            return kpconv.file_name(split.name, self.dl, self.classes)
        return f"modelnet{self.classes:.0f}_{split.name}_dl{str(self.dl).removesuffix('.0')}.h5"

    def find(self, sources: Sequence[Path]) -> tuple[Path, Sequence[CloudSplit]]:
        root = find_root(sources[0] if sources else None)
        dataset = Dataset(root, int(self.classes))
        return root.home, [dataset.split(name) for name in self.splits]

    def plan(self, splits: Sequence[CloudSplit]) -> Sequence[Clouds]:
        parts = []
        for split in splits:
            normals = _have_normals(split.clouds)
            if KPCONV in self.formats and not normals:
                raise DataError(
                    f"The {split.name} clouds have no normals (3 numbers a line, not 6), and "
                    "KPConv's pickle needs them. Pass --format hdf5."
                )
            sizes = [cloud.file.size for cloud in split.clouds]
            for rows, size in cut(sizes, _PART_CLOUDS, _PART_BYTES):
                output = sum(map(self._expected_points, sizes[rows])) * (24 if normals else 12)
                about = split.clouds[rows], split.class_names, normals
                parts.append(Clouds((split.name,), size, output, *about))
        return parts

    def convert(self, part: Clouds, scratch: Path) -> Generator[Block, None, None]:
        import numpy as np

        from prepare.cache.table import Table, ragged, text

        good, subsampled, notes, bad = [], [], [], []
        points_read = 0
        for cloud in part.clouds:
            try:
                columns = _read(cloud, part.normals)
                subsampled.append(self._subsample(cloud, columns))
            except DataError as error:
                bad.append((cloud.name, str(error)))
                continue
            good.append(cloud)
            points_read += columns.shape[1]
            notes += [(kind, cloud.name) for kind in oddities.of_cloud(columns)]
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

    def _subsample(self, cloud: Cloud, columns: Any) -> Sequence[Any]:
        from prepare.kernels.grid import grid_subsample

        try:
            cells = grid_subsample(*columns, dl=self.dl)
        except ValueError as error:
            raise DataError(f"{cloud.file.name}: {error}") from None
        return cells if isinstance(cells, tuple) else (cells,)

    def _expected_points(self, text_bytes: int) -> int:
        points = text_bytes // _TEXT_BYTES_PER_POINT
        return int(points / (1 + points * self.dl**2 / _CELLS_AT_DL_1))

    def layout(self, format: str) -> Layout:
        from prepare.cache import record

        return record.write

    def warm_up(self) -> None:
        from prepare.kernels.grid import grid_subsample

        grid_subsample(*point_text.parse_cloud(b"0,0,0,0,0,1\n", "warm-up"), dl=1.0)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from oddities.warnings(manifest)
        if manifest["format"] == KPCONV:
            yield from oddities.kpconv_warnings(manifest)


def _have_normals(clouds: Sequence[Cloud]) -> bool:
    """What most of a few clouds, spread over the split, say."""
    votes = []
    for cloud in clouds[:: max(1, len(clouds) // _PROBED_CLOUDS)]:
        with suppress(DataError), cloud.file.open() as file:  # Converting it will report it.
            votes.append(point_text.has_normals(file.read(2 * point_text.HEAD_BYTES), cloud.name))
    return 2 * sum(votes) >= len(votes)


def _read(cloud: Cloud, normals: bool) -> Any:
    columns = point_text.parse_cloud(cloud.file.read(point_text.MAX_BYTES), cloud.file.name)
    if len(columns) != 1 + normals:
        raise DataError(
            f"{cloud.file.name}, every line: expected {6 if normals else 3} numbers as in the "
            f"other clouds, found {3 * len(columns)}"
        )
    return columns


def modelnet40(
    source: str | os.PathLike[str] | None = None,
    *,
    dl: float = ModelNet40.dl,
    classes: int = ModelNet40.classes,
    split: str | Iterable[str] = ModelNet40.splits,
    format: str | Iterable[str] = ModelNet40.formats,
    **options: Any,
) -> Result:
    """Subsample ModelNet40's point clouds on a grid, as `dsprep modelnet40` does.

    Args:
        source: The dataset's folder or zip. By default it is looked for in the usual places.
        dl: The side of a grid cell. 0 keeps every point.
        classes: 40, or 10 for ModelNet10's lists.
        split: "train", "test", or both.
        format: "kpconv", "hdf5", or both.
        options: `out`, `workers`, `on_error`, `force`, `check` and `fingerprint`, as the
            command's options of the same names.

    Returns:
        `outputs` (each with `path`, `split`, `format`, `status`, `reason`, `samples` and `bytes`),
        `skipped` and `seconds`.

    Raises:
        DataError: The source is missing or holds bad data.
        ValueError: A setting is not allowed.
        OSError: The outputs cannot be written, or a worker died.
    """
    from prepare.engine.run import run

    sources = [] if source is None else [Path(source)]
    return run(ModelNet40.of(dl, classes, split, format), sources, Options(**options))
