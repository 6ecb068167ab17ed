"""What `dsprep pcap --like` takes from a cache, and the blocks of captures that have no labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from prepare.cache.manifest import UNUSED_CLASS
from prepare.engine.like import Like
from prepare.engine.recipe import Blocks
from prepare.formats.packets.label_rules import is_normal, plain_word
from prepare.recipes.pcap.settings import NORMAL, UNMATCHED, Settings

_BY_LABEL = ("classes", "kept_by_class", "groups_of_scarce_classes")  # And all *_by_label.


def fitting_settings(carried: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The manifest has the settings in force, of which some follow from the mode or the labels."""
    mode = given.get("mode", carried["mode"])
    if mode != carried["mode"]:
        has_layer = "flow" not in (mode, carried["mode"])
        return {n: own for n, own in carried.items() if n == "mask" or (n == "layer" and has_layer)}
    if mode in ("byte", "packet"):  # Here, flows only served its labels or its holdout.
        return {n: own for n, own in carried.items() if n not in ("flow_rule", "flow_timeout")}
    return {"flow_rule": "tuple", **carried}


def numbers_attacks(like: Like | None) -> bool:
    """Whether the cache has -1 for normal and names for its attacks, or else has plain numbers."""
    return bool(like and "label" in like.columns and like.class_names[:1] in ([], [UNUSED_CLASS]))


def renumbered(
    numbers: Sequence[int], names: Sequence[str], settings: Settings
) -> tuple[list[int], Sequence[str]]:
    """Labels with the cache's numbers. Its other kinds of class go through `Classes`."""
    like = settings.like_cache
    if not like or settings.classes or not numbers_attacks(like):
        return list(numbers), names
    if not (names or like.class_names):
        return list(numbers), names
    known = {plain_word(name): number for number, name in enumerate(like.class_names[1:-1], 1)}
    found = {UNMATCHED: UNMATCHED}
    for number in set(numbers) - {UNMATCHED}:
        name = names[number] if names else str(number)
        if like.class_names and (number == NORMAL or is_normal(name)):
            found[number] = NORMAL
        elif plain_word(name) in known:
            found[number] = known[plain_word(name)]
    if lacking := sorted(set(numbers) - found.keys()):
        raise like.lacks([names[number] if names else str(number) for number in lacking])
    return [found[number] for number in numbers], like.class_names


def without_labels(blocks: Blocks) -> Blocks:
    """Every number means some class, and -1 means normal. So no label is written or counted."""
    from prepare.cache.table import Table

    with closing(blocks):
        for block in blocks:
            table = block.table
            if table is not None:
                arrays = {name: own for name, own in table.arrays.items() if name != "label"}
                if "packets" in arrays:
                    arrays["packets"] = arrays["packets"][:, :1].copy()
                table = Table(arrays)
            counts = {
                group: own
                for group, own in block.counts.items()
                if group not in _BY_LABEL and not group.endswith("_by_label")
            }
            yield replace(block, table=table, counts=counts)
