"""Converts Cityscapes' frames and labels.

The raw data has `leftImg8bit/<split>/<city>/<name>_leftImg8bit.png`, and under `gtFine` or
`gtCoarse` each frame's `labelIds` and `instanceIds` maps. Each type comes in a zip of its own.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from prepare.cache.manifest import NUMBERS, PICTURE, Counts, Manifest
from prepare.engine.recipe import Blocks, Found, Part, Recipe, Split
from prepare.errors import DataError
from prepare.formats.images import Size
from prepare.formats.images.cityscapes import (
    FRAMES,
    TRAIN_CLASSES,
    VOID,
    SetScheme,
    scheme_by_name,
)
from prepare.formats.source import Member
from prepare.messages import count_text, log, some_of_them
from prepare.recipes.cityscapes.find import Frame, Tree, find_tree
from prepare.recipes.cityscapes.listed import list_file, listed_frames
from prepare.recipes.cityscapes.settings import USUAL_SPLITS, Settings
from prepare.recipes.function import public_function
from prepare.recipes.image_folder import warn_of_repeats
from prepare.recipes.masks.columns import (
    PART_FRAMES,
    PART_PIXELS,
    announce_size,
    picture_details,
)

_ENCODED = {"image": PICTURE, "label": NUMBERS, "instance": NUMBERS}


@dataclass(frozen=True)
class FrameSplit(Split):
    frames: Sequence[Frame]
    unused_labels: int
    unnamed_labels: Sequence[Member] = ()  # Of all splits: those whose names tell no scheme.


@dataclass(frozen=True)
class Frames(Part):
    frames: Sequence[Frame]
    size: Size
    scheme: SetScheme | None


def _require_apart(splits: Sequence[FrameSplit]) -> None:
    trained = {f.image for split in splits if split.name.startswith("train") for f in split.frames}
    for split in (split for split in splits if not split.name.startswith("train")):
        if shared := [frame.name for frame in split.frames if frame.image in trained]:
            raise DataError(
                f"Training and {split.name} share frames: {some_of_them(shared)}. A score on those "
                "would be false. Keep each in one list, or convert only one split, with --split."
            )


class Cityscapes(Settings, Recipe[FrameSplit, Frames]):
    def find(self) -> Found[FrameSplit]:
        tree = find_tree(self.source, self.lists)
        present = [
            split
            for split in USUAL_SPLITS
            if (list_file(self.lists, split) if self.lists else tree.has(FRAMES, split))
        ]
        splits = [self._split(tree, name) for name in self.split or present or ["train"]]
        _require_apart(splits)
        labels = (frame.label for split in splits for frame in split.frames if frame.label)
        unnamed = [label for label in labels if not scheme_by_name(label.name)]
        splits = [replace(split, unnamed_labels=unnamed) for split in splits]
        return Found(tree.home, self._stem("work"), splits)

    def _stem(self, split: str) -> str:
        scale = f"_x{self.scale}" if self.scale != 1 else ""
        side = f"_max{self.max_side}" if self.max_side else ""
        return f"cityscapes_{split}{'_coarse' if self.coarse else ''}{scale}{side}"

    def _split(self, tree: Tree, name: str) -> FrameSplit:
        if not self.lists:
            frames, unused = tree.frames(self, name)
        elif listing := list_file(self.lists, name):
            frames, unused = listed_frames(listing, tree, self, name), 0
        else:
            raise DataError(f"{self.lists} has no {name}.txt. Add it, or choose another --split.")
        files = [file for frame in frames for file in frame.files]
        return FrameSplit(
            name,
            files,
            [kind.name for kind in self.classes],
            frames,
            unused,
            stem=self._stem(name),
            settings=self.recorded(*self.shrinking.unused("max_side")),
            version=2 if self.lists else 1,  # Version 2 reads listed labels by one scheme.
            encoded=_ENCODED if self.store == "encoded" else {},
        )

    def plan(self, splits: Sequence[FrameSplit]) -> Sequence[Frames]:
        from prepare.recipes.cityscapes.frames import (
            require_official_ids,
            scheme_of_set,
            usual_size,
        )

        require_official_ids(
            [f.label for s in splits if s.name != "test" for f in s.frames if f.label]
        )
        if scheme := scheme_of_set(splits[0].unnamed_labels):
            log.info("Labels are read as %s, as the values of %s show.", *scheme)
        warn_of_repeats((frame.image for split in splits for frame in split.frames), "frame")
        return [
            part for split in splits for part in self._plan(split, usual_size(split.frames), scheme)
        ]

    def _plan(self, split: FrameSplit, size: Size, scheme: SetScheme | None) -> Sequence[Frames]:
        parts = []
        pixels = math.prod(size)
        kept = math.prod(self.shrinking.size_of(size))
        step = min(PART_FRAMES, max(1, PART_PIXELS // pixels))
        for start in range(0, len(split.frames), step):
            frames = split.frames[start : start + step]
            source = sum(file.size for frame in frames for file in frame.files)
            raw = len(frames) * kept * (6 if self.instances else 4)
            output = raw if self.store == "raw" else source * kept // pixels
            parts.append(Frames((split.name,), source, output, frames, size, scheme))
        total = sum(part.output_bytes for part in parts)
        announce_size(split.stem, self.store, total, len(split.frames), "frame")
        if split.unused_labels:
            labels = count_text(split.unused_labels, "label")
            log.warning("The %s split has %s without a frame, left out.", split.name, labels)
        return parts

    def convert(self, part: Frames, scratch: Path) -> Blocks:
        from prepare.recipes.cityscapes.frames import read_frame
        from prepare.recipes.masks.layers import sample_blocks

        read = partial(read_frame, size=part.size, settings=self, scheme=part.scheme)
        names = dict(enumerate(kind.name for kind in self.classes))
        if self.labels == "train":
            names[VOID] = "void"
        return sample_blocks(part.splits[0], part.frames, read, self.store, names)

    def details(self, split: FrameSplit, counts: Counts) -> dict[str, Any]:
        return picture_details(counts, [kind.colour for kind in self.classes])

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        split, pixels = manifest["split"], manifest["counts"]["pixels"]
        if not any(pixels[kind.name] for kind in TRAIN_CLASSES):
            yield f"The {split} split has no usable labels: no pixel has an evaluated class."
        elif split == "test":
            yield "The official test split has no usable labels, so the ones here are not its own."


cityscapes = public_function("cityscapes", Cityscapes)
