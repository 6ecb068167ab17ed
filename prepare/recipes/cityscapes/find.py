"""Pairs frames with their labels in the official tree, unpacked or not. No picture is opened."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.images.cityscapes import (
    COARSE,
    FINE,
    FRAMES,
    IDS,
    INSTANCES,
    SPLITS,
    TRAIN_IDS,
)
from prepare.formats.source import Member, Source
from prepare.recipes.cityscapes.settings import Settings
from prepare.recipes.locate import levels, places_text, usual_places

_USUAL_NAMES = ("cityscapes", "Cityscapes")
_TYPES = {name.lower(): name for name in (FRAMES, FINE, COARSE)}
# Not the dataset's other packages, such as leftImg8bit_sequence_trainvaltest.zip.
_ZIP_NAME = re.compile(rf"({'|'.join(_TYPES)})(_trainvaltest|_trainextra)?\W*\d?\W*\.zip", re.I)
WHERE_FROM = (
    "The dataset is leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip, from "
    "https://www.cityscapes-dataset.com. To try dsprep without it, run "
    "`dsprep sample cityscapes DIR`."
)


class Frame(NamedTuple):
    """A label or an instance map is None where it is not needed."""

    name: str
    image: Member
    label: Member | None
    instance: Member | None

    @property
    def files(self) -> list[Member]:
        return [file for file in (self.image, self.label, self.instance) if file]


class Branch(NamedTuple):
    """One split of one type of file: `root/path`, where `path` is like `gtFine/train`."""

    type: str
    split: str
    root: Source
    path: str


def _branches_in(root: Source, folders: Sequence[str]) -> Iterator[Branch]:
    for folder in folders:
        if kind := _TYPES.get(folder.lower()):
            for split in root.inside(folder).names(folders=True):
                if split.lower() in SPLITS:
                    yield Branch(kind, split.lower(), root, f"{folder}/{split}")


def _branches(source: Source) -> list[Branch]:
    """All in the source, under wrapper folders, or in the official zips that it holds."""
    found, zips = list[Branch](), list[Path]()
    source.names(folders=True)  # Here a damaged zip is an error.
    if not source.is_archive:
        found += _branches_in(Source.at(source.path.parent), [source.path.name])
    for level in levels(source, is_end=lambda folder: folder.lower() in SPLITS):
        for folder in level:
            with suppress(DataError):  # A folder that is closed to us.
                found += _branches_in(folder, folder.names(folders=True))
                names = () if folder.is_archive else folder.names(folders=False)
                zips += [folder.path / name for name in names if _ZIP_NAME.fullmatch(name)]
    return found + [branch for path in zips for branch in _branches(Source.at(path))]


def default_places() -> list[Path]:
    places = usual_places(_USUAL_NAMES)
    named = [Path(place) for place in [os.environ.get("CITYSCAPES_DATASET")] if place]
    return [*named, *places, *dict.fromkeys(place.parent for place in places)]


class Tree:
    """The folders and zips of one copy of the dataset."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self.sources = [Source.at(source) for source in sources]
        found = [branch for source in self.sources for branch in _branches(source)]
        # Where a zip lies beside its unpacked files, those are faster, and it fills their gaps.
        self.branches = sorted(dict.fromkeys(found), key=lambda branch: branch.root.is_archive)

    @property
    def home(self) -> Path:
        roots = [branch.root for branch in self.branches] or self.sources
        return Path(os.path.commonpath([root.home for root in roots]))

    def has(self, kind: str, split: str) -> bool:
        return any((branch.type, branch.split) == (kind, split) for branch in self.branches)

    def _files(self, kind: str, split: str, suffixes: Sequence[str]) -> list[dict[str, Member]]:
        """For each suffix, the files by their frames' names."""
        found: dict[str, dict[str, Member]] = {f"_{kind}{s}.png".lower(): {} for s in suffixes}
        for branch in self.branches:
            if (branch.type, branch.split) != (kind, split):
                continue
            for path in branch.root.inside(branch.path).walk():
                for ending in filter(path.lower().endswith, found):
                    file = branch.root.member(f"{branch.path}/{path}")
                    first = found[ending].setdefault(path.rpartition("/")[2][: -len(ending)], file)
                    is_same = (first.size, first.stamp) == (file.size, file.stamp)
                    if not file.source.is_archive and not is_same:
                        raise DataError(
                            f"{first.path} and {file.path} are the same frame. Name one copy of "
                            "the dataset."
                        )
        return list(found.values())

    def frames(self, settings: Settings, split: str) -> tuple[list[Frame], int]:
        """The frames by name, and how many labels have no frame."""
        kind = settings.label_folder
        (images,) = self._files(FRAMES, split, [""])
        suffixes = [f"_{suffix}" for suffix in (IDS, TRAIN_IDS, INSTANCES)]
        ids, train_ids, instances = self._files(kind, split, suffixes)
        labels = train_ids | ids
        where = ", ".join(map(str, self.sources))
        if not images:
            raise DataError(f"Found no {FRAMES}/{split}/*/*_{FRAMES}.png in {where}. {WHERE_FROM}")
        if not labels and split != "test":
            has_coarse = kind == FINE and self.has(COARSE, split)
            other = " For gtCoarse, pass --coarse." if has_coarse else ""
            raise DataError(
                f"Found no {kind}/{split}/*/*_{kind}_{IDS}.png in {where}, so "
                f"{next(iter(images.values())).name} and the other frames have no labels. Name "
                f"the labels' zip or folder too, or the folder that holds both.{other}"
            )

        def beside(name: str, files: dict[str, Member], suffix: str) -> Member | None:
            city = images[name].name.split("/")[2:-1]
            missing = "/".join([kind, split, *city, f"{name}_{kind}_{suffix}.png"])
            return files.get(name) or (None if split == "test" else self.missing(missing))

        frames = [
            Frame(
                name,
                images[name],
                beside(name, labels, IDS),
                beside(name, instances, INSTANCES) if settings.instances else None,
            )
            for name in sorted(images)
        ]
        return frames, len(labels.keys() - images.keys())

    def missing(self, name: str) -> Member:
        return Member(self.sources[0], name, 0, None)


def find_tree(sources: Sequence[Path], lists: Path | None) -> Tree:
    if sources:
        return Tree(sources)
    places = [*([lists.absolute().parent] if lists else []), *default_places()]
    for place in filter(os.path.exists, places):
        if (tree := Tree([place])).branches:
            return tree
    if lists:  # Its entries may be absolute, or follow no official layout.
        return Tree([lists.absolute().parent, lists, Path()])
    looked = places_text(places)
    raise DataError(
        f"Found no {FRAMES} folder or zip in:{looked}\n"
        f"Name the dataset's folder or zips, or set CITYSCAPES_DATASET. {WHERE_FROM}"
    )
