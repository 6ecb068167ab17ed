"""Converts face recognition sets.

A training set is a RecordIO pack, a list of paths and labels, or a folder for each identity. A
verification set is InsightFace's `.bin` pack, LFW's `pairs.txt`, or a list of two paths and a flag.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import PHOTO
from prepare.checks import some_of
from prepare.engine.options import Options
from prepare.engine.recipe import Block, Recipe, Split
from prepare.errors import SettingsError
from prepare.messages import count_text, log
from prepare.recipes.faces import set_warnings
from prepare.recipes.faces.find import FaceSet, LooseFaces, find_sets, is_training
from prepare.recipes.faces.settings import Settings
from prepare.recipes.holdout import Shares, holdout_text, parse_holdout, split_names
from prepare.recipes.locate import Place, as_path, as_paths

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from prepare.cache.manifest import Manifest
    from prepare.engine.options import Keywords
    from prepare.engine.result import Result
    from prepare.recipes.faces.part import FacePart

_PAIRS = "pairs"
_PAIR_CLASSES = ("different", "same")


@dataclass(frozen=True)
class FaceSplit(Split):
    stem: str
    found: FaceSet


@dataclass(frozen=True)
class Faces(Settings, Recipe[FaceSplit, "FacePart"]):
    name = "faces"
    bulk = ("image", "left")

    def settings(self, split: FaceSplit) -> dict[str, Any]:
        if not is_training(split.found):
            return {}
        chance = {"holdout_by": self.holdout_by, "seed": int(self.seed)}
        return {"holdout": holdout_text(self.holdout), **(chance if self.holdout else {})}

    def file_name(self, split: FaceSplit, format: str) -> str:
        return f"{split.stem}_{split.name if is_training(split.found) else _PAIRS}.h5"

    def find(self, sources: Sequence[Path]) -> tuple[Path, Sequence[FaceSplit]]:
        home, sets = find_sets(sources, self.images)
        if not is_training(sets[0]) and (self.holdout or (self.stem and len(sets) > 1)):
            raise SettingsError(
                "--holdout splits a training set, and the source has only pairs."
                if self.holdout
                else "--name would fit several sets of pairs. Convert them one at a time."
            )
        if not self.holdout and (self.holdout_by, self.seed) != (Faces.holdout_by, Faces.seed):
            log.warning("Without --holdout, --holdout-by and --seed change nothing.")
        splits = []
        for found in sets:
            stem = self.stem if self.stem and found is sets[0] else found.stem
            if is_training(found):
                names = found.identities if isinstance(found, LooseFaces) else ()
                splits += [
                    FaceSplit(s, found.files, names, stem, found) for s in split_names(self.holdout)
                ]
            else:
                splits.append(
                    FaceSplit(f"{stem}_{_PAIRS}", found.files, _PAIR_CLASSES, stem, found)
                )
        for names in ([s.name for s in splits], [self.file_name(s, "") for s in splits]):
            if len(set(names)) < len(names):
                raise SettingsError("A held-out split has the name of a set of pairs. Rename it.")
        return home, splits

    def plan(self, splits: Sequence[FaceSplit]) -> Sequence[FacePart]:
        from prepare.recipes.faces import pairs, training

        parts = training.plan(splits[0].found, self) if is_training(splits[0].found) else []
        for split in splits:
            parts += [] if is_training(split.found) else pairs.plan(split.found, split.name)
        return parts

    def convert(self, part: FacePart, scratch: Path) -> Generator[Block, None, None]:
        for split, details in part.details.items():
            yield Block(split, None, counts={"details": details})
        yield from part.blocks()

    def encoded(self) -> dict[str, str]:
        return dict.fromkeys(("image", "left", "right"), PHOTO)

    def details(self, split: FaceSplit, counts: dict[str, dict[str, int]]) -> dict[str, Any]:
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


def faces(
    source: Place | Iterable[Place] | None = None,
    *,
    images: Place | None = None,
    name: str | None = None,
    holdout: Shares | None = None,
    holdout_by: str = Settings.holdout_by,
    seed: int = Settings.seed,
    format: str | Iterable[str] = Settings.formats,
    **options: Unpack[Keywords],
) -> Result:
    """Pack a face set for training, and pairs for verification, as `dsprep faces` does.

    Args:
        source: A `.rec` or `.bin` pack, a list, a folder or a zip; or several of these.
        images: The folder or zip that a list's paths start from. By default the list's folder.
        name: Begins the training set's output names, or those of a single set of pairs.
        holdout: The share of each split beside train, such as `{"val": 0.2}`.
        holdout_by: "image", or "identity" to keep each person on one side.
        seed: Decides what is held out.
        format: "hdf5".
        options: As for `modelnet40`, whose result and errors it shares too.
    """
    from prepare.engine.run import run

    recipe = Faces(
        images=as_path(images),
        stem=name,
        holdout=parse_holdout(holdout),
        holdout_by=holdout_by,
        seed=seed,
        formats=some_of("format", format, Settings.formats),
    )
    return run(recipe, as_paths(source), Options(**options))
