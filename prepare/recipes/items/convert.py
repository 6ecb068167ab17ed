"""Converts any data: the user lists items, and a function turns each into samples."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prepare.cache.manifest import PHOTO, Manifest
from prepare.engine.recipe import Blocks, Found, Part, Recipe, Split
from prepare.errors import DataError
from prepare.formats.source import Member
from prepare.messages import some_of_them
from prepare.recipes.function import public_function
from prepare.recipes.image_folder import photo_warnings
from prepare.recipes.items.digests import digest_of, function_digest
from prepare.recipes.items.paths import common_root, members, with_paths
from prepare.recipes.items.settings import Settings

# What an item costs is not known, so a split is cut into about this many parts of equal count.
_PARTS, _MOST_PART_ITEMS = 64, 2**12


@dataclass(frozen=True)
class ItemSplit(Split):
    root: str


@dataclass(frozen=True)
class Items(Part):
    """Its `source_bytes` counts its items."""

    items: Sequence[Any]
    first: int  # Its first item's place in the split.
    root: str  # Of the split's files.
    folder: str  # The caller's current one.


def _shown(settings: object) -> dict[str, Any]:
    """For the manifest. Their digest notices a change that does not show here."""

    def stand_in(value: Any) -> object:
        is_number = getattr(value, "shape", None) == () and hasattr(value, "item")
        return value.item() if is_number else f"<{type(value).__name__}>"

    plain = with_paths(settings, lambda place: "<path>", os.path.isfile)
    return dict(json.loads(json.dumps(plain, default=stand_in, skipkeys=True)))


class Convert(Settings, Recipe[ItemSplit, Items]):
    progress_unit = ""

    def find(self) -> Found[ItemSplit]:
        settings = dict(sorted((self.settings or {}).items()))
        named_in_settings = list[str]()
        digests = {
            "function": function_digest(self.function, named_in_settings),
            "settings": digest_of(settings, named_in_settings),
            "image or ragged columns": digest_of([sorted(self.images), sorted(self.ragged)], []),
        }
        splits = []
        for name, items in self.items.items():
            if not len(items):
                raise DataError(f"The {name} split has no items.")
            places: list[str] = []
            own = digests | {"items": digest_of(items, places)}
            splits.append(
                ItemSplit(
                    name,
                    self._without_outputs([*members(places), *members(named_in_settings)]),
                    self.class_names,
                    common_root(places),
                    stem=f"{self.name}_{name}",
                    settings=_shown(settings),
                    version=self.version,
                    encoded=dict.fromkeys(self.images, PHOTO),
                    digests=own,
                )
            )
        return Found(Path(), f"{self.name}_work", splits)

    def _without_outputs(self, files: list[Member]) -> list[Member]:
        """The output folder may lie within a folder that an item names."""
        names = tuple(f"{self.name}_{split}.h5" for split in self.items)
        out = Path(os.path.abspath(self.out or "."))
        return [f for f in files if not (f.name.endswith(names) and f.path.parent == out)]

    def plan(self, splits: Sequence[ItemSplit]) -> Sequence[Items]:
        parts = []
        for split in splits:
            items = self.items[split.name]
            step = min(math.ceil(len(items) / _PARTS), _MOST_PART_ITEMS)
            for first in range(0, len(items), step):
                own = items[first : first + step]
                parts.append(Items((split.name,), len(own), 0, own, first, split.root, os.getcwd()))
        return parts

    def convert(self, part: Items, scratch: Path) -> Blocks:
        from prepare.recipes.items.blocks import make_blocks

        return make_blocks(part, self)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from photo_warnings(manifest, path)
        labels = manifest["counts"].get("classes", {})
        if unnamed := [label for label in labels if label not in (*self.class_names, "-1")]:
            yield f"In {path.name}, class_names has no name for the labels {some_of_them(unnamed)}."


convert = public_function("convert", Convert)
