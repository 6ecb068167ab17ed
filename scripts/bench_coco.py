"""Measures `dsprep coco` and its batches. docs/benchmarks.md explains each line."""

import one_thread  # noqa: F401

# isort: split
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import simplejpeg
from measure import DSPREP, Run, arguments, clear, in_turns, prepared, read_and_write, report, run
from turns import compare

import prepare
from prepare.recipes.boxes import shapes

PYCOCOTOOLS = """
import sys
from pycocotools.coco import COCO
print(len(COCO(sys.argv[1]).anns))
"""
OURS = """
import pathlib, sys
from prepare.formats.images.annotations import coco
from prepare.formats.images.annotations.coco_boxes import read_annotations, sides_of
from prepare.formats import source
file = source.Member.at(pathlib.Path(sys.argv[1]))
catalog = coco.read_catalog(file)
classes = {category.id: n for n, category in enumerate(catalog.categories)}
found = read_annotations(file, catalog, classes, boxes_only=True)
print(len(sides_of(b"".join(found.boxes))))
"""


def write_annotations(path: Path, count: int) -> None:
    images = [shapes.describe_image(id) for id in range(count)]
    with (draft := path.with_suffix(".draft")).open("w") as file:
        file.write(json.dumps({"images": images, "categories": shapes.CATEGORIES})[:-1])
        objects = (each for image in images for each in shapes.describe_objects(image))
        file.write(f', "annotations": [{json.dumps(next(objects))}')
        file.writelines("," + json.dumps(each, separators=(",", ":")) for each in objects)
        file.write("]}")
    draft.rename(path)


def bench_annotations() -> None:
    count = round(118_287 * arguments().size)
    if not (path := arguments().folder / f"annotations-{count}.json").exists():
        write_annotations(path, count)
    runs = in_turns(
        {
            "dsprep": lambda: run(sys.executable, "-c", OURS, path),
            "pycocotools": lambda: run(sys.executable, "-c", PYCOCOTOOLS, path),
        },
        path,
    )
    (boxes,) = {found.stdout.split()[-1] for found in runs.values()}
    print(f"{int(boxes):,} annotations in {path.stat().st_size / 1e6:.0f} MB")
    report(
        "coco: reading annotations",
        runs["dsprep"].seconds,
        "pycocotools",
        runs["pycocotools"].seconds,
    )


def main() -> None:
    source, out = prepared("coco", 5000)
    bench_annotations()

    def convert() -> Run:
        clear(out)
        return run(DSPREP, "coco", source, "-o", out, "-q")

    script = Path(__file__).with_name("decode_baseline.py")
    runs = in_turns(
        {
            "decoding alone": lambda: run(sys.executable, script, source),
            "floor": lambda: read_and_write(list(source.glob("*/*.jpg")), out),
            "dsprep coco": convert,
        },
        source,
    )
    ours, peer, floor = (runs[name].seconds for name in ("dsprep coco", "decoding alone", "floor"))
    report("coco: conversion", ours, "OpenCV, decoding alone", peer, floor)

    cache, kind = prepare.open_cache(out / "coco_train2017.h5"), prepare.DetectionBatches()
    files, random = cache._table.rows("image"), np.random.default_rng(0)
    print(f"images of {np.mean([len(file) for file in files]) / 1e3:.0f} kB")

    def decode() -> None:
        for row in random.integers(len(files), size=kind.batch_size):
            simplejpeg.decode_jpeg(files[row])

    compare("detection", cache, kind, {"simplejpeg, decoding alone": decode})
    shutil.rmtree(out)


if __name__ == "__main__":
    main()
