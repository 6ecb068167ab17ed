"""Converts point clouds: any files of points, S3DIS's rooms, or SemanticKITTI's scans."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import HDF5, Counts, Manifest
from prepare.engine.recipe import Blocks, Found, Part, Recipe, Split, cut
from prepare.errors import DataError, SettingsError
from prepare.formats.points import scenes
from prepare.formats.points.fields import NO_LABEL
from prepare.formats.source import Member, fold
from prepare.layouts import PLY, POINTCEPT, grid_suffix
from prepare.recipes.class_file import IGNORED, Classes, Value, read_classes, value_of
from prepare.recipes.clouds import report
from prepare.recipes.clouds.cloud import Cloud
from prepare.recipes.clouds.find import KITTI, S3DIS, find_clouds
from prepare.recipes.clouds.settings import Settings
from prepare.recipes.function import public_function
from prepare.recipes.locate import home_and_name
from prepare.recipes.splits import SPLIT_NAME, holdout_text, stale_splits, training_first

if TYPE_CHECKING:
    from prepare.recipes.clouds.survey import Decisions

_PART_CLOUDS, _PART_BYTES = 256, 2**25
# For each byte of a file: the memory that converting it may take. LAZ packs a point into few.
_MEMORY = {".laz": 12, ".pcd": 5, ".txt": 2}
_USUAL_MEMORY = 4


@dataclass(frozen=True)
class CloudSet:
    layout: str
    clouds: Sequence[Cloud]  # Of all splits.
    classes: Classes | None  # For the points' labels.
    folder_classes: Classes | None  # For the clouds' own.
    has_kitti_ids: bool  # Whether the layout, and no table of the user's, says what an id means.


@dataclass(frozen=True)
class CloudSplit(Split):
    whole: CloudSet
    decisions: "Decisions | None" = None  # The survey makes them.


@dataclass(frozen=True)
class Clouds(Part):
    clouds: Sequence[Cloud]
    decisions: "Decisions"


def class_folder(cloud: Cloud) -> str:
    folders = [step for step in cloud.name.split("/")[:-1] if not SPLIT_NAME.fullmatch(step)]
    if not folders:
        raise DataError(
            f"{cloud.files[0].name} is in no class folder, which --label-by needs. A folder that "
            "is named like a split is no class, so rename any that should be one."
        )
    return folders[-1]


def _layout_classes(layout: str, given: Classes | None) -> Classes | None:
    if layout == S3DIS:  # Its files are named after their classes, so a list can add more.
        names = dict[Value, str](scenes.S3DIS_NAMES.items())
        names |= {value_of(name): name for name in (given.names if given else ())}
        return Classes.of(layout, names.items())
    if layout == KITTI:
        return Classes.of(
            layout, ((id, n) for n, ids in scenes.KITTI_CLASSES.items() for id in ids)
        )
    return None


def _folder_classes(clouds: Sequence[Cloud], given: Classes | None) -> Classes:
    folders = sorted(set(map(class_folder, clouds)))
    own = Classes.of("the folders", ((value_of(folder), folder) for folder in folders))
    classes = given.over(own) if given else own
    if unlisted := [folder for folder in folders if value_of(folder) not in classes.numbers]:
        raise DataError(f"The folder {classes.unlisted(unlisted[0])}.")
    return classes


class CloudsRecipe(Settings, Recipe[CloudSplit, Clouds]):
    def find(self) -> Found[CloudSplit]:
        if not self.source:
            raise SettingsError("Name the clouds: a file, a folder or an archive.")
        if self.reproject and set(self.format) == {PLY}:
            raise DataError(
                "A PLY file has no place for the original points that --reproject needs. Add "
                "--format hdf5 or --format pointcept."
            )
        home, own_name = home_and_name(self.source[0])
        name = self.name or own_name or "clouds"
        suffix = grid_suffix(self.dl)
        out = Path(os.path.abspath(self.out or home))
        not_clouds = [
            out / f"{name}{suffix}_{each}" for each in self.format if each in (PLY, POINTCEPT)
        ]
        class_files = [Member.at(self.classes)] if self.classes else []
        not_clouds += [file.path for file in class_files]
        layout, clouds, lists = find_clouds(self, not_clouds)
        whole = self._cloud_set(layout, clouds, read_classes(*class_files) if class_files else None)
        # What is decided for the set depends on all its files, and so does each split.
        files = [file for cloud in clouds for file in (*cloud.files, cloud.label_file) if file]
        classes = whole.folder_classes or whole.classes
        settings = self.recorded(*([] if self.holdout else ["seed"]))
        settings |= {
            "holdout": holdout_text(self.holdout),
            "split": list(map("=".join, self.split)),
            "without": sorted(self.without),
        }
        splits = [
            CloudSplit(
                split,
                [*files, *lists, *class_files],
                classes.names if classes else (),
                whole,
                stem=f"{name}_{split}{suffix}",
                settings=settings,
                version=2,
            )
            for split in sorted({cloud.split for cloud in whole.clouds}, key=training_first)
        ]
        return Found(home, f"{name}_work{suffix}", splits)

    def _cloud_set(self, layout: str, clouds: list[Cloud], given: Classes | None) -> CloudSet:
        folders = None
        if self.label_by:
            folders, given = _folder_classes(clouds, given), None
            clouds = [c for c in clouds if folders.numbers[value_of(class_folder(c))] != IGNORED]
        own = _layout_classes(layout, given) if self.label in (None, NO_LABEL) else None
        if {PLY, POINTCEPT} & set(self.format):
            flat: dict[str, str] = {}
            for cloud in clouds:
                other = flat.setdefault(fold(cloud.name.replace("/", "-")), cloud.name)
                if other != cloud.name:
                    raise DataError(
                        f"{other} and {cloud.name} would be written to one file. Rename one."
                    )
        if self.holdout:
            from prepare.recipes.holdout import hold_out

            named = [(cloud.name, cloud.split) for cloud in clouds]
            splits = hold_out(named, self.holdout, self.seed, "cloud")
            clouds = [replace(c, split=split) for c, split in zip(clouds, splits, strict=True)]
        has_kitti_ids = layout == KITTI and (given is None or given.is_list)
        return CloudSet(layout, clouds, given.over(own) if given else own, folders, has_kitti_ids)

    def survey(self, splits: Sequence[CloudSplit]) -> Sequence[CloudSplit]:
        from prepare.recipes.clouds.survey import decide

        by_split = decide(splits[0].whole, self)
        return [replace(split, decisions=by_split[split.name]) for split in splits]

    def plan(self, splits: Sequence[CloudSplit]) -> Sequence[Clouds]:
        parts = []
        for split in splits:
            assert split.decisions
            clouds = [cloud for cloud in split.whole.clouds if cloud.split == split.name]
            sizes = [sum(file.size for file in cloud.files) for cloud in clouds]
            for rows, size in cut(sizes, _PART_CLOUDS, _PART_BYTES):
                factor = max(
                    _MEMORY.get(c.files[0].path.suffix.lower(), _USUAL_MEMORY) for c in clouds[rows]
                )
                if self.reproject:
                    factor += factor // 2
                output = 0 if self.dl else size // 8
                part = Clouds((split.name,), size, output, clouds[rows], split.decisions)
                warm_ups = partial(self._warm_up_reading, part), self._warm_up_subsampling
                parts.append(replace(part, memory_bytes=factor * size, warm_ups=warm_ups))
        return parts

    def convert(self, part: Clouds, scratch: Path) -> Blocks:
        from prepare.recipes.clouds.blocks import make_blocks

        return make_blocks(part, self)

    def _warm_up_reading(self, part: Clouds) -> None:
        from prepare.recipes.clouds.blocks import warm_up_reading

        warm_up_reading(part, self)

    def _warm_up_subsampling(self) -> None:
        from prepare.recipes.clouds.blocks import warm_up_subsampling

        warm_up_subsampling(self)

    def details(self, split: CloudSplit, counts: Counts) -> dict[str, Any]:
        assert split.decisions
        return {
            "layout": split.whole.layout,
            "colour_scale": split.decisions.colour_scale,
            "skipped_fields": list(split.decisions.skipped_fields),
        }

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        return report.summary(manifests)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from report.warnings(manifest, path)
        if self.holdout and manifest["format"] == HDF5:
            yield from stale_splits(manifest, path, grid_suffix(self.dl))


clouds = public_function("clouds", CloudsRecipe)
