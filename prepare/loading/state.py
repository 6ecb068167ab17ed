"""What a saved state records of its loader, so that another loader can refuse it."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from prepare.cache.manifest import checksum
from prepare.errors import SettingsError
from prepare.loading.kind import Kind, Weights


def _text(value: object) -> str:
    """A function goes by its name, since its address changes from run to run."""
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return str(np.asarray(value).tolist())


def describe(kind: Kind[Any], seed: int, cache: str, weights: Weights | None) -> dict[str, Any]:
    return {
        "seed": int(seed),
        "kind": type(kind).__name__,
        "cache": cache,
        "weights": None if weights is None else checksum(weights.data),
        "settings": {each.name: _text(getattr(kind, each.name)) for each in fields(kind)},
    }


def require_fit(state: Mapping[str, Any], own: Mapping[str, Any], is_mid_epoch: bool) -> None:
    """Only what the state records is compared, so a bare one fits any loader."""
    pairs = {name: (state[name], own[name]) for name in own if name in state and name != "settings"}
    if is_mid_epoch:
        for name, value in state.get("settings", {}).items():
            pairs[name] = value, own["settings"].get(name, value)
    for name, (saved, now) in pairs.items():
        if saved != now and (is_mid_epoch or name != "weights"):  # They may change each epoch.
            found = (
                f"another {name}" if name in ("cache", "weights") else f"{name} {saved}, not {now}"
            )
            raise SettingsError(
                f"The state was saved under {found}, so this loader would not continue that run. "
                "Resume as it was, or call set_epoch() in place of loading the state."
            )
