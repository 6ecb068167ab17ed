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
    "windows": ("tiny.hdf5", "WindowBatches", {"batch_size": 2, "inputs": 1, "outputs": 1}),
    "crops": (
        "cityscapes_train.h5",
        "CropBatches",
        {"batch_size": 1, "size": 5, "rescale": (1, 2)},
    ),
    "boxes": ("coco_train2017.h5", "DetectionBatches", {"batch_size": 1, "size": 20}),
    "faces": ("tiny_train.h5", "FaceBatches", {"batch_size": 2, "resize": 120, "cutout": 30}),
}
RELEASED_FIELDS = "points features scales rots inputs images targets labels"
EXPECTED = {}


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
