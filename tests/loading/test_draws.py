"""The batches of release 0.3.0, which every later one must give under the same settings."""

from dataclasses import fields
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import prepare

CACHES = Path(__file__).parents[1] / "cache/released"
POINTS = {"batch_size": 2, "layers": 2, "rotation": "all"}
KINDS = {
    "points": ("modelnet40_train_dl0.5.h5", "PointBatches", POINTS),
    "balanced": ("modelnet40_train_dl0.5.h5", "PointBatches", {"layers": 1, "balanced": True}),
    "crops": (
        "cityscapes_train.h5",
        "CropBatches",
        {"batch_size": 1, "size": 5, "rescale": (1, 2)},
    ),
    "boxes": ("coco_train2017.h5", "DetectionBatches", {"batch_size": 1, "size": 20}),
    "faces": ("tiny_train.h5", "FaceBatches", {"batch_size": 2, "resize": 120, "cutout": 30}),
}
RELEASED_FIELDS = "points features scales rots inputs images targets labels"
EXPECTED = {
    "points": ([0, 2, 1], 156.9047),
    "balanced": ([2, 1, 0], 178.855),
    "crops": ([1, 0], 3463.3008),
    "boxes": ([1, 0], 3685.345),
    "faces": ([1, 0], 39906.6024),
}


def summed_up(name):
    """Two batches' rows, and a sum that weighs each value by its place."""
    file, kind, settings = KINDS[name]
    loader = prepare.Loader(
        prepare.open_cache(CACHES / file), getattr(prepare, kind)(**settings), seed=7
    )
    loader.set_epoch(3)
    rows, total = [], 0.0
    for batch in islice(loader, 2):
        rows += batch.indices.tolist()
        for field in fields(batch):
            value = getattr(batch, field.name) if field.name in RELEASED_FIELDS.split() else []
            for array in value if isinstance(value, list) else [value]:
                total += float(array.ravel() @ (1 + np.arange(array.size) % 7.0))
    return rows, total


@pytest.mark.parametrize("name", KINDS)
def test_the_random_draws_stay_the_same(name):
    rows, total = EXPECTED[name]
    assert summed_up(name) == (rows, pytest.approx(total, rel=1e-5))


def test_the_order_of_windows_stays_the_same(fragments):
    loader = prepare.Loader(
        fragments.subset(slice(9)), prepare.WindowBatches(inputs=1, outputs=1), seed=7
    )
    loader.set_epoch(3)
    assert next(iter(loader)).indices.tolist() == [3, 6, 7, 2, 5, 0, 1, 4]
