"""A folder per dataset, each with `convert.py`, `sample.py` and `preview.py`."""

from importlib import import_module
from types import ModuleType

from prepare.errors import DataError

# A manifest's recipe is its folder's name. Each has its kinds of batch.
RECIPES = {
    "modelnet40": ("PointBatches",),
    "pcap": ("WindowBatches",),
    "cityscapes": ("CropBatches",),
    "coco": ("DetectionBatches",),
    "faces": ("FaceBatches", "PairBatches"),
}


def require_recipe(recipe: str) -> str:
    if recipe not in RECIPES:
        raise DataError(f"This dsprep has no recipe {recipe!r}. Upgrade dsprep.")
    return recipe


def recipe_module(recipe: str, module: str) -> ModuleType:
    return import_module(f"{__name__}.{require_recipe(recipe)}.{module}")
