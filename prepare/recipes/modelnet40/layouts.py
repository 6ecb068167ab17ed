"""What KPConv, PointNet++ and PointNet need of their files, beyond the clouds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from prepare.cache import companions, record
from prepare.cache.manifest import HDF5, KPCONV, POINTNET2, POINTNET_H5, Manifest
from prepare.cache.reader import caches_beside
from prepare.engine.recipe import Layout
from prepare.errors import DataError
from prepare.formats import pointnet
from prepare.formats.points.modelnet import CLASS_NAMES, MODELNET40_CLOUDS, SPLITS, list_name
from prepare.formats.source import Source
from prepare.recipes.modelnet40.find import CloudSplit
from prepare.recipes.modelnet40.root import has_clouds

if TYPE_CHECKING:
    from prepare.cache.table import Table


def require_fit(split: CloudSplit, formats: Sequence[str], normals: bool) -> None:
    if not normals and (others := [format for format in formats if format != HDF5]):
        raise DataError(
            f"The {split.name} clouds have no normals (3 numbers a line, not 6), and "
            f"--format {others[0]} needs them. Pass --format hdf5."
        )
    if POINTNET_H5 in formats and len(split.class_names) > pointnet.MAX_SHARD_CLASSES:
        raise DataError(
            f"PointNet's files hold up to {pointnet.MAX_SHARD_CLASSES} classes, and the source has "
            f"{len(split.class_names):,}. Pass --format hdf5."
        )


def _write_with_lists(
    lists: Sequence[str], path: Path, tables: Iterable[Table], manifest: Callable[[], Manifest]
) -> None:
    """PointNet++ takes the number of clouds from the split's list, and opens the names' too."""
    names: list[str] = []

    def noting_names() -> Iterator[Table]:
        for table in tables:
            names.extend(name.decode() for name in table.arrays["name"])
            yield table

    def with_lists() -> Manifest:
        whole = manifest()
        contents = {
            name: whole["class_names"] if "shape_names" in name else names for name in lists
        }
        return companions.record(whole, companions.write_lists(path, contents))

    record.write(POINTNET2, path, noting_names(), with_lists)


def writer(split: CloudSplit, format: str, folder: Path, classes: int) -> Layout:
    if format == KPCONV:
        return partial(record.write, KPCONV)
    if format == POINTNET_H5:
        from prepare.cache import shards

        return shards.write
    # A folder of clouds keeps its own lists.
    lists = [list_name(classes, kind) for kind in (split.name, "shape_names")]
    return partial(_write_with_lists, [] if has_clouds(Source.at(folder)) else lists)


def _kpconv_warnings(manifest: Manifest) -> Iterator[str]:
    split, clouds = manifest["split"], manifest["samples"]
    if clouds != MODELNET40_CLOUDS[split]:
        yield (
            f"The {split} pickle's number of clouds is {clouds:,}, and KPConv assumes "
            f"{MODELNET40_CLOUDS[split]:,} without checking. Set num_models in its dataset class."
        )
    if tuple(name.lower() for name in manifest["class_names"]) != CLASS_NAMES[40]:
        yield (
            "The classes are not ModelNet40's, which KPConv assumes. "
            "Set label_to_names in its dataset class."
        )


def _pointnet2_warnings(manifest: Manifest, path: Path) -> Iterator[str]:
    classes = manifest["settings"]["classes"]
    lists = [path.with_name(list_name(classes, kind)) for kind in (*SPLITS, "shape_names")]
    own = path.with_name(list_name(classes, manifest["split"]))
    for missing in (each for each in lists if not each.is_file()):
        yield f"PointNet++ also opens {missing.name}, which is not in {path.parent}."
    if own.is_file() and (lines := len(own.read_bytes().splitlines())) != manifest["samples"]:
        yield (
            f"PointNet++ counts the clouds by {own.name}, which has {lines:,} lines for the "
            f"{manifest['samples']:,} of {path.name}. Another --out gets lists that match."
        )


def warnings(manifest: Manifest, path: Path) -> Iterator[str]:
    if manifest["format"] == KPCONV:
        yield from _kpconv_warnings(manifest)
    elif manifest["format"] == POINTNET2:
        yield from _pointnet2_warnings(manifest, path)
    elif manifest["format"] == POINTNET_H5:
        found = {
            file.name for file in path.parent.glob(pointnet.shard_name(manifest["split"], "*"))
        }
        if others := sorted(found - {path.name, *companions.of(manifest)}):
            yield f"DGCNN would also read {', '.join(others)}, which this run did not write."
        for name, other in caches_beside(path, "ply_data_"):
            if other["settings"] != manifest["settings"]:
                yield f"{name} was made with other settings than {path.name}. Convert it again."
