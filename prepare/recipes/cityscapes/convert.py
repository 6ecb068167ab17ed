"""Converts Cityscapes' frames and labels.

The raw data has `leftImg8bit/<split>/<city>/<name>_leftImg8bit.png`, and under `gtFine` or
`gtCoarse` each frame's `labelIds` and `instanceIds` maps. Each type comes in a zip of its own.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import HDF5
from prepare.checks import some_of
from prepare.engine.options import Options
from prepare.engine.recipe import Block, Part, Recipe, Split
from prepare.errors import DataError
from prepare.formats.images.cityscapes import (
    FRAMES,
    SPLITS,
    TRAIN_CLASSES,
    SetScheme,
    scheme_by_name,
)
from prepare.formats.source import Member, reading_ahead
from prepare.messages import count_text, log, size_text
from prepare.recipes.cityscapes.find import Frame, Tree, find_tree
from prepare.recipes.cityscapes.listed import list_file, listed_frames
from prepare.recipes.cityscapes.settings import USUAL_SPLITS, Settings, Size
from prepare.recipes.image_folder import warn_of_repeats
from prepare.recipes.locate import Place, as_path, as_paths

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from prepare.cache.manifest import Manifest
    from prepare.engine.options import Keywords
    from prepare.engine.result import Result

_PART_PIXELS = 2**23  # Four official frames: 0.3 s of work.
_PART_FRAMES = 64
_PROBED_FRAMES = 5  # Enough that an odd file or two cannot decide the split's size.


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


@dataclass(frozen=True)
class Cityscapes(Settings, Recipe[FrameSplit, Frames]):
    name = "cityscapes"
    bulk = ("image",)

    @property
    def version(self) -> int:
        """Version 2 differs only for lists, whose labels it reads by one scheme."""
        return 2 if self.lists else 1

    def settings(self, split: FrameSplit) -> dict[str, Any]:
        return {
            "coarse": bool(self.coarse),
            "labels": self.labels,
            "instances": bool(self.instances),
            "scale": float(self.scale),
            "store": self.store,
        }

    def file_name(self, split: FrameSplit, format: str) -> str:
        scale = f"_x{self.scale}" if self.scale != 1 else ""
        return f"cityscapes_{split.name}{'_coarse' if self.coarse else ''}{scale}.h5"

    def find(self, sources: Sequence[Path]) -> tuple[Path, Sequence[FrameSplit]]:
        tree = find_tree(sources, self.lists)
        present = [
            split
            for split in USUAL_SPLITS
            if (list_file(self.lists, split) if self.lists else tree.has(FRAMES, split))
        ]
        splits = [self._split(tree, name) for name in self.splits or present or ["train"]]
        labels = (frame.label for split in splits for frame in split.frames if frame.label)
        unnamed = [label for label in labels if not scheme_by_name(label.name)]
        return tree.home, [replace(split, unnamed_labels=unnamed) for split in splits]

    def _split(self, tree: Tree, name: str) -> FrameSplit:
        if not self.lists:
            frames, unused = tree.frames(self, name)
        elif listing := list_file(self.lists, name):
            frames, unused = listed_frames(listing, tree, self, name), 0
        else:
            raise DataError(f"{self.lists} has no {name}.txt. Add it, or choose another --split.")
        files = [file for frame in frames for file in frame[1:] if file]
        return FrameSplit(name, files, [kind.name for kind in self.classes], frames, unused)

    def plan(self, splits: Sequence[FrameSplit]) -> Sequence[Frames]:
        from prepare.recipes.cityscapes.frames import scheme_of_set

        if scheme := scheme_of_set(splits[0].unnamed_labels):
            log.info("Labels are read as %s, as the values of %s show.", *scheme)
        warn_of_repeats((frame.image for split in splits for frame in split.frames), "frame")
        return [part for split in splits for part in self._plan(split, scheme)]

    def _plan(self, split: FrameSplit, scheme: SetScheme | None) -> Sequence[Frames]:
        size, parts = _usual_size(split.frames), []
        pixels, kept = math.prod(size), math.prod(self.scaled(size))
        step = min(_PART_FRAMES, max(1, _PART_PIXELS // pixels))
        for start in range(0, len(split.frames), step):
            frames = split.frames[start : start + step]
            source = sum(map(_source_bytes, frames))
            raw = len(frames) * kept * (6 if self.instances else 4)
            output = raw if self.store == "raw" else source * kept // pixels
            parts.append(Frames((split.name,), source, output, frames, size, scheme))
        name, total = self.file_name(split, HDF5), sum(part.output_bytes for part in parts)
        about = "" if self.store == "raw" else "about "
        frames_text = count_text(len(split.frames), "frame")
        log.info("%s will take %s%s, for %s.", name, about, size_text(total), frames_text)
        if split.unused_labels:
            labels = count_text(split.unused_labels, "label")
            log.warning("The %s split has %s without a frame, left out.", split.name, labels)
        return parts

    def convert(self, part: Frames, scratch: Path) -> Generator[Block, None, None]:
        """A block a frame, so that its pixels are never copied into a larger array."""
        from prepare.recipes.cityscapes.frames import as_table, count_frame, read_frame

        (split,), bad = part.splits, []
        for frame in reading_ahead(part.frames, lambda frame: frame[1:]):
            try:
                layers = read_frame(frame, part.size, self, part.scheme)
            except DataError as error:
                bad.append((frame.name, str(error)))
                continue
            table = as_table(frame.name, layers, self.store)
            yield Block(split, table, _source_bytes(frame), count_frame(layers, self))
        yield Block(split, None, bad=bad)

    def encoded(self) -> dict[str, str]:
        maps = dict.fromkeys(["label", "instance"][: 1 + self.instances], "numbers")
        return {"image": "picture", **maps} if self.store == "encoded" else {}

    def details(self, split: FrameSplit, counts: dict[str, dict[str, int]]) -> dict[str, Any]:
        sums, squares = counts.pop("sums"), counts.pop("squares")
        count = sum(counts["pixels"].values())
        return {
            "mean": [sums[c] / count for c in sums],
            "deviation": [
                math.sqrt(max(0, squares[c] * count - sums[c] ** 2)) / count for c in sums
            ],
            "palette": [list(kind.colour) for kind in self.classes],
        }

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        split, pixels = manifest["split"], manifest["counts"]["pixels"]
        if not any(pixels[kind.name] for kind in TRAIN_CLASSES):
            yield f"The {split} split has no usable labels: no pixel has an evaluated class."
        elif split == "test":
            yield "The official test split has no usable labels, so the ones here are not its own."


def _source_bytes(frame: Frame) -> int:
    return sum(file.size for file in frame[1:] if file)


def _usual_size(frames: Sequence[Frame]) -> Size:
    """What most of a few frames, spread over the split, say."""
    from prepare.recipes.cityscapes.frames import open_png

    sizes, step = Counter[Size](), max(1, len(frames) // _PROBED_FRAMES)
    for frame in [*frames[::step], *frames]:
        with suppress(DataError):  # Converting it will report it.
            sizes[open_png(frame.image).size] += 1
        if sizes.total() == min(_PROBED_FRAMES, len(frames)):
            break
    return max(sizes, key=sizes.__getitem__, default=(1, 1))


def cityscapes(
    source: Place | Iterable[Place] | None = None,
    *,
    split: str | Iterable[str] | None = None,
    lists: Place | None = None,
    coarse: bool = Settings.coarse,
    labels: str = Settings.labels,
    instances: bool = Settings.instances,
    scale: float = Settings.scale,
    store: str = Settings.store,
    format: str | Iterable[str] = Settings.formats,
    **options: Unpack[Keywords],
) -> Result:
    """Decode Cityscapes' frames and labels once, as `dsprep cityscapes` does.

    Args:
        source: The dataset's folder, or its zips. By default it is looked for in the usual places.
        split: Some of "train", "val", "test" and "train_extra". By default train and val.
        lists: A folder of list files, such as `train.txt`, that name the frames.
        coarse: Read gtCoarse, not gtFine.
        labels: "train" for train ids, or "ids" for the raw ones.
        instances: Add the instance maps.
        scale: Above 0, and at most 1.
        store: "raw" pixels, or "encoded" PNG files.
        format: "hdf5".
        options: As for `modelnet40`, whose result and errors it shares too.
    """
    from prepare.engine.run import run

    recipe = Cityscapes(
        splits=() if split is None else some_of("split", split, SPLITS),
        lists=as_path(lists),
        coarse=coarse,
        labels=labels,
        instances=instances,
        scale=float(scale),
        store=store,
        formats=some_of("format", format, Settings.formats),
    )
    return run(recipe, as_paths(source), Options(**options))
