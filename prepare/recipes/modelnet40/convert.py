"""Converts ModelNet40's resampled point clouds, or its meshes.

The raw data has `modelnet40_train.txt` and `modelnet40_test.txt`, which name the clouds,
`modelnet40_shape_names.txt`, which orders the classes, and `<class>/<class>_NNNN.txt`, each
10,000 lines of `x,y,z,nx,ny,nz`. ModelNet10 has three lists of its own over the same files.
The meshes are `<class>/{train,test}/<class>_NNNN.off`, with no lists.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from prepare.cache.manifest import HDF5, Manifest
from prepare.engine.recipe import Blocks, Found, Recipe, cut
from prepare.errors import DataError, SettingsError
from prepare.formats.points import point_text
from prepare.formats.points.modelnet import CLASS_NAMES, CLOUD_POINTS
from prepare.formats.points.words import HEAD_BYTES
from prepare.messages import some_of_them
from prepare.recipes.classes import renumbered_beside
from prepare.recipes.function import public_function
from prepare.recipes.image_folder import warn_of_repeats
from prepare.recipes.modelnet40 import cloud_warnings
from prepare.recipes.modelnet40.find import Cloud, Clouds, CloudSplit, Dataset, Listing
from prepare.recipes.modelnet40.meshes import mesh_splits
from prepare.recipes.modelnet40.root import find_root
from prepare.recipes.modelnet40.settings import Settings

_PART_CLOUDS = 64  # Of official clouds, a 10 MB block and 40 ms of work.
_PART_BYTES = 2**26  # Keeps parts of larger clouds as small.
_PROBED_CLOUDS = 9  # Enough that a few odd files cannot decide whether the set has normals.
_PROBED_BYTES = 2**21  # Enough for 10,000 rows in any usual spelling.
_TEXT_BYTES_PER_POINT = 60  # The longest official row.
_TEXT_BYTES_PER_SECOND = 5e8  # Of parsing and the grid.
_CELLS_AT_DL_1 = 5  # An official cloud fills a little over 5 / dl**2 cells, given points enough.


class ModelNet40(Settings, Recipe[CloudSplit, Clouds]):
    def find(self) -> Found[CloudSplit]:
        root, is_meshes = find_root(self.source)
        if is_meshes:
            if self.points and self.points > self.mesh_points:
                raise SettingsError(
                    f"--points {self.points} needs --mesh-points of at least as many."
                )
            listings = mesh_splits(root, self.classes, self.split)
        else:
            if self.mesh_points != Settings.mesh_points:
                raise SettingsError(f"--mesh-points is for meshes, and {root} holds clouds.")
            listings = list(map(Dataset(root, self.classes).split, self.split))
        if len(listings) > 1 and not is_meshes:
            _require_apart(*listings)
        unused = [] if self.points else ["points", "sampling"]
        settings = self.recorded(*unused, *([] if is_meshes else ["mesh_points"]))
        splits = [
            CloudSplit(name, *listing, is_meshes, stem=self._stem(name), settings=settings)
            for name, listing in zip(self.split, listings, strict=True)
        ]
        return Found(root.home, self._stem("work"), splits)

    def _stem(self, split: str) -> str:
        size = f"{self.points}pts" if self.points else f"dl{str(self.dl).removesuffix('.0')}"
        return f"modelnet{self.classes}_{split}_{size}"

    def survey(self, splits: Sequence[CloudSplit]) -> Sequence[CloudSplit]:
        return [replace(split, is_official=self._is_official(split)) for split in splits]

    def _is_official(self, split: CloudSplit) -> bool:
        has_its_classes = tuple(map(str.lower, split.class_names)) == CLASS_NAMES[self.classes]
        return has_its_classes and not split.is_meshes and _have_official_sizes(split.clouds)

    def plan(self, splits: Sequence[CloudSplit]) -> Sequence[Clouds]:
        warn_of_repeats((cloud.file for split in splits for cloud in split.clouds), "cloud")
        parts = []
        for split in splits:
            normals = split.is_meshes or _have_normals(split.clouds)
            if not normals and (others := [format for format in self.format if format != HDF5]):
                raise DataError(
                    f"The {split.name} clouds have no normals (3 numbers a line, not 6), and "
                    f"--format {others[0]} needs them. Pass --format hdf5."
                )
            sizes = [cloud.file.size for cloud in split.clouds]
            for rows, size in cut(sizes, _PART_CLOUDS, _PART_BYTES):
                read = [
                    self.mesh_points if split.is_meshes else s // _TEXT_BYTES_PER_POINT
                    for s in sizes[rows]
                ]
                output = sum(map(self._expected_points, read)) * (24 if normals else 12)
                part = Clouds(
                    (split.name,),
                    size,
                    output,
                    clouds=split.clouds[rows],
                    class_names=split.class_names,
                    normals=normals,
                    is_meshes=split.is_meshes,
                    is_official=split.is_official,
                )
                if not (self.points or split.is_meshes):
                    part = replace(part, seconds=size / _TEXT_BYTES_PER_SECOND)
                warm_ups = [partial(self._warm_up, step, part) for step in ("read", "subsample")]
                parts.append(replace(part, warm_ups=warm_ups))
        return parts

    def convert(self, part: Clouds, scratch: Path) -> Blocks:
        from prepare.recipes.modelnet40.blocks import make_block

        yield make_block(part, self)

    def _warm_up(self, step: str, part: Clouds) -> None:
        from prepare.recipes.modelnet40.blocks import WARM_UPS

        WARM_UPS[step](part, self)

    def _expected_points(self, points: int) -> int:
        if self.dl is None:
            return min(points, self.points or points)
        return int(points / (1 + points * self.dl**2 / _CELLS_AT_DL_1))

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from cloud_warnings.warnings(manifest)
        yield from renumbered_beside(manifest, path, names_of=self._own_class_names)

    def _own_class_names(self, manifest: Manifest) -> Sequence[str]:
        """ModelNet10 is meant to number its classes otherwise than ModelNet40."""
        return (
            manifest["class_names"] if manifest["settings"].get("classes") == self.classes else ()
        )


def _require_apart(one: Listing, other: Listing) -> None:
    if both := {cloud.name for cloud in one.clouds} & {cloud.name for cloud in other.clouds}:
        raise DataError(
            f"The lists of train and of test both name {some_of_them(sorted(both))}, so a network "
            "would be scored on its training data. Take each out of one list."
        )


def _have_normals(clouds: Sequence[Cloud]) -> bool:
    """What most of a few clouds, spread over the split, say."""
    votes = []
    for cloud in clouds[:: max(1, len(clouds) // _PROBED_CLOUDS)]:
        with suppress(DataError), cloud.file.open() as file:  # Converting it will report it.
            votes.append(point_text.has_normals(file.read(2 * HEAD_BYTES), cloud.name))
    return votes.count(True) >= votes.count(False)


def _have_official_sizes(clouds: Sequence[Cloud]) -> bool:
    """Whether most of a few clouds, spread over the split, have as many lines as ModelNet's."""
    votes = []
    for cloud in clouds[:: max(1, len(clouds) // _PROBED_CLOUDS)]:
        with suppress(DataError), cloud.file.open() as file:  # Converting it will report it.
            votes.append(file.read(_PROBED_BYTES).strip().count(b"\n") + 1 == CLOUD_POINTS)
    return votes.count(True) > votes.count(False)


modelnet40 = public_function("modelnet40", ModelNet40)
