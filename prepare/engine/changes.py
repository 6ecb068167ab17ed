"""Says which inputs differ from those that an output was made from."""

from collections import Counter

import numpy as np

from prepare.cache.manifest import Manifest
from prepare.cache.record import read_record
from prepare.engine.targets import Target
from prepare.messages import some_of_them, storable


def changes_text(target: Target, old: Manifest) -> str | None:
    """As in "2 new, 1 removed: a, b, c". None if the output has no record, or the same inputs."""
    if before := old["source"].get("streams"):
        now = target.origin["source"]["streams"]
        come = Counter(name for name in now if now[name] != before.get(name))
        return _text(come, Counter(name for name in before if before[name] != now.get(name)))
    recipe, split = target.recipe, target.split
    if not (record := read_record(target.path)):
        return None
    keys = target.fingerprints.keys(split)
    is_own = np.array([input.split == split.name for input in split.inputs])
    states = ((old.key, recipe.is_unchanged(split, old.uses)) for old in record.headings())
    olds = np.fromiter(states, [("key", "u8"), ("is_valid", "?")])
    stays = olds["is_valid"] & np.isin(olds["key"], keys[is_own])
    numbers = np.flatnonzero(is_own & ~np.isin(keys, olds["key"][stays]))
    come = Counter(storable(split.inputs[number].name) for number in numbers.tolist())
    gone = Counter(record.entry(number).name for number in np.flatnonzero(~stays).tolist())
    return _text(come, gone)


def _text(come: Counter[str], gone: Counter[str]) -> str | None:
    kinds = {"new": come - gone, "changed": come & gone, "removed": gone - come}
    counts = [f"{names.total():,} {kind}" for kind, names in kinds.items() if names]
    names = [name for names in kinds.values() for name in names]
    return f"{', '.join(counts)}: {some_of_them(names)}" if counts else None
