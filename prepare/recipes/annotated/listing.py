"""All files of a set by their paths, and the rules that pair an image with its annotations."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from prepare.errors import DataError
from prepare.formats.images.files import is_image
from prepare.formats.source import Member, Source, fold, hiding
from prepare.messages import count_text, log, some_of_them
from prepare.recipes.annotated.sets import AnnotatedImage, Facts, Fault
from prepare.recipes.image_folder import is_preview
from prepare.recipes.tree import File, Tree
from prepare.sources.exclusion import Exclusion
from prepare.sources.inputs import Input
from prepare.sources.splits import SPLIT_NAME, WHOLE

_IMAGE_FOLDERS = "jpegimages", "images", "image", "imgs", "img"


def stem_of(path: str) -> str:
    return fold(posixpath.splitext(posixpath.basename(path))[0])


def split_in(path: str) -> str:
    """The name of the last folder on the way that is called like a split."""
    return next(filter(SPLIT_NAME.fullmatch, reversed(path.split("/")[:-1])), WHOLE).lower()


def _shared_ending(one: str, other: str) -> int:
    """How many of their last folders two paths have in common."""
    pairs = zip(*(fold(path).split("/")[-2::-1] for path in (one, other)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _image_folders(folder: str) -> Iterator[str]:
    """Where the images of a folder of annotations may be, the likeliest first."""
    yield folder
    steps = folder.split("/") if folder else []
    for place in reversed(range(len(steps))):
        if not SPLIT_NAME.fullmatch(steps[place]):
            yield from ("/".join([*steps[:place], n, *steps[place + 1 :]]) for n in _IMAGE_FOLDERS)
    yield from (posixpath.join(folder, name) for name in _IMAGE_FOLDERS)
    if steps and not SPLIT_NAME.fullmatch(steps[-1]):
        yield posixpath.dirname(folder)


class Listing:
    """It has the files that --exclude names too: an image must not outlive its labels."""

    def __init__(self, places: Sequence[Path], exclusion: Exclusion) -> None:
        def is_excluded_and_closed(source: Source, name: str) -> bool:
            path = source.path / name
            is_closed = os.path.exists(path) and not os.access(path, os.R_OK)
            return is_closed and exclusion.has_entry(source, name)

        self._exclusion = exclusion
        with hiding(is_excluded_and_closed if exclusion else None):
            tree = Tree(places)
        self._source, self._root = tree.sources[0], ""
        tops = tree.children(())
        is_wrapped = self._source.is_archive and len(tops) == 1 and not tree.files(())
        if is_wrapped and not SPLIT_NAME.fullmatch(tops[0][0]):
            self._root = f"{tops[0][0]}/"
        self.files = {
            "/".join([*folder, posixpath.basename(file.name)]): file
            for folder in [(), *tree.folders]
            for file in tree.files(folder)
        }
        self._folded = {fold(path): path for path in self.files}

    def get(self, path: str) -> str | None:
        """The path as it is listed. Letter case and backslashes make no difference."""
        path = posixpath.normpath(path.replace("\\", "/"))
        return path if path in self.files else self._folded.get(fold(path))

    def member(self, path: str) -> Member:
        """It may be missing."""
        return self.files.get(path, File(self._source, path)).member()

    def is_excluded(self, path: str) -> bool:
        return bool(self._exclusion) and self._exclusion.has_entry(*self.files[path])

    def ending_in(self, *suffixes: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[str]:
        return list(filter(is_image, self.files))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict[str, list[str]](list)
        for path in self.images:
            by_stem[stem_of(path)].append(path)
        return by_stem

    def images_named(self, name: str) -> list[str]:
        """In any folder. Those with the name's own suffix, if there are any."""
        name = fold(name.replace("\\", "/").rpartition("/")[2])
        found = self._by_stem.get(stem_of(name) if is_image(name) else name, [])
        return [path for path in found if fold(posixpath.basename(path)) == name] or found

    def images_near(self, folder: str, name: str) -> list[str]:
        """Those of this name that belong to a folder of annotations."""
        found = self.images_named(name)
        for place in _image_folders(fold(folder)) if found else ():
            if there := [path for path in found if fold(posixpath.dirname(path)) == place]:
                return there
        return []

    def images_like(self, path: str, name: str) -> list[str]:
        """Those of this name whose folders end most like the path's. This serves --images."""
        found = self.images_named(name)
        most = max((_shared_ending(path, image) for image in found), default=0)
        return [image for image in found if _shared_ending(path, image) == most]

    def input(self, path: str, split: str, facts: Facts, *more: Member) -> AnnotatedImage:
        """A holdout goes by a file's name in its own source, so a further source moves nothing."""
        file = self.member(path)
        group = file.name.removeprefix(self._root)
        return Input(path.removeprefix(self._root), split, (file, *more), facts, group)

    def warn_of(self, paths: Iterable[str], noun: str, problem: str) -> None:
        left = [path for path in paths if not (self.is_excluded(path) or self.is_ours(path))]
        if left:
            found = count_text(len(left), noun)
            log.warning("Left out %s %s: %s.", found, problem, some_of_them(left))

    def is_ours(self, path: str) -> bool:
        return "/" not in path and path.endswith(".png") and is_preview(self.member(path))


class Pairing:
    """Makes the inputs of a layout whose annotations name their images."""

    def __init__(self, listing: Listing, given: Listing | None) -> None:
        self._listing, self.images = listing, given or listing
        self._is_given = given is not None
        self._used = dict[str, str]()  # By image, its annotation file.

    def candidates(self, annotation: str, name: str) -> list[str]:
        if self._is_given:
            return self.images.images_like(annotation, name)
        return self.images.images_near(posixpath.dirname(annotation), name)

    def input(
        self, annotation: str, found: Sequence[str], split: str, facts: Facts
    ) -> AnnotatedImage:
        """It is a bad sample, unless one image was found that has no other annotations."""
        listing, file = self._listing, self._listing.member(annotation)
        if not found:
            problem = "its image is missing. If the images are elsewhere, pass --images"
            return listing.input(annotation, split, Fault(f"{file.name}: {problem}"))
        if len(found) > 1:
            facts = Fault(f"{file.name}: its image could be {' or '.join(found[:2])}. Keep one")
        elif not listing.is_excluded(annotation):
            other = self._used.setdefault(found[0], annotation)
            if other != annotation:
                facts = Fault(f"{other} and {annotation} both describe {found[0]}. Keep one")
        return self.images.input(found[0], split, facts, file)

    def warn_of_unpaired(self, inputs: Iterable[AnnotatedImage]) -> None:
        """Other folders hold other things, such as masks."""
        used = {(input.files[0].source, input.files[0].name) for input in inputs}
        stems = {stem_of(name) for _, name in used}
        folders = {posixpath.dirname(path) for path in self._used}
        unpaired = [
            path
            for path in self.images.images
            if self.images.files[path] not in used
            and (posixpath.dirname(path) in folders or stem_of(path) not in stems)
        ]
        self.images.warn_of(unpaired, "image", "without annotations")


def one_of(paths: Sequence[str], what: str) -> str:
    if len(paths) > 1:
        raise DataError(
            f"Found several {what}: {some_of_them(paths)}. Name one with --annotations, or leave "
            "the others out with --exclude."
        )
    return paths[0]
