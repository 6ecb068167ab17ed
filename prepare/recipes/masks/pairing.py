"""Tells which mask belongs to which image, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.source import fold
from prepare.messages import some_of_them
from prepare.recipes.masks.tree import File, Pictures

_ENDING_START = re.compile(r"[_.-](?=[^/]*$)")
_MASK_ENDING = re.compile(r"[_.-](mask|label|gt|seg|segmentation)s?$")
_NUMBER_ENDING = re.compile(r"[\d_.-]+")
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".jpe")


class Match(NamedTuple):
    name: str
    image: File
    mask: File | None


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    """Each way to cut an ending off it, the shortest ending first."""
    for found in reversed(list(_ENDING_START.finditer(name, 1))):
        yield name[: found.start()], name[found.start() :]


def _shared_endings(names: Sequence[str]) -> list[str]:
    endings = (ending for _, ending in _cuts(names[0])) if names else ()
    return ["", *(end for end in endings if all(name.endswith(end) for name in names))]


def _best_endings(images: Sequence[str], masks: Sequence[str]) -> tuple[str, str]:
    """Those that pair the most files. Two numbers would pair `frame_1` with `frame_2`."""
    best, most = ("", ""), 0
    for endings in product(_shared_endings(images), _shared_endings(masks)):
        if not all(map(_NUMBER_ENDING.fullmatch, endings)):
            keys = {name.removesuffix(endings[0]) for name in images}
            if (count := len(keys & {name.removesuffix(endings[1]) for name in masks})) > most:
                best, most = endings, count
    return best


def _keyed(images: Pictures, masks: Pictures) -> list[list[str]]:
    """The names less their endings. Letter case counts only where it tells images apart."""
    names = [[fold(name) for name, _ in pictures] for pictures in (images, masks)]
    if len(set(names[0])) < len({name for name, _ in images}):
        names = [[name for name, _ in pictures] for pictures in (images, masks)]
    endings = _best_endings(*names)
    return [[n.removesuffix(end) for n in own] for own, end in zip(names, endings, strict=True)]


def _masks_by_image(images: Pictures, masks: Pictures) -> tuple[list[list[File]], list[bool]]:
    """For each image: the masks that have its name or extend it, and whether one has its name."""
    image_keys, mask_keys = _keyed(images, masks)
    known, found = set(image_keys), defaultdict[str, list[File]](list)
    for key, (_, file) in zip(mask_keys, masks, strict=True):
        starts = [key, *(start for start, _ in _cuts(key))]
        if owner := next((start for start in starts if start in known), None):
            found[owner].append(file)
    exact = set(mask_keys)
    return [found[key] for key in image_keys], [key in exact for key in image_keys]


def go_together(images: Pictures, masks: Pictures) -> bool:
    return any(_masks_by_image(images, masks)[0])


def match(images: Pictures, masks: Pictures) -> list[Match]:
    seen: dict[str, File] = {}
    for name, file in images:
        if (other := seen.setdefault(name, file)) != file:
            raise DataError(f"{other.name} and {file.name} would have one name. Keep one of them.")
    matches = []
    for (name, image), own, is_exact in zip(images, *_masks_by_image(images, masks), strict=True):
        if len(own) > 1:
            raise DataError(
                f"{image.name} has {len(own)} masks: {some_of_them([file.name for file in own])}. "
                "Put one for each image into a folder, and name it with --masks."
            )
        matches.append(Match(name, image, own[0] if is_exact else None))
    return sorted(matches, key=lambda each: each.name)


def separate(pictures: Pictures) -> tuple[Pictures, Pictures]:
    """The images and the masks of one folder."""
    names = Counter(fold(name) for name, _ in pictures)
    if 2 * len([count for count in names.values() if count > 1]) > len(names):
        are_masks = [not file.name.lower().endswith(_JPEG_SUFFIXES) for _, file in pictures]
    else:
        endings = Counter(end for name in names for start, end in _cuts(name) if start in names)
        endings |= Counter(found[0] for found in map(_MASK_ENDING.search, names) if found)
        most = max(endings.values(), default=0)
        usual = tuple(ending for ending, count in endings.items() if 2 * count > most)
        are_masks = [fold(name).endswith(usual) for name, _ in pictures]
    marked = list(zip(pictures, are_masks, strict=True))
    return [p for p, is_mask in marked if not is_mask], [p for p, is_mask in marked if is_mask]
