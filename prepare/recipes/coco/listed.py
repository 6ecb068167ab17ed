"""One annotation file's images as inputs. What the file says of an image is that input's facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from prepare.formats.images import Size
from prepare.formats.images.coco import Catalog, Category, Loose, key
from prepare.formats.source import Member
from prepare.recipes.image_folder import original_of
from prepare.sources.inputs import AnyInput, Input

if TYPE_CHECKING:
    from prepare.formats.images.coco_boxes import Annotations


class Listed(NamedTuple):
    id: int | str  # As the cache has it.
    size: Size | None
    boxes: bytes
    fault: str | None  # What is wrong with its first bad annotation.


ListedImage = Input[Listed]


def _is_number(id: Loose) -> bool:
    """Whether int64 keeps all of an id. It would lose the zeros of "007"."""
    number = key(id)
    return isinstance(number, int) and abs(number) < 2**63 and id in (number, str(number))


def inputs_of(split: str, files: Sequence[Member]) -> list[AnyInput]:
    """They have no facts yet. `item` is an image's place in the catalog."""
    return [
        Input(file.name, split, (file,), None, original_of(file.name), item=row)
        for row, file in enumerate(files)
    ]


@dataclass(frozen=True)
class AnnotationFile:
    file: Member
    catalog: Catalog
    categories: dict[int, Category]  # By class.

    @cached_property
    def annotations(self) -> "Annotations":
        from prepare.formats.images.coco_boxes import read_annotations

        labels = {key(category.id): label for label, category in self.categories.items()}
        return read_annotations(self.file, self.catalog, labels)

    def give_facts(self, inputs: Sequence[ListedImage]) -> None:
        images, annotations = self.catalog.images, self.annotations
        are_numbers = all(_is_number(image.id) for image in images)
        for input in inputs:
            image = images[input.item]
            id = image.id if isinstance(image.id, str) else str(key(image.id))
            boxes, fault = annotations.boxes[input.item], annotations.faults.get(input.item)
            input.facts = Listed(int(id) if are_numbers else id, image.size, boxes, fault)
