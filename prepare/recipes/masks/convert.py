"""Converts images with masks: Pascal VOC, ADE20K, CamVid, tools' exports, or two folders."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import NUMBERS, PHOTO, PICTURE, Counts, Manifest, examples_text
from prepare.engine.recipe import Blocks, Found, Part, Recipe, Split
from prepare.formats.images.cityscapes import VOID
from prepare.formats.source import Member
from prepare.messages import count_text, log, shares_text, some_of_them
from prepare.recipes.class_file import Classes, read_classes
from prepare.recipes.classes import renumbered_beside
from prepare.recipes.function import public_function
from prepare.recipes.image_folder import photo_warnings
from prepare.recipes.locate import home_and_name
from prepare.recipes.masks import columns
from prepare.recipes.masks.columns import PART_FRAMES, PART_PIXELS, RAW, STRAY_COLOURS
from prepare.recipes.masks.find import MaskSet, Pair, find_set
from prepare.recipes.masks.settings import Settings
from prepare.recipes.splits import holdout_text, stale_splits, training_first

if TYPE_CHECKING:
    from prepare.recipes.masks.survey import Decisions


@dataclass(frozen=True)
class PairSplit(Split):
    whole: MaskSet
    given: Classes | None
    decisions: "Decisions | None" = None  # The survey makes them.


@dataclass(frozen=True)
class Pairs(Part):
    pairs: Sequence[Pair]
    decisions: "Decisions"


class Masks(Settings, Recipe[PairSplit, Pairs]):
    def find(self) -> Found[PairSplit]:
        class_files = [Member.at(self.classes)] if self.classes else []
        given = read_classes(*class_files) if class_files else None
        whole = find_set(self, given)
        if self.holdout:
            from prepare.recipes.holdout import hold_out

            named = [(pair.name, pair.split) for pair in whole.pairs]
            names = hold_out(named, self.holdout, self.seed, "image")
            whole.pairs = [p._replace(split=n) for p, n in zip(whole.pairs, names, strict=True)]
        home, name = self._home_and_name()
        name = self.name or name or "masks"
        # What the values mean depends on all masks, and so does each split.
        files = [*(file for pair in whole.pairs for file in pair.files), *whole.texts, *class_files]
        settings = self.recorded(
            *([] if self.holdout else ["seed"]), *self.shrinking.unused("scale")
        )
        settings["holdout"] = holdout_text(self.holdout)
        # The files' own names may be the same in another folder that an option picks.
        settings |= {n: place.name for n in ("images", "masks") if (place := getattr(self, n))}
        splits = [
            PairSplit(
                split, files, (), whole, given, stem=f"{name}_{split}", settings=settings, version=2
            )
            for split in sorted({pair.split for pair in whole.pairs}, key=training_first)
        ]
        return Found(home, f"{name}_work", splits)

    def _home_and_name(self) -> tuple[Path, str]:
        if self.source:
            return home_and_name(self.source[0])
        assert self.images
        assert self.masks
        home, name = home_and_name(self.images)
        is_one_folder = home_and_name(self.masks) == (home, name)
        return (
            (home, name)
            if is_one_folder or not self.images.is_dir()
            else home_and_name(home.parent)
        )

    def survey(self, splits: Sequence[PairSplit]) -> Sequence[PairSplit]:
        from prepare.recipes.masks.survey import survey

        for warning in splits[0].whole.warnings:
            log.warning("%s", warning)
        decisions = survey(splits[0].whole, splits[0].given, self)
        for warning in decisions.meaning.warnings:
            log.warning("%s", warning)
        encoded = {"image": PHOTO if decisions.has_jpegs else PICTURE, "label": NUMBERS}
        return [
            replace(
                split,
                class_names=decisions.meaning.names,
                encoded={} if decisions.store == RAW else encoded,
                decisions=decisions,
            )
            for split in splits
        ]

    def plan(self, splits: Sequence[PairSplit]) -> Sequence[Pairs]:
        return [part for split in splits for part in self._plan(split)]

    def _plan(self, split: PairSplit) -> list[Pairs]:
        assert split.decisions
        store = split.decisions.store
        pixels, kept = split.decisions.usual_pixels, split.decisions.usual_kept
        pairs = [pair for pair in split.whole.pairs if pair.split == split.name]
        parts = []
        step = min(PART_FRAMES, max(1, PART_PIXELS // pixels))
        for start in range(0, len(pairs), step):
            own = pairs[start : start + step]
            source = sum(file.size for pair in own for file in pair.files)
            output = 4 * kept * len(own) if store == RAW else source * kept // pixels
            parts.append(Pairs((split.name,), source, output, own, split.decisions))
        total = sum(part.output_bytes for part in parts)
        columns.announce_size(split.stem, store, total, len(pairs), "image")
        return parts

    def convert(self, part: Pairs, scratch: Path) -> Blocks:
        from prepare.recipes.masks.layers import sample_blocks
        from prepare.recipes.masks.pairs import read_pair

        read = partial(read_pair, decisions=part.decisions, shrinking=self.shrinking)
        names = dict(enumerate(part.decisions.meaning.names))
        names[VOID] = "(void)" if "void" in names.values() else "void"
        return sample_blocks(part.splits[0], part.pairs, read, part.decisions.store, names)

    def details(self, split: PairSplit, counts: Counts) -> dict[str, Any]:
        assert split.decisions
        meaning, brightest = split.decisions.meaning, split.decisions.brightest
        return {
            **columns.picture_details(counts, split.decisions.palette),
            "layout": split.whole.layout,
            "values": f"{meaning.reading}, {meaning.rule}",
            "store": split.decisions.store,
            "follows_exif": split.decisions.turns,
            "factor_for_16_bits": 255 / brightest if brightest else None,
        }

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        details = manifests[0]["details"]
        yield f"Layout: {details['layout']}. The masks were read as {details['values']}."
        if factor := details["factor_for_16_bits"]:
            yield f"Images of 16 bits were scaled so that {255 / factor:,.0f} became 255."
        for manifest in manifests:
            pixels = manifest["counts"]["pixels"]
            present = {name: count for name, count in pixels.items() if count}
            absent = [name for name in manifest["class_names"] if name not in present]
            yield f"{manifest['split']}: {count_text(manifest['samples'], 'image')}"
            lacking = f"; no pixel of {some_of_them(absent)}" if absent else ""
            yield f"  {shares_text(present)}{lacking}"

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        notes, counts = manifest["notes"], manifest["counts"]
        if note := notes.get(STRAY_COLOURS):
            pixels = count_text(counts[STRAY_COLOURS]["pixels"], "pixel")
            yield f"Ignored {pixels} of colours that CamVid's table lacks ({examples_text(note)})."
        yield from photo_warnings(manifest, path)
        if len([name for name in manifest["class_names"] if counts["pixels"][name]]) < 2:
            yield f"The {manifest['split']} split has pixels of fewer than two classes."
        yield from renumbered_beside(manifest, path, "If they belong together, pass --classes.")
        if self.holdout:
            yield from stale_splits(manifest, path)


masks = public_function("masks", Masks)
