"""Finds a YOLO set: each split's images, and the label file that each image's path leads to."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.images.annotations.record import Annotated
from prepare.formats.images.annotations.yolo import Description, Pose, read_description, read_labels
from prepare.formats.images.files import is_image
from prepare.formats.source import Member, fold
from prepare.formats.tables import TextTable
from prepare.messages import log, some_of_them
from prepare.recipes.annotated.listing import Listing, split_in, stem_of
from prepare.recipes.annotated.sets import AnnotatedSet, Facts, Fault
from prepare.recipes.class_file import read_classes
from prepare.sources.inputs import AnyInput
from prepare.sources.splits import TRAIN, WHOLE, is_for_training
from prepare.storage.urls import absolute, common_folder

MARK = re.compile(rb"(?ims)^\W*names\W? *:|^nc *:.*^train *:|^train *:.*^nc *:")
CLASS_LISTS = "classes.txt", "obj.names"  # Of Label Studio and labelImg; of CVAT and Darknet.

_USUAL_SPLITS = "train", "val", "valid", "test"
_LAST_IMAGES = re.compile(r"(|.*/)(?:jpeg)?images/(.*)", re.IGNORECASE | re.DOTALL)
_NO_LABELS = re.compile(r"classes|readme.*|licen[cs]e.*|requirements")


class YoloLabels(NamedTuple):
    pose: Pose | None

    def annotations(self, input: AnyInput) -> Annotated:
        return read_labels(input.files[1] if len(input.files) > 1 else None, self.pose)


def labels_of(image: str, listing: Listing) -> str | None:
    """In the folder `labels` that matches its last folder `images`, or else beside it."""
    beside = f"{image.rpartition('.')[0]}.txt"
    within = _LAST_IMAGES.fullmatch(beside)
    return (within and listing.get(f"{within[1]}labels/{within[2]}")) or listing.get(beside)


def _endings(path: str) -> Iterator[str]:
    """The longest first. Any part of a path may be of another machine."""
    steps = [step for step in path.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    return ("/".join(steps[first:]) for first in range(len(steps)))


def folder_of(file: Path) -> Path:
    """The folder with a YAML file's data: its own, or the one elsewhere that it names."""
    description, own = read_description(Member.at(file)), absolute(file).parent
    entries = [entry for entries in description.splits.values() for entry in entries]
    places = [absolute(own / description.path / entry) for entry in entries]
    outside = [place for place in places if place.exists() and own not in place.parents]
    endings = (end for entry in entries for end in _endings(f"{description.path}/{entry}"))
    if not outside or any((own / ending).exists() for ending in endings):
        return own
    shared = common_folder([place.parent for place in outside])
    return shared.parent if shared.name.lower() == "images" else shared


class _Places:
    """Finds the images that a split's entry in the YAML file stands for."""

    def __init__(self, listing: Listing, root: str, path: str) -> None:
        self._listing, self._root, self._path = listing, root, path
        self._by_folder = defaultdict[str, list[str]](list)  # At any depth.
        for image in listing.images:
            steps = fold(image).split("/")
            for depth in range(len(steps)):
                self._by_folder["/".join(steps[:depth])].append(image)
        self.lists = list[Member]()

    def _candidates(self, entry: str, start: str) -> Iterator[str]:
        """A path that leaves the YAML file's folder is meant literally only as the last resort."""
        joined = posixpath.join(start, entry).replace("\\", "/")
        endings = [posixpath.join(self._root, ending) for ending in _endings(joined)]
        yield from endings[: len(list(_endings(start))) + 1]
        yield posixpath.normpath(posixpath.join(self._root, joined))
        yield from endings

    def _listed(self, path: str) -> list[str]:
        self.lists.append(file := self._listing.member(path))
        folder, images = posixpath.dirname(path), []
        for _, entry in TextTable.read(file).file_names(is_image):
            places = [posixpath.join(folder, entry), *self._candidates(entry, self._path)]
            found = filter(None, map(self._listing.get, places))
            images.append(next(found, f"{entry} (listed in {file.name})"))
        return images

    def images(self, entry: str) -> list[str]:
        for place in self._candidates(entry, self._path):
            if found := self._by_folder.get("" if place == "." else fold(place)):
                return found
            if (file := self._listing.get(place)) and not is_image(file):
                return self._listed(file)
        return []


def _by_description(
    whole: AnnotatedSet, listing: Listing, description: Description, root: str
) -> dict[str, list[str]]:
    places, splits = _Places(listing, root, description.path), dict[str, list[str]]()
    origin, nowhere = whole.texts[0].name if whole.texts else "The set", dict[str, str]()
    for split, entries in description.splits.items():
        found = [places.images(entry) for entry in entries]
        if not any(found):
            nowhere[split] = entries[0]
        elif not all(found):
            raise DataError(
                f"{origin}: its {split} has {entries[found.index([])]}, which leads to no image. "
                "Mend or delete that entry."
            )
        else:
            splits[split] = list(dict.fromkeys(image for own in found for image in own))
    if not splits:
        raise DataError(
            f"{origin}: {some_of_them([*nowhere.values()])} lead to no image below its folder. If "
            "its paths are right, give that file itself as the source."
        )
    for split, entry in nowhere.items():
        log.warning("Left out the %s split: %s, in %s, leads to no image.", split, entry, origin)
    for split in [name for name in splits if name != TRAIN and splits[name] == splits.get(TRAIN)]:
        log.warning("Left out the %s split: %s gives it the images of train.", split, origin)
        del splits[split]
    whole.texts += places.lists
    return splits


def _by_folders(whole: AnnotatedSet, listing: Listing, root: str) -> dict[str, list[str]]:
    """Darknet and CVAT have a list for each split. Otherwise the folders' names tell."""
    lists = {name: listing.get(posixpath.join(root, f"{name}.txt")) for name in _USUAL_SPLITS}
    splits = {name: [f"{name}.txt"] for name, path in lists.items() if path}
    if splits:
        return _by_description(whole, listing, Description({}, ".", splits, None, None), root)
    by_split = defaultdict[str, list[str]](list)
    labelled = {posixpath.dirname(image) for image in listing.images if labels_of(image, listing)}
    for image in listing.images:
        if posixpath.dirname(image) in labelled or _LAST_IMAGES.fullmatch(image):
            by_split[split_in(image)].append(image)
    return by_split


def _stray_labels(
    listing: Listing, labels: dict[str, str | None], texts: list[Member]
) -> list[str]:
    """The label files that belong to no image."""
    used = set(filter(None, labels.values()))
    folders = set(map(posixpath.dirname, used))
    return [
        path
        for path in listing.ending_in(".txt")
        if path not in used
        and (posixpath.dirname(path) in folders or "labels" in fold(path).split("/")[:-1])
        and not (_NO_LABELS.fullmatch(stem_of(path)) or listing.is_excluded(path))
        and listing.member(path) not in texts
    ]


def _add_inputs(
    whole: AnnotatedSet, listing: Listing, splits: dict[str, list[str]], pose: Pose | None
) -> None:
    labels = {image: labels_of(image, listing) for image in listing.images}
    strays = _stray_labels(listing, labels, whole.texts)
    stray_by_stem, facts = {stem_of(path): path for path in strays}, YoloLabels(pose)
    for split, images in splits.items():
        if not any(map(labels.get, images)) and (split == WHOLE or is_for_training(split)):
            raise DataError(
                f"No image of the {split} split has a label file. For {images[0]}, dsprep looks "
                "beside it, and in a folder labels in place of images."
            )
        for image in images:
            if own := labels.get(image):
                whole.inputs.append(listing.input(image, split, facts, listing.member(own)))
            elif not listing.is_ours(image):
                names = stem_of(image), fold(posixpath.basename(image))
                stray = next(filter(None, map(stray_by_stem.get, names)), None)
                problem = f"{image}: it has no label file, and {stray} has no image. Move that file"
                known: Facts = Fault(problem) if stray else facts
                whole.inputs.append(listing.input(image, split, known))
    listed = {image for images in splits.values() for image in images}
    others = [image for image in listing.images if image not in listed]
    labelled = [image for image in others if labels[image]]
    listing.warn_of(labelled, "labelled image", "that no split names")
    listing.warn_of([i for i in others if not labels[i]], "image", "that no split names")
    listing.warn_of(strays, "label file", "with no image")


def find_yolo(whole: AnnotatedSet, listing: Listing, files: Sequence[tuple[str, Member]]) -> None:
    """`files` has the YAML file or the list of classes, with its path. It may have neither."""
    description, root = Description({}, ".", {}, None, None), ""
    for path, file in files:
        whole.texts.append(file)
        root = posixpath.dirname(path)
        if path.lower().endswith((".yaml", ".yml")):
            description = read_description(file)
            whole.classes = description.classes
        else:
            whole.classes = dict(enumerate(read_classes(file).names))
    if description.joints:
        whole.joints = dict.fromkeys(description.classes, description.joints)
    if description.splits:
        splits = _by_description(whole, listing, description, root)
    else:
        splits = _by_folders(whole, listing, root)
    _add_inputs(whole, listing, splits, description.pose)
