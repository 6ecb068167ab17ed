"""A folder for each dataset, with `settings.py`, `convert.py`, `sample.py` and `preview.py`."""

from importlib import import_module
from types import ModuleType

PREVIEW_MARK = "dsprep preview"  # In each picture's header, so that it is never taken for a source.
# Those that have a command.
RECIPES = (
    "modelnet40",
    "pcap",
    "cityscapes",
    "coco",
    "boxes",
    "faces",
    "clouds",
    "masks",
    "images",
)
# The folders of those that are a layout of another.
_FOLDERS = {"cityscapes": "masks.cityscapes", "coco": "boxes.coco"}


def recipe_module(recipe: str, module: str) -> ModuleType:
    return import_module(f"{__name__}.{_FOLDERS.get(recipe, recipe)}.{module}")
