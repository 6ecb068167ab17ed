"""A folder per dataset, each with `convert.py`, `sample.py` and `preview.py`."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import prepare
from prepare.errors import DataError

if TYPE_CHECKING:
    from prepare.cache.samples import Cache

PREVIEW_MARK = "dsprep preview"  # In each picture's header, so that it is never taken for a source.

# A manifest's recipe is its folder's name. Each has its kinds of batch.
RECIPES = {
    "modelnet40": ("PointBatches",),
    "pcap": ("WindowBatches",),
    "cityscapes": ("CropBatches",),
    "coco": ("DetectionBatches",),
    "faces": ("FaceBatches", "PairBatches"),
}


def _known(recipe: str) -> str:
    if recipe not in RECIPES:
        raise DataError(f"This dsprep has no recipe {recipe!r}. Upgrade dsprep.")
    return recipe


def recipe_module(recipe: str, module: str) -> ModuleType:
    folder = "items" if recipe == "convert" else _known(recipe)
    return import_module(f"{__name__}.{folder}.{module}")


def usual_kind(cache: Cache) -> Any:
    """The class of the batches that suit a cache."""
    kinds = (getattr(prepare, name) for name in RECIPES[_known(cache.manifest["recipe"])])
    return next(kind for kind in kinds if kind._suits(cache))
