"""Adds up a split's saved blocks into its manifest."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from prepare.cache.manifest import HDF5, OFFSETS, Column, Manifest, Note, Skipped
from prepare.engine.parts import SavedBlock
from prepare.engine.targets import Target
from prepare.errors import DataError

BAD_SAMPLES_SHOWN = 10  # A failing run looks for this many, so that they can be mended together.
_EXAMPLES_KEPT = 3


def list_bad(bad: Sequence[Skipped]) -> str:
    return "".join(f"\n  {sample['reason']}" for sample in bad[:BAD_SAMPLES_SHOWN])


def _form(columns: dict[str, Column]) -> dict[str, tuple[str, list[int]]]:
    """What all blocks must agree on. Text may differ in width."""
    return {
        name: ("text" if "S" in column["dtype"] else column["dtype"], column["shape"][1:])
        for name, column in columns.items()
    }


def _columns(split: str, blocks: Sequence[SavedBlock]) -> dict[str, Column]:
    first = blocks[0]["columns"]
    for block in blocks:
        if _form(block["columns"]) != _form(first):
            raise DataError(
                f"The samples of the {split} split differ in form: "
                f"{_form(first)} and {_form(block['columns'])}."
            )
    columns: dict[str, Column] = {}
    for name, column in first.items():
        pieces = [block["columns"][name] for block in blocks]
        rows = sum(piece["shape"][0] for piece in pieces)
        if name.endswith(OFFSETS):
            rows -= len(pieces) - 1
        widest = max((piece["dtype"] for piece in pieces), key=lambda d: np.dtype(d).itemsize)
        columns[name] = {"dtype": widest, "shape": [rows, *column["shape"][1:]]}
    return columns


def make_manifest(target: Target, blocks: Sequence[SavedBlock]) -> Manifest:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    notes: dict[str, Note] = {}
    for block in blocks:
        for group, numbers in block["counts"].items():
            counts[group].update(numbers)
        for kind, name in block["notes"]:
            note = notes.setdefault(kind, {"count": 0, "examples": []})
            note["count"] += 1
            note["examples"] = [*note["examples"], name][:_EXAMPLES_KEPT]
    skipped = [sample for block in blocks for sample in block["bad"]]
    filled = [block for block in blocks if block["samples"]]
    if not filled:
        raise DataError(f"The {target.split.name} split has no good samples.{list_bad(skipped)}")
    totals = {group: dict(numbers) for group, numbers in counts.items()}
    details = target.recipe.details(target.split, totals)
    columns = _columns(target.split.name, filled)
    return {
        **target.origin,
        "format": HDF5,
        "class_names": list(target.split.class_names),
        "samples": sum(block["samples"] for block in filled),
        "counts": totals,
        "details": details,
        "notes": notes,
        "skipped": skipped,
        "columns": columns,
        "encoded": {
            name: kind for name, kind in target.recipe.encoded().items() if name in columns
        },
        "blocks": [{"samples": b["samples"], "checksums": b["checksums"]} for b in filled],
    }
