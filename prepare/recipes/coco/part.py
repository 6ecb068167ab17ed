"""A piece of a split, as a worker gets it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prepare.engine.recipe import Part
from prepare.formats.images.coco import Image
from prepare.formats.source import Member

if TYPE_CHECKING:
    from prepare.formats.images.coco_boxes import Annotations


@dataclass(frozen=True)
class Images(Part):
    images: Sequence[Image]
    files: Sequence[Member]
    annotations: "Annotations"
    ids_are_numbers: bool
