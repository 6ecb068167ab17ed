"""Writes pictures of plain shapes, with their outlines and boxes, in COCO's official layout."""

import json
from collections.abc import Callable
from pathlib import Path

from prepare.recipes.boxes import shapes

DEFAULT_COUNT = 24


def write_sample(
    folder: Path, count: int, progress: Callable[[int], None] = lambda done: None
) -> None:
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    for split, ids in zip(("train2017", "val2017"), shapes.ids_by_split(count), strict=True):
        (folder / split).mkdir(exist_ok=True)
        images, annotations = list(map(shapes.describe_image, ids)), []
        for image in images:
            annotations += (objects := list(shapes.describe_objects(image)))
            (folder / split / image["file_name"]).write_bytes(shapes.photo_of(image, objects))
            progress(image["id"])
        content = {
            "info": {},
            "images": images,
            "annotations": annotations,
            "categories": shapes.CATEGORIES,
        }
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
