"""What a conversion may mend, and how it tells the user."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prepare.cache.manifest import examples_text
from prepare.cache.reader import caches_beside
from prepare.messages import count_text

if TYPE_CHECKING:
    from prepare.cache.manifest import Manifest

CLIPPED, NO_SIZE, OUTSIDE = "boxes_clipped", "boxes_without_size", "boxes_outside"
ORPHANS = "boxes_of_unlisted_images"
SIZE_TAKEN, SIZE_DIFFERS, SCALED = "sizes_from_image", "sizes_differ", "images_scaled"
EXIF_APPLIED, EXIF_IGNORED, ODD_JPEG = "exif_applied", "exif_ignored", "odd_jpeg"

_TEXTS = {
    CLIPPED: "boxes clipped to their image",
    NO_SIZE: "boxes dropped, with a side that is negative or under 0.1 pixel",
    OUTSIDE: "boxes dropped, outside their image",
    ORPHANS: "boxes dropped, of images that the file does not list",
    SIZE_TAKEN: "sizes taken from the image",
    SIZE_DIFFERS: "images of another size than stated",
    SCALED: "images scaled down",
    EXIF_APPLIED: "EXIF rotations applied",
    EXIF_IGNORED: "EXIF rotations ignored",
    ODD_JPEG: "JPEG files that decode with a remark, such as stray bytes",
}
_MOST_LOST = 0.05  # The official set loses a few boxes in a million.
_MOST_CLIPPED = 0.5


def summary(manifests: Sequence[Manifest]) -> Iterator[str]:
    for manifest in manifests:
        boxes, repairs = manifest["counts"]["boxes"], manifest["counts"]["repairs"]
        yield (
            f"{manifest['split']}: {count_text(manifest['samples'], 'image')} "
            f"({manifest['counts']['images']['without_boxes']:,} without boxes), "
            f"{boxes['kept']:,} of {boxes['read']:,} boxes kept "
            f"({count_text(boxes['crowd'], 'crowd')})"
        )
        yield from (f"  {text}: {repairs[n]:,}" for n, text in _TEXTS.items() if n in repairs)


def warnings(manifest: Manifest, path: Path) -> Iterator[str]:
    split, notes, counts = manifest["split"], manifest["notes"], manifest["counts"]
    for kind, outcome in (
        (EXIF_APPLIED, "was applied"),
        (EXIF_IGNORED, "was ignored, since the annotations give the stored size"),
    ):
        if kind in notes and manifest["settings"]["exif"] == "auto":
            yield (
                f"The EXIF rotation of {count_text(notes[kind]['count'], f'{split} image')} "
                f"({examples_text(notes[kind])}) {outcome}. Look at `dsprep preview`, and decide "
                "with --exif apply or --exif ignore."
            )
    if note := notes.get(ODD_JPEG):
        yield f"Some {split} images may be slightly damaged ({examples_text(note)})."
    read, kept = counts["boxes"]["read"], counts["boxes"]["kept"]
    if not read:
        yield f"The {split} split has no annotations."
    elif kept < (1 - _MOST_LOST) * read or counts["repairs"].get(CLIPPED, 0) > _MOST_CLIPPED * read:
        yield (
            f"In {split}, many boxes were dropped or clipped. A bbox must be x, y, width and "
            "height in pixels, and its image_id that of a listed image."
        )
    if kept and counts["boxes"]["within_a_pixel"] == kept:
        yield f"In {split}, no box is over one pixel. They may be fractions, and must be pixels."
    if SIZE_DIFFERS in notes and not manifest["settings"]["size_from"]:
        yield (
            f"Some {split} images ({examples_text(notes[SIZE_DIFFERS])}) are not of the stated "
            "size, which is a float. Their boxes go by the image; otherwise pass --size-from json."
        )
    names = manifest["class_names"]
    for label in manifest["details"]["unused_parents"]:
        yield (
            f"Class {label}, {names[label]!r}, is only the parent of other categories, and has no "
            "boxes. It is kept, so count it among the model's classes."
        )
    for name, other in caches_beside(path, "coco_"):
        if any(
            a.casefold() != b.casefold() for a, b in zip(names, other["class_names"], strict=False)
        ):
            yield (
                f"{name} numbers its classes otherwise than {path.name}. If they are splits of one "
                "set, convert them in one run, from a layout that dsprep finds by itself."
            )
