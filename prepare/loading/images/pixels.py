"""Checks the settings that batches of images share."""

from typing import Any

import numpy as np

from prepare.checks import require_count
from prepare.errors import SettingsError


def require_size(size: Any) -> None:
    if np.shape(size) not in ((), (2,)):
        raise SettingsError(f"size must be a side, or a height and a width, got {size!r}.")
    for side in np.ravel(size).tolist():
        require_count("size", side)


def require_shade(mean: Any, deviation: Any) -> None:
    for name, values in (("mean", mean), ("deviation", deviation)):
        if np.shape(values) != (3,) or not np.isfinite(values).all():
            raise SettingsError(f"{name} must be three numbers, got {values!r}.")
        if all(0 < value < 1 for value in values):
            raise SettingsError(
                f"{name} is of values from 0 to 255, got {values!r}. Multiply it by 255."
            )
    if min(deviation) <= 0:
        raise SettingsError(f"deviation must be above 0, got {deviation!r}.")
