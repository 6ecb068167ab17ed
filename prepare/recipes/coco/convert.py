"""Converts a detection set in COCO's format.

The raw data is a JSON file for each split, which lists images, categories and boxes, and a folder
of the images.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from prepare.cache.manifest import PHOTO, Counts, Manifest
from prepare.engine.recipe import Blocks, Found, Recipe, Split, cut
from prepare.errors import DataError
from prepare.formats.images import Size
from prepare.formats.images import coco as annotation_file
from prepare.formats.images.coco import Category, Loose, key
from prepare.messages import log, some_of_them
from prepare.recipes.coco import repairs
from prepare.recipes.coco.classes import ClassMap
from prepare.recipes.coco.find import NoImages, find_files, image_files, require_absent, spelling_of
from prepare.recipes.coco.part import Images
from prepare.recipes.coco.settings import Settings
from prepare.recipes.function import public_function

_PART_IMAGES, _PART_BYTES = 256, 2**24  # Of official images, 0.1 s of work.


@dataclass(frozen=True)
class ImageSplit(Split):
    """`files` is the annotation file, and then each image's."""

    catalog: annotation_file.Catalog
    categories: dict[int, Category]  # By class.


def _is_number(id: Loose) -> bool:
    """Whether int64 keeps all of an id. It would lose the zeros of "007"."""
    number = key(id)
    return isinstance(number, int) and abs(number) < 2**63 and id in (number, str(number))


def _require_apart(splits: Sequence[ImageSplit]) -> None:
    """Only training and evaluation must not overlap: LVIS's minival is a part of its val."""
    for one, other in combinations(splits, 2):
        if shared := sorted(f.name for f in set(one.files) & set(other.files) if f.stamp):
            problem = f"{one.name} and {other.name} share images: {some_of_them(shared)}."
            if ("train" in one.name.lower()) != ("train" in other.name.lower()):
                raise DataError(
                    f"{problem} A score on those would be false. Keep each in one annotation "
                    "file, or convert only one of the two, with --split."
                )
            log.warning("%s", problem)


class Coco(Settings, Recipe[ImageSplit, Images]):
    def find(self) -> Found[ImageSplit]:
        home, files = find_files(self.source, self.annotations)
        suffixes = [source.suffix.lower() for source in self.source]
        is_named = self.annotations or suffixes == [".json"]
        if is_named and len(self.split) == 1:
            files = dict(zip(self.split, files.values(), strict=True))
        wanted = [spelling_of(name, files) for name in self.split] or list(files)
        catalogs = {name: annotation_file.read_catalog(file) for name, file in files.items()}
        classes = ClassMap({name: catalog.categories for name, catalog in catalogs.items()})
        splits, problems = [], dict[str, str]()
        for name in dict.fromkeys(wanted):
            try:
                members = image_files(files, name, catalogs[name].images, self.source, self.images)
            except NoImages as error:
                problems[name] = str(error)
                continue
            splits.append(
                ImageSplit(
                    name,
                    [files[name], *members],
                    classes.names,
                    catalogs[name],
                    classes.of(name),
                    stem=f"coco_{name}",
                    settings=self.recorded(*self.shrinking.unused("scale")),
                    version=3,
                    encoded={"image": PHOTO},
                )
            )
        if problems and (self.split or not splits):
            raise DataError(next(iter(problems.values())))
        _require_apart(splits)
        for name, problem in problems.items():  # The official annotations are one zip for all.
            used = (file for split in splits for file in split.files)
            require_absent(files[name], catalogs[name].images, self.source, used)
            log.warning("%s That split is left out.", problem)
        for doubt in (doubt for split in splits for doubt in classes.doubts(split.name)):
            log.warning("%s", doubt)
        return Found(home, "coco_work", splits)

    def plan(self, splits: Sequence[ImageSplit]) -> Sequence[Images]:
        return [part for split in splits for part in self._plan(split)]

    def _frame_size(self, split: ImageSplit, row: int) -> Size | None:
        """The size that an image's boxes go by. The file is opened only if that is needed."""
        image = split.catalog.images[row]
        if image.size and self.exif == "auto" and self.size_from != "image":
            return image.size
        from prepare.recipes.coco.images import frame_size

        return frame_size(image, split.files[1 + row], self)

    def _plan(self, split: ImageSplit) -> Iterator[Images]:
        from prepare.formats.images.coco_boxes import read_annotations
        from prepare.recipes.coco.conventions import require_cocos_boxes

        file, *files = split.files
        labels = {key(category.id): label for label, category in split.categories.items()}
        annotations = read_annotations(file, split.catalog, labels)
        if not self.trust_boxes:
            require_cocos_boxes(file.name, annotations, partial(self._frame_size, split))
        numbers = all(_is_number(image.id) for image in split.catalog.images)
        for rows, size in cut([file.size for file in files], _PART_IMAGES, _PART_BYTES):
            yield Images(
                (split.name,),
                source_bytes=size,
                output_bytes=0 if self.shrinking.may_shrink else size,
                images=split.catalog.images[rows],
                files=files[rows],
                annotations=annotations.of(rows),
                ids_are_numbers=numbers,
            )

    def convert(self, part: Images, scratch: Path) -> Blocks:
        from prepare.recipes.coco.blocks import make_block

        yield make_block(part, self)

    def details(self, split: ImageSplit, counts: Counts) -> dict[str, Any]:
        own = [split.categories.get(label) for label in range(len(split.class_names))]
        used, some = counts["classes"], split.categories.items()
        parents = {str(c.supercategory) for label, c in some if str(label) in used}
        by_name: dict[str, int] = {}
        counts["classes"] = by_name  # The parts count them by number.
        for label, count in used.items():
            name = split.class_names[int(label)]
            by_name[name] = by_name.get(name, 0) + count
        return {
            "unconverted": list(counts.pop("unconverted")),
            "category_ids": [category and category.id for category in own],
            "image_ids_are_text": all(isinstance(image.id, str) for image in split.catalog.images),
            "unused_parents": [
                n for n, c in some if str(c.name) in parents and c.name and str(n) not in used
            ],
        }

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        return repairs.summary(manifests)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        return repairs.warnings(manifest, path)


coco = public_function("coco", Coco)
