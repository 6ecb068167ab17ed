"""A folder per dataset, each with `convert.py`, `sample.py` and `preview.py`."""

from importlib import import_module
from types import ModuleType

from prepare.errors import DataError

RECIPES = ("modelnet40", "pcap", "cityscapes")  # A manifest's recipe is its folder's name.


def recipe_module(recipe: str, module: str) -> ModuleType:
    if recipe not in RECIPES:
        raise DataError(f"This dsprep has no recipe {recipe!r}. Upgrade dsprep.")
    return import_module(f"{__name__}.{recipe}.{module}")
