"""Draws a contact sheet of any cache."""

import io
import os
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from prepare.cache.manifest import headline
from prepare.cache.samples import Cache
from prepare.layouts.opening import open_cache
from prepare.recipes import recipe_module, usual_kind
from prepare.recipes.sheet import Sheet, draw, marked_header


def sheet_of(cache: Cache) -> Sheet:
    sheet: Sheet = recipe_module(cache.manifest["recipe"], "preview").sheet(cache)
    return sheet


def draw_preview(path: Path, augment: bool) -> tuple[bytes, int]:
    """A PNG file, and the number of samples in it."""
    cache = open_cache(path)
    drawing, title = recipe_module(cache.manifest["recipe"], "preview"), headline(cache.manifest)
    if augment:
        from prepare.loading.try_out import endless, trial_loader

        loader = trial_loader(usual_kind(cache), cache, {}, workers=0)
        sheet, title = (
            drawing.training_sheet(cache, endless(loader)),
            f"{title}, as training sees it",
        )
    else:
        sheet = sheet_of(cache)
    return draw(title, sheet), len(sheet.tiles)


class _Marked(PngImageFile):
    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        super().save(fp, format, **{"pnginfo": marked_header(), **params})


def preview(path: str | os.PathLike[str], augment: bool = False) -> Image.Image:
    """Draw a labelled contact sheet of a cache's samples, as `dsprep preview` does.

    Args:
        path: The cache's file.
        augment: Draw training batches, with their defaults.

    Returns:
        A Pillow image. A notebook shows it, and `.save(file)` writes it.
    """
    return _Marked(io.BytesIO(draw_preview(Path(path), augment)[0]))
