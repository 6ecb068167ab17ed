"""Cuts a training set into parts, and turns each part into blocks for its splits."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.cache.table import Table, files
from prepare.engine.recipe import Block, cut
from prepare.errors import DataError
from prepare.formats.images import recordio
from prepare.formats.images.recordio import Damage, Faces
from prepare.formats.source import Member, reading_ahead
from prepare.messages import count_text, log
from prepare.recipes.faces.find import FaceSet, LooseFaces
from prepare.recipes.faces.pack import survey
from prepare.recipes.faces.part import BLOCK_BYTES, PART_FILES, FacePart, Gathered, Image
from prepare.recipes.faces.settings import Settings
from prepare.recipes.holdout import SplitNumbers, deal
from prepare.recipes.image_folder import warn_of_repeats
from prepare.recipes.splits import split_names


@dataclass(frozen=True)
class _Training(FacePart):
    split_numbers: SplitNumbers  # Of each image.

    @abstractmethod
    def _images(self) -> Iterator[tuple[Image, int] | tuple[str, str]]:
        """Each image with its label, or the name and the fault of what cannot be one."""

    def blocks(self) -> Generator[Block, None, None]:
        split_numbers = iter(self.split_numbers.tolist())
        gathered = [Gathered(s, self.bits) for s in self.splits]
        size = 0
        for image, label in self._images():
            if isinstance(image, str):
                for each in gathered:  # Nothing tells whose it would have been.
                    each.bad.append((image, str(label)))
            else:
                size += gathered[next(split_numbers, 0)].add([image], label)
            if size >= BLOCK_BYTES:
                yield from map(_block, gathered)
                gathered, size = [Gathered(split, self.bits) for split in self.splits], 0
        yield from map(_block, gathered)


def _block(gathered: Gathered) -> Block:
    if not gathered.values:
        return gathered.block(None)
    labels = np.array(gathered.values, np.int64)
    return gathered.block(Table({"label": labels, **files("image", gathered.images)}))


@dataclass(frozen=True)
class _Records(_Training):
    pack: Member
    start: int
    lost: str | None

    def _name(self, offset: int) -> str:
        return f"{self.pack.name}, byte {offset:,}"

    def _images(self) -> Iterator[tuple[Image, int] | tuple[str, str]]:
        with self.pack.open() as file:
            span = self.start, self.start + self.source_bytes, self.pack.size
            is_loose = not self.pack.source.is_archive
            for found in recordio.read_faces(file, *span, can_step_back=is_loose):
                if isinstance(found, Faces):
                    images = map(Image, map(self._name, found.offsets), found.images())
                    yield from zip(images, found.labels, strict=True)
                elif isinstance(found, Damage):
                    yield (name := self._name(found.offset)), f"{name}: {found.problem}"
        if self.lost:
            yield self.pack.name, self.lost


@dataclass(frozen=True)
class _Files(_Training):
    files: Sequence[Member]
    labels: Sequence[int]

    def _images(self) -> Iterator[tuple[Image, int] | tuple[str, str]]:
        coming = reading_ahead(self.files, lambda file: [file])
        for file, label in zip(coming, self.labels, strict=True):
            yield Image(file.name, file), label


def _split_numbers(labels: NDArray[Any], settings: Settings, stem: str) -> SplitNumbers:
    owners, count = np.arange(len(labels)), len(labels)
    if settings.holdout and settings.holdout_by == "identity":
        identities, owners = np.unique(labels, return_inverse=True)
        count = len(identities)
    if 0 < count <= len(settings.holdout):
        things = count_text(count, settings.holdout_by)
        raise DataError(f"{stem} has {things}, too few for {1 + len(settings.holdout)} splits.")
    return deal(settings.holdout, settings.seed, np.ones(count, bool))[owners]


def _identity_counts(labels: NDArray[Any], own: NDArray[Any]) -> dict[str, int]:
    images = np.unique(own, return_counts=True)[1]
    return {
        "identities": len(images),
        "classes": int(labels.max()) + 1,
        "fewest_images": int(images.min()),
        "most_images": int(images.max()),
    }


def _require_one_label_each(found: LooseFaces) -> None:
    first: dict[Member, int] = {}
    for file, label in zip(found.images, found.labels, strict=True):
        if first.setdefault(file, label) != label:
            raise DataError(
                f"{found.files[0].name} gives {file.name} both the labels {first[file]} and "
                f"{label}. Keep one of its lines."
            )


def plan(found: FaceSet, settings: Settings) -> list[FacePart]:
    splits, parts = split_names(settings.holdout), list[FacePart]()
    if isinstance(found, LooseFaces):
        labels = np.array(found.labels, np.int64)
        split_numbers = _split_numbers(labels, settings, found.stem)
        for rows, size in cut([file.size for file in found.images], PART_FILES, BLOCK_BYTES):
            parts.append(
                _Files(
                    splits, size, size, split_numbers[rows], found.images[rows], found.labels[rows]
                )
            )
        _require_one_label_each(found)
        warn_of_repeats(found.images, "image")
    else:
        pack = found.files[0]
        labels, cuts, doubts, lost = survey(*found.files)
        split_numbers = _split_numbers(labels, settings, found.stem)
        for (start, first), (stop, last) in pairwise(cuts):
            part = _Records(
                splits,
                source_bytes=stop - start,
                output_bytes=(stop - start) * 9 // 10,
                split_numbers=split_numbers[first:last],
                pack=pack,
                start=start,
                lost=lost if stop == pack.size else None,
            )
            parts.append(part)
        for doubt in doubts:
            log.warning("%s", doubt)
    if len(labels):
        if (identities := len(np.unique(labels))) <= labels.max():
            log.warning(
                "The labels of %s have gaps, and are kept: %s are in use, and a classifier needs "
                "%s classes.",
                found.stem,
                f"{identities:,}",
                f"{labels.max() + 1:,}",
            )
        untrained = (
            np.setdiff1d(labels, labels[split_numbers == 0]) if settings.holdout else labels[:0]
        )
        if len(untrained) and settings.holdout_by == "image":
            log.warning(
                "The holdout took every image of %s, such as label %d, so train lacks them.",
                count_text(len(untrained), "identity"),
                untrained[0],
            )
        known = {
            s: _identity_counts(labels, labels[split_numbers == n]) for n, s in enumerate(splits)
        }
        parts[0] = replace(parts[0], details=known)
    return parts
