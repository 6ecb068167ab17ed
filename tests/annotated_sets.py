"""Writes small sets in each format of annotations, and converts them."""

import json

import numpy as np

import prepare
from prepare.formats.images.annotations.outlines import Outlines, mask_of
from tests.mask_sets import encoded, photo, write

SIZE = 20, 40
PNG = encoded(photo(SIZE), "PNG")


def voc(*objects, filename="", size=SIZE):
    """Each object is a name, four corners, and perhaps more XML."""
    lines = ["<annotation>", f"<filename>{filename}</filename>"]
    lines.append(f"<size><width>{size[1]}</width><height>{size[0]}</height></size>")
    for name, corners, *more in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        lines.append(f"<object><name>{name}</name>{''.join(more)}<bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def shape(label, points, kind="polygon", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, **more}


def labelme(*shapes, path="a.png", **more):
    sizes = {"imageHeight": SIZE[0], "imageWidth": SIZE[1]}
    return json.dumps({"shapes": shapes, "imagePath": path, "imageData": None, **sizes, **more})


def cvat(images, labels="<label><name>dog</name></label><label><name>cat</name></label>"):
    """`images` has each image's elements by its further attributes."""
    lines = ["<annotations>", f"<meta><task><labels>{labels}</labels></task></meta>"]
    for id, (attributes, elements) in enumerate(images.items()):
        lines += [f'<image id="{id}" {attributes} width="40" height="20">', *elements, "</image>"]
    return "\n".join([*lines, "</annotations>"])


def coco(*annotations, categories=({"id": 7, "name": "cat"},)):
    usual = {"image_id": 1, "category_id": 7, "bbox": [2, 2, 3, 3]}
    content = {
        "images": [{"id": 1, "file_name": "a.png", "height": SIZE[0], "width": SIZE[1]}],
        "annotations": [usual | each for each in annotations],
        "categories": categories,
    }
    return {"result.json": json.dumps(content), "a.png": PNG}


def caches_of(source, files=None, **options):
    write(source, files or {})
    result = prepare.boxes(source, **{"workers": 1, "out": source.parent / "out", **options})
    return {output.split: prepare.open_cache(output.path) for output in result.outputs}


def pixel_boxes(sample):
    return (sample["boxes"].astype(float) * np.tile(sample["size"][::-1], 2)).round(3).tolist()


def objects_of(source, files=None, **options):
    """By split and then by name: each object's class and corners."""
    return {
        split: {
            sample["name"]: [
                (cache.manifest["class_names"][label], *box)
                for label, box in zip(sample["classes"], pixel_boxes(sample), strict=True)
            ]
            for sample in cache
        }
        for split, cache in caches_of(source, files, **options).items()
    }


def masks_of(sample):
    outlines, size = Outlines.decoded(sample["outlines"].tobytes()), tuple(sample["size"].tolist())
    pairs = zip(outlines.objects, pixel_boxes(sample), strict=True)
    return [mask_of(outline, box, outlines.fill, size) for outline, box in pairs]
