"""Converts face recognition sets.

A training set is a RecordIO pack, a list of paths and labels, or a folder for each identity. A
verification set is InsightFace's `.bin` pack, LFW's `pairs.txt`, or a list of two paths and a flag.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import PHOTO, Counts, Manifest
from prepare.engine.recipe import Block, Blocks, Found, Recipe, Split
from prepare.errors import SettingsError
from prepare.messages import count_text, log
from prepare.recipes.faces import set_warnings
from prepare.recipes.faces.find import FaceSet, LooseFaces, find_sets, is_training
from prepare.recipes.faces.settings import Settings
from prepare.recipes.function import public_function
from prepare.recipes.splits import holdout_text, split_names
from prepare.recipes.suited import other_command

if TYPE_CHECKING:
    from prepare.recipes.faces.part import FacePart

_PAIRS = "pairs"
_ENCODED = dict.fromkeys(("image", "left", "right"), PHOTO)
_PAIR_CLASSES = ("different", "same")


@dataclass(frozen=True)
class FaceSplit(Split):
    found: FaceSet


class Faces(Settings, Recipe[FaceSplit, "FacePart"]):
    def find(self) -> Found[FaceSplit]:
        home, sets = find_sets(self.source, self.images)
        if not is_training(sets[0]) and (self.holdout or (self.name and len(sets) > 1)):
            raise SettingsError(
                "--holdout splits a training set, and the source has only pairs."
                if self.holdout
                else "--name would fit several sets of pairs. Convert them one at a time."
            )
        if not self.holdout and (self.holdout_by, self.seed) != (Faces.holdout_by, Faces.seed):
            log.warning("Without --holdout, --holdout-by and --seed change nothing.")
        stems = [self.name or sets[0].stem, *(found.stem for found in sets[1:])]
        splits = [s for both in zip(sets, stems, strict=True) for s in self._splits(*both)]
        for names in ([split.name for split in splits], [split.stem for split in splits]):
            if len(set(names)) < len(names):
                raise SettingsError("A held-out split has the name of a set of pairs. Rename it.")
        return Found(home, f"{stems[0]}_{'work' if is_training(sets[0]) else _PAIRS}", splits)

    def _splits(self, found: FaceSet, stem: str) -> list[FaceSplit]:
        make = partial(FaceSplit, files=found.files, found=found, encoded=_ENCODED, version=2)
        if not is_training(found):
            name = f"{stem}_{_PAIRS}"
            return [make(name, class_names=_PAIR_CLASSES, stem=name, settings={"bits": self.bits})]
        settings = self.recorded(*([] if self.holdout else ["holdout_by", "seed"]))
        settings["holdout"] = holdout_text(self.holdout)
        names = found.identities if isinstance(found, LooseFaces) else ()
        return [
            make(split, class_names=names, stem=f"{stem}_{split}", settings=settings)
            for split in split_names(self.holdout)
        ]

    def plan(self, splits: Sequence[FaceSplit]) -> Sequence[FacePart]:
        from prepare.recipes.faces import pairs, training

        if advice := other_command("faces", self.source):  # Any folders of images pass for faces.
            log.warning("%s", advice)
        parts = training.plan(splits[0].found, self) if is_training(splits[0].found) else []
        for split in splits:
            parts += [] if is_training(split.found) else pairs.plan(split.found, split.name)
        return [replace(part, bits=self.bits) for part in parts]

    def convert(self, part: FacePart, scratch: Path) -> Blocks:
        for split, details in part.details.items():
            yield Block(split, None, counts={"details": details})
        yield from part.blocks()

    def details(self, split: FaceSplit, counts: Counts) -> dict[str, Any]:
        return counts.pop("details", {})

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        for manifest in manifests:
            if known := manifest["details"]:
                sizes = dict.fromkeys(f"{known[end]:,}" for end in ("fewest_images", "most_images"))
                yield (
                    f"{manifest['split']}: {count_text(manifest['samples'], 'image')} of "
                    f"{count_text(known['identities'], 'identity')}, with {' to '.join(sizes)} each"
                )

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        return set_warnings.warnings(manifest, path)


faces = public_function("faces", Faces)
