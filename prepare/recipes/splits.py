"""The names of splits, and `--holdout val=0.1,test=0.1`, which sets shares of a set aside."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from prepare.cache.manifest import HDF5, Manifest
from prepare.cache.reader import read_manifest
from prepare.checks import items_of
from prepare.errors import DataError, SettingsError
from prepare.layouts import CSV, MANIFEST_SUFFIX
from prepare.messages import some_of_them
from prepare.settings import Setting, declare

TRAIN = "train"  # What a holdout leaves.
WHOLE = "all"  # The one split of a set that has no others.
SPLIT_NAME = re.compile(r"(train|training|val|valid|validation|test|testing)\d*", re.IGNORECASE)

_MAX_HELD_OUT = 16
_OWN_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")

Holdout = tuple[tuple[str, float], ...]
Shares = str | Sequence[str] | Mapping[str, float]  # As a user gives one.
HoldoutSetting = Setting[Shares | None, Holdout]


def _parse_holdout(shares: Shares | None) -> Holdout:
    if isinstance(shares, list | tuple) and all(isinstance(item, str) for item in shares):
        shares = ",".join(shares)
    try:
        if isinstance(shares, str):
            return tuple((n, float(s)) for n, s in (item.split("=") for item in items_of(shares)))
        return tuple((name, float(share)) for name, share in dict(cast(Any, shares or {})).items())
    except (ValueError, TypeError):
        raise SettingsError(f"holdout must be like val=0.1,test=0.1, got {shares!r}.") from None


def split_names(holdout: Holdout) -> tuple[str, ...]:
    return TRAIN, *(name for name, _ in holdout)


def training_first(split: str) -> tuple[bool, bool, str]:
    """Sorts splits into their usual order."""
    return not split.startswith(TRAIN), split.startswith("test"), split


def holdout_text(holdout: Holdout) -> list[str]:
    return [f"{name}={share}" for name, share in holdout]


def _checked_holdout(name: str, given: Shares) -> Holdout:
    holdout = _parse_holdout(given)
    names = split_names(holdout)
    shares = [share for _, share in holdout]
    if len(set(names)) < len(names) or not all(map(_OWN_NAME.fullmatch, names)):
        raise SettingsError(
            f"{name} must have different names, of lower-case letters and digits, and not "
            f"{TRAIN}, which gets the rest; got {', '.join(names[1:])}."
        )
    if len(shares) > _MAX_HELD_OUT or not (all(s > 0 for s in shares) and sum(shares) < 1):
        raise SettingsError(
            f"{name} must have up to {_MAX_HELD_OUT} shares above 0 that add up to less "
            f"than 1, got {', '.join(map(str, shares))}."
        )
    return holdout


def _checked_seed(name: str, seed: int) -> int:
    if isinstance(seed, str) or not 0 <= seed < 2**64:
        raise SettingsError(f"{name} must be from 0 to 2**64 - 1, got {seed!r}.")
    return int(seed)


def holdout_setting(help: str) -> Any:
    return declare(None, help, _checked_holdout, is_repeatable=True, metavar="val=0.1,test=0.1")


def seed_setting(help: str) -> Any:
    return declare(0, help, _checked_seed, kind=int, metavar="N")


def stale_splits(manifest: Manifest, path: Path, suffix: str = "") -> Iterator[str]:
    """A warning of the splits that an earlier holdout left beside this one. None is deleted."""
    ends = {HDF5: f"{suffix}.h5", CSV: f".csv{MANIFEST_SUFFIX}"}
    end = ends.get(manifest["format"], os.sep + path.name)  # The others have a folder a split.
    start, stale = str(path).removesuffix(manifest["split"] + end), []
    for name in sorted(glob.glob(f"{glob.escape(start)}*{glob.escape(end)}")):
        with suppress(DataError):
            other = read_manifest(Path(name))
            is_sibling = other and other["settings"] and name == start + other["split"] + end
            if other and is_sibling and _made_from(other) != _made_from(manifest):
                stale.append(name)
    if stale:
        yield f"{some_of_them(stale)}: from an earlier holdout, so it may overlap these. Delete it."


def _made_from(manifest: Manifest) -> object:
    return manifest["settings"], manifest["source"]
