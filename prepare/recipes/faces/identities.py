"""A training set as a folder of images for each identity."""

import re
from collections.abc import Iterable
from contextlib import suppress

from prepare.errors import DataError
from prepare.formats.images.files import HEAD_BYTES, IMAGE_SUFFIXES, is_image, starts_like_an_image
from prepare.formats.source import Member, Source
from prepare.recipes.image_folder import is_preview
from prepare.sources.splits import SPLIT_NAME, training_first
from prepare.storage.urls import absolute

_PROBED_FOLDERS = 20
_PLAINLY_OTHER = (".h5", ".txt", ".csv", ".json", ".xml", ".db", ".ini", ".npy", ".md")
_NO_PERSON = re.compile(
    rf"({SPLIT_NAME.pattern})|(jpeg)?images|imgs|masks|labels|annotations|segmentation\w+", re.I
)


def _images(folder: Source, names: Iterable[str]) -> list[str]:
    """A folder that starts with one of dsprep's own previews is searched for more of them."""
    images = list(filter(is_image, names))
    if images and images[0].lower().endswith(".png") and is_preview(folder.member(images[0])):
        return [name for name in images if not is_preview(folder.member(name))]
    return images


def has_identities(folder: Source) -> bool:
    """One folder of images is more likely a wrapper, or a list's."""
    names = folder.names(folders=True)
    probed = map(folder.inside, names[:: max(1, len(names) // _PROBED_FOLDERS)])
    return len([each for each in probed if _images(each, each.names(folders=False))]) > 1


def _is_unnamed_image(file: Member) -> bool:
    """Scrapers save images under any suffix, or none."""
    with suppress(DataError), file.open() as stream:
        return starts_like_an_image(stream.read(HEAD_BYTES))
    return False


def _require_people(root: Source, names: Iterable[str]) -> None:
    for name in names:
        if _NO_PERSON.fullmatch(name) and name != "Val":  # That is also a given name.
            raise DataError(
                f"Each folder of {root} would be taken for one person, even {name}. Name the "
                "folder that holds the identities, or leave that one out with --exclude."
            )


def identities(root: Source) -> dict[str, list[Member]]:
    """The images of each folder that has any, by its name."""
    found = {}
    for name in root.names(folders=True):
        inside = list((folder := root.inside(name)).walk())
        images = _images(folder, inside)
        others = (p for p in inside if not p.lower().endswith(IMAGE_SUFFIXES + _PLAINLY_OTHER))
        if unnamed := {p for p in others if _is_unnamed_image(folder.member(p))}:
            images = list(filter(unnamed.union(images).__contains__, inside))
        if images and all("/" in path for path in images):
            raise DataError(
                f"{folder} holds only folders, while others beside it hold images. Name the "
                "folder that has one folder of images for each identity."
            )
        if images:
            found[name] = [root.member(f"{name}/{path}") for path in images]
    _require_people(root, found)
    return found


def numbered_like_other_splits(root: Source, names: list[str]) -> list[str]:
    """The names by label. A folder such as `val` goes on from the numbers of `train` beside it.

    Splits that have no person in common are numbered each on its own.
    """
    place = absolute(str(root))
    if root.is_archive or not SPLIT_NAME.fullmatch(place.name):
        return names
    earlier: dict[str, None] = {}
    with suppress(DataError):  # A folder that is closed to us.
        parent = Source.at(place.parent)
        splits = filter(SPLIT_NAME.fullmatch, parent.names(folders=True))
        for split in sorted(splits, key=lambda split: training_first(split.lower())):
            if split == place.name:
                break
            other = parent.inside(split)
            folders = other.names(folders=True)
            if not set(names).isdisjoint(folders):
                people = (n for n in folders if _images(other.inside(n), other.inside(n).walk()))
                earlier |= dict.fromkeys(people)
    return list(earlier | dict.fromkeys(names))
