"""Converts a detection set in COCO's format.

The raw data is a JSON file for each split, which lists images, categories and boxes, and a folder
of the images. An input is one image, and its boxes are its facts.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from prepare.cache.manifest import PHOTO, Counts, Manifest
from prepare.engine.recipe import Estimate, Found, Reading, Recipe, Sizing, Split
from prepare.errors import DataError, SettingsError
from prepare.formats.images.coco import read_catalog
from prepare.formats.source import Member
from prepare.messages import log, some_of_them
from prepare.recipes.coco import repairs
from prepare.recipes.coco.classes import ClassMap
from prepare.recipes.coco.find import NoImages, find_files, image_files, require_absent, spelling_of
from prepare.recipes.coco.listed import AnnotationFile, ListedImage, inputs_of
from prepare.recipes.coco.settings import Settings
from prepare.recipes.function import public_function
from prepare.sources.splits import is_for_training


@dataclass(frozen=True)
class ImageSplit(Split):
    listing: AnnotationFile  # The splits of a holdout have that of the training split.


class Coco(Settings, Recipe[ImageSplit]):
    def find(self) -> Found[ImageSplit]:
        home, files = find_files(self.source, self.annotations)
        suffixes = [source.suffix.lower() for source in self.source]
        is_named = self.annotations or suffixes == [".json"]
        if is_named and len(self.split) == 1:
            files = dict(zip(self.split, files.values(), strict=True))
        wanted = [spelling_of(name, files) for name in self.split] or list(files)
        catalogs = {name: read_catalog(file) for name, file in files.items()}
        classes = ClassMap({name: catalog.categories for name, catalog in catalogs.items()})
        images, problems = dict[str, list[Member]](), dict[str, str]()
        for name in dict.fromkeys(wanted):
            try:
                listed = catalogs[name].images
                images[name] = image_files(files, name, listed, self.source, self.images)
            except NoImages as error:
                problems[name] = str(error)
        if problems and (self.split or not images):
            raise DataError(next(iter(problems.values())))
        self._require_apart(images)
        for name, problem in problems.items():  # The official annotations are one zip for all.
            used = (file for own in images.values() for file in own)
            require_absent(files[name], catalogs[name].images, self.source, used)
            log.warning("%s That split is left out.", problem)
        if self.holdout and len(training := list(filter(is_for_training, images))) > 1:
            raise SettingsError(
                f"--holdout would mix {some_of_them(training)}, whose ids are each their own. "
                "Choose one with --split."
            )
        splits, inputs = [], []
        for name, own in images.items():
            for doubt in classes.doubts(name):
                log.warning("%s", doubt)
            splits.append(
                ImageSplit(
                    name,
                    [files[name]],
                    classes.names,
                    AnnotationFile(files[name], catalogs[name], classes.of(name)),
                    settings=self.recorded(*self.shrinking.unused("scale")),
                    version=3,
                    encoded={"image": PHOTO},
                )
            )
            inputs += inputs_of(name, own)
        others = [name for name in files if name not in images]
        return Found(home, "coco_{}".format, splits, inputs, others)

    def _require_apart(self, images: Mapping[str, Sequence[Member]]) -> None:
        """Only training and evaluation must not overlap: LVIS's minival is a part of its val."""
        for one, other in combinations(images, 2):
            both = set(images[one]).intersection(images[other])
            if shared := sorted(f.name for f in both if f.stamp and not self.exclusion.has_file(f)):
                problem = f"{one} and {other} share images: {some_of_them(shared)}."
                if is_for_training(one) != is_for_training(other):
                    raise DataError(
                        f"{problem} A score on those would be false. Keep each in one annotation "
                        "file, or convert only one of the two, with --split."
                    )
                log.warning("%s", problem)

    def complete(self, split: ImageSplit) -> None:
        split.listing.give_facts(split.inputs)

    def decide(self, splits: Sequence[ImageSplit]) -> Sequence[ImageSplit]:
        from prepare.recipes.coco.conventions import require_cocos_boxes

        if not self.trust_boxes:
            for split in {split.listing.file: split for split in splits}.values():
                require_cocos_boxes(split.listing, split.inputs, self)
        return splits

    def read(self, input: ListedImage, decisions: None) -> Reading:
        from prepare.recipes.coco.images import read_image

        return [read_image(input, self)]

    @property
    def ragged_columns(self) -> Collection[str]:
        return "boxes", "classes", "crowd"

    def sizing(self, split: ImageSplit) -> Sizing:
        return Sizing(part_inputs=256, block_bytes=2**25)  # So a part is usually one block.

    def estimate(self, inputs: Sequence[ListedImage], decisions: None) -> Estimate:
        return Estimate(0 if self.shrinking.may_shrink else sum(input.size for input in inputs))

    def details(self, split: ImageSplit, counts: Counts) -> dict[str, Any]:
        """Samples count their boxes by class number, and the manifest counts them by name."""
        categories, annotations = split.listing.categories, split.listing.annotations
        used = {int(label): count for label, count in counts.get("classes", {}).items()}
        by_name = Counter[str]()
        for label, count in used.items():
            by_name[split.class_names[label]] += count
        counts["classes"] = dict(by_name)
        repairs.add_totals(counts, 0 if split.name in dict(self.holdout) else annotations.orphans)
        own = map(categories.get, range(len(split.class_names)))
        parents = {str(categories[label].supercategory) for label in used}
        return {
            "unconverted": annotations.unconverted,
            "category_ids": [category and category.id for category in own],
            "image_ids_are_text": all(isinstance(i.id, str) for i in split.listing.catalog.images),
            "unused_parents": [
                label
                for label, category in categories.items()
                if category.name and str(category.name) in parents and label not in used
            ],
        }

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        return repairs.summary(manifests)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        return repairs.warnings(manifest, path)


coco = public_function("coco", Coco)
