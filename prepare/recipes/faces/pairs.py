"""Cuts a verification set into parts, and turns each part into blocks."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prepare.cache.table import Table, files
from prepare.engine.recipe import Block, cut
from prepare.errors import DataError
from prepare.formats.images import pair_pack
from prepare.formats.images.face_lists import equal_folds
from prepare.formats.source import Member
from prepare.recipes.faces.find import FaceSet, LoosePairs
from prepare.recipes.faces.part import BLOCK_BYTES, PART_FILES, FacePart, Gathered, Image


def _block(gathered: Gathered) -> Block:
    if not gathered.values:
        return gathered.block(None)
    same, folds = zip(*gathered.values, strict=True)
    arrays = {"same": np.array(same, bool), "fold": np.array(folds, np.int32)}
    arrays |= files("left", gathered.images[::2]) | files("right", gathered.images[1::2])
    kinds = ["same" if flag else "different" for flag in same]
    by_fold = Counter(f"{fold} {kind}" for fold, kind in zip(folds, kinds, strict=True))
    return gathered.block(Table(arrays), classes=Counter(kinds), folds=by_fold)


def _blocks(
    part: FacePart, images: Sequence[Image], same: Sequence[bool], folds: Sequence[int]
) -> Iterator[Block]:
    gathered, size = Gathered(part.splits[0], part.bits), 0
    for pair, value in enumerate(zip(same, folds, strict=True)):
        size += gathered.add(images[2 * pair : 2 * pair + 2], value)
        if size >= BLOCK_BYTES or pair == len(same) - 1:
            yield _block(gathered)
            gathered, size = Gathered(part.splits[0], part.bits), 0


@dataclass(frozen=True)
class _Pack(FacePart):
    file: Member

    def blocks(self) -> Generator[Block, None, None]:
        try:
            contents, same = pair_pack.read(self.file)
        except DataError as error:
            raise DataError(
                f"{error}. If it is something else, leave it out with --exclude."
            ) from None
        images = [Image(f"{self.file.name}, image {n}", data) for n, data in enumerate(contents)]
        yield from _blocks(self, images, same, equal_folds(len(same)))


@dataclass(frozen=True)
class _Files(FacePart):
    files: Sequence[Member]
    same: Sequence[bool]
    folds: Sequence[int]

    def blocks(self) -> Generator[Block, None, None]:
        images = [Image(file.name, file) for file in self.files]
        yield from _blocks(self, images, self.same, self.folds)


def plan(found: FaceSet, split: str) -> list[FacePart]:
    if not isinstance(found, LoosePairs):
        (file,) = found.files
        return [_Pack((split,), file.size, file.size // 2, file)]
    images, parts = found.images, list[FacePart]()
    sizes = [left.size + right.size for left, right in zip(images[::2], images[1::2], strict=True)]
    for rows, size in cut(sizes, PART_FILES // 2, BLOCK_BYTES):
        own = images[2 * rows.start : 2 * rows.stop]
        parts.append(_Files((split,), size, size, own, found.same[rows], found.folds[rows]))
    return parts
