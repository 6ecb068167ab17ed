"""Lists the clouds of a source, with their names and splits. No cloud is read."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats import archives
from prepare.formats.points import scenes
from prepare.formats.source import Member, Source, fold
from prepare.formats.tables import TextTable, words_of
from prepare.messages import log, some_of_them
from prepare.recipes.clouds.settings import Globs
from prepare.recipes.splits import SPLIT_NAME, TRAIN, WHOLE

S3DIS, KITTI, FILES = "S3DIS", "SemanticKITTI", "files"
TEXT_SUFFIXES = (".txt", ".xyz", ".pts", ".csv", ".tsv", ".asc")
SUFFIXES = (".ply", ".pcd", ".las", ".laz", ".npy", ".bin", *TEXT_SUFFIXES)

_DOCUMENT = re.compile(
    r"(.*[_ -])?(read_?me|licen[cs]es?|copying|changelog|notes?|synthetic|requirements"
    r"|calib|poses|times|classes|class_?names|shape_?names|label_?map|trainval|filelist)"
    r"\.(txt|csv)|(read_?me|licen[cs]e).*\.txt",
    re.IGNORECASE,
)
_LAYOUTS_OWN = re.compile(r"/Area_\d+/.*\.txt$|\.label$", re.IGNORECASE)
_LIST_STEM = re.compile(
    rf"(?:.*_)?({SPLIT_NAME.pattern})(?:[_-](?:list|files|split|ids))?", re.IGNORECASE
)
_OUR_MANIFEST = re.compile(r"((?:.*/)?[^/]*_(?:ply|pointcept)/)[^/]+\.json")


@dataclass(frozen=True)
class Cloud:
    name: str
    files: Sequence[Member]  # An S3DIS room has one for each object.
    split: str = WHOLE
    label_file: Member | None = None
    path: str = ""  # From the source's root, with any wrapper and its suffix.


class _Listed(NamedTuple):
    path: str  # From the source's root.
    file: Member


def _files_in(place: Path, is_one_of_several: bool) -> Iterator[_Listed]:
    if place.is_file() and not archives.is_packed(place):
        file = Member.at(place)
        if not file.name.lower().endswith(SUFFIXES):
            raise DataError(f"{place}: expected a file that ends in {', '.join(SUFFIXES)}.")
        yield _Listed(file.name, file)
        return
    source = Source.at(place)
    names = list(source.walk())
    ours = tuple({found[1] for found in map(_OUR_MANIFEST.fullmatch, names) if found})
    prefix = f"{archives.SUFFIX.sub('', source.path.name)}/" if is_one_of_several else ""
    doubtful = []
    for name in names:
        is_wanted = name.lower().endswith((*SUFFIXES, ".label")) and not name.startswith(ours)
        document = _DOCUMENT.fullmatch(posixpath.basename(name))
        if is_wanted and not document:
            yield _Listed(prefix + name, source.member(name))
        elif is_wanted and document and document[1]:
            doubtful.append(name)
    if doubtful:
        log.warning("Took %s for notes. Rename any that is a cloud.", some_of_them(doubtful))


def _whole_path(file: Member) -> str:
    return f"{Path(str(file.source)).as_posix()}/{file.name}"


def _rooms(files: Sequence[_Listed]) -> list[Cloud]:
    rooms = defaultdict[str, list[Member]](list)
    for _, file in files:
        found = scenes.S3DIS_OBJECT.search(path := _whole_path(file))
        if found and not path.endswith(scenes.S3DIS_DUPLICATE):
            if any(own.path.name == file.path.name for own in rooms[found[1]]):
                raise DataError(f"The source has {found[1]} twice. Name one copy of S3DIS.")
            rooms[found[1]].append(file)
    return [
        Cloud(name, own, "val" if fnmatchcase(name, scenes.S3DIS_VAL) else TRAIN)
        for name, own in sorted(rooms.items())
    ]


def _labels_outside(scan: Member) -> Member | None:
    """For a source that is just `velodyne`, or a file in it."""
    path = scan.path.parent.with_name("labels") / f"{scan.path.stem}.label"
    return Member.at(path) if path.is_file() else None


def _labels_beside(cloud: Member) -> Member | None:
    stem = posixpath.splitext(cloud.name)[0]
    files = (cloud.source.member(stem + suffix) for suffix in (".labels", ".LABELS", ".Labels"))
    return next((file for file in files if file.stamp is not None), None)


def _warn_of_others(layout: str, clouds: Sequence[Cloud], files: Sequence[_Listed]) -> None:
    """S3DIS also has each room as one text file."""
    used = {file for cloud in clouds for file in cloud.files}
    others = [
        path
        for path, file in files
        if file not in used and not _LAYOUTS_OWN.search(_whole_path(file))
    ]
    if others:
        log.warning("Left out %s, as no part of %s.", some_of_them(others), layout)


def _sweeps(files: Sequence[_Listed]) -> list[Cloud]:
    matches = ((scenes.KITTI_FILE.search(_whole_path(file)), file) for _, file in files)
    known = {found.groups(): file for found, file in matches if found}
    has_labels = any(folder == "labels" for _, folder, _ in known)
    clouds = []
    for (sequence, folder, scan), file in sorted(known.items()):
        if folder == "velodyne":
            split = scenes.kitti_split(int(sequence))
            labels = known.get((sequence, "labels", scan)) or _labels_outside(file)
            if has_labels and not labels and split != "test":
                labels = Member(file.source, f"sequences/{sequence}/labels/{scan}.label", 0, None)
            clouds.append(Cloud(f"sequences/{sequence}/velodyne/{scan}", [file], split, labels))
    return clouds


def _is_split_list(file: Member) -> bool:
    """`train.txt` may as well be a cloud."""
    stem, suffix = posixpath.splitext(file.path.name)
    if not (_LIST_STEM.fullmatch(stem) and suffix.lower() in (".txt", ".csv")):
        return False
    rows = [words_of(entry) for _, entry in TextTable.head_of(file).lines()]
    return not any(
        len(row) > 2 and all(re.match(r"[+-]?\.?\d", word) for word in row[:3]) for row in rows
    )


def _by_lists(clouds: list[Cloud], lists: Sequence[Member]) -> list[Cloud]:
    keys = defaultdict[str, set[int]](set)
    for number, cloud in enumerate(clouds):
        for key in (
            cloud.path,
            cloud.name,
            cloud.files[0].path.name,
            posixpath.basename(cloud.name),
        ):
            keys[fold(key)].add(number)
        keys[fold(cloud.name + cloud.files[0].path.suffix)].add(number)
        keys[fold(cloud.files[0].path.as_posix())].add(number)

    def named(entry: str) -> set[int]:
        return keys.get(fold(posixpath.normpath(entry.replace("\\", "/"))), set())

    def is_title(entry: str) -> bool:
        like_a_name = r"/|\.\w" if " " in entry else r"[\d/]|\.\w"
        return not (named(entry) or re.search(like_a_name, entry))

    splits: dict[int, str] = {}
    for file in lists:
        split = _LIST_STEM.sub(r"\1", file.path.stem).lower()
        table = TextTable.read(file)

        for line, entry in table.entries(is_title):
            if len(found := named(entry)) != 1:
                raise table.wrong(
                    line, f"the name of exactly one cloud, such as {clouds[0].name}", entry
                )
            if splits.setdefault(min(found), split) != split:
                raise DataError(
                    f"{file.name}, line {line}: {entry} is in {splits[min(found)]} too."
                )
    if unlisted := [cloud.name for number, cloud in enumerate(clouds) if number not in splits]:
        log.warning("No split's list names %s, so they are left out.", some_of_them(unlisted))
    return [replace(clouds[number], split=split) for number, split in sorted(splits.items())]


def _wrapper(paths: Sequence[str], keeps_a_folder: bool) -> str:
    """The folders above all files, down to the first that means something."""
    steps = posixpath.commonpath([posixpath.dirname(path) for path in paths]).split("/")
    if keeps_a_folder and any(posixpath.dirname(path) == "/".join(steps) for path in paths):
        steps.pop()
    telling = (
        n
        for n, s in enumerate(steps)
        if not s or SPLIT_NAME.fullmatch(s) or s in scenes.KITTI_FOLDERS
    )
    return "".join(f"{step}/" for step in steps[: next(telling, len(steps))])


def _loose(files: Sequence[_Listed], keeps_a_folder: bool) -> list[Cloud]:
    wrapper = _wrapper([path for path, _ in files], keeps_a_folder)
    clouds = dict[str, Cloud]()
    for path, file in sorted(files, key=lambda each: each.path):
        name = posixpath.splitext(path.removeprefix(wrapper))[0]
        if name in clouds:
            raise DataError(
                f"{clouds[name].path} and {path} would have one name. Convert one of them."
            )
        split = next(filter(SPLIT_NAME.fullmatch, name.lower().split("/")[:-1]), WHOLE)
        clouds[name] = Cloud(name, [file], split, _labels_beside(file), path)
    return list(clouds.values())


def _by_globs(clouds: list[Cloud], globs: Globs) -> list[Cloud]:
    def matches(cloud: Cloud, glob: str) -> bool:
        """A glob may also give just the file's name, or a folder above it."""
        suffix = cloud.files[0].path.suffix
        paths = cloud.name, cloud.name + suffix, cloud.path, posixpath.basename(cloud.name + suffix)
        return any(fnmatchcase(fold(p), fold(g)) for p in paths for g in (glob, f"{glob}/*"))

    for split, glob in globs:
        if not any(matches(cloud, glob) for cloud in clouds):
            names = some_of_them([cloud.name for cloud in clouds])
            raise DataError(f"--split {split}={glob} matches no cloud. Their names are {names}.")
    return [replace(c, split=next((s for s, g in globs if matches(c, g)), TRAIN)) for c in clouds]


def _warn_of_leaks(before: Sequence[Cloud], after: Sequence[Cloud]) -> None:
    leaked = [
        old.name
        for old, new in zip(before, after, strict=True)
        if new.split == TRAIN and old.split != WHOLE and not old.split.startswith(TRAIN)
    ]
    if leaked:
        log.warning(
            "No --split matches %s, so train gets them, though the source holds them out.",
            some_of_them(leaked),
        )


def find_clouds(
    places: Sequence[Path], globs: Globs, not_clouds: Sequence[Path], by_folder: bool
) -> tuple[str, list[Cloud], list[Member]]:
    """The layout, the clouds, and the lists of splits."""
    files = [each for place in places for each in _files_in(place, len(places) > 1)]
    files = [f for f in files if not any(f.file.path.is_relative_to(p) for p in not_clouds)]
    layout, lists = FILES, list[Member]()
    if clouds := _rooms(files):
        layout = S3DIS
    elif clouds := _sweeps(files):
        layout = KITTI
    else:
        lists = [file for _, file in files if _is_split_list(file)]
        if labels := [path for path, _ in files if path.lower().endswith(".label")]:
            log.warning(
                "Left out %s. SemanticKITTI's labels are read from sequences/NN/labels, and labels "
                "as text from a .labels file.",
                some_of_them(labels),
            )
        files = [f for f in files if f.file not in lists and not f.path.lower().endswith(".label")]
        if not files:
            raise DataError(
                f"{some_of_them(list(map(str, places)))} holds no file that ends in "
                f"{', '.join(SUFFIXES)}. To try dsprep, run `dsprep sample clouds DIR`."
            )
        clouds = _loose(files, by_folder)
        if lists and not globs:
            clouds = _by_lists(clouds, lists)
    if layout != FILES:
        _warn_of_others(layout, clouds, files)
    if globs:
        chosen = _by_globs(clouds, globs)
        if layout != S3DIS:  # Each of its areas is held out in turn.
            _warn_of_leaks(clouds, chosen)
        return layout, chosen, lists
    if (loose := [c.name for c in clouds if c.split == WHOLE]) and len(loose) < len(clouds):
        raise DataError(
            f"Some clouds are in the folder of a split, but not {some_of_them(loose)}. Move those, "
            "or choose the splits with --split."
        )
    return layout, clouds, lists
