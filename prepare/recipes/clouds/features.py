"""The scale of a cloud's colours, and the features that some of its points lack."""

import numpy as np

from prepare.cache.table import Array
from prepare.errors import DataError
from prepare.formats.points.fields import NORMALS
from prepare.kernels.arrays import Floats, Integers32, Unsigned32
from prepare.kernels.points.grid import mean_rows

COLOUR_SCALES = (1, 255, 65_535)


def _range_of(values: Floats) -> tuple[float, float]:
    """The least and the largest of its finite values."""
    low, high = float(values.min()), float(values.max())
    if np.isfinite(low + high):
        return low, high
    finite = values[np.isfinite(values)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def colour_scale(colours: Floats, usual: int, name: str) -> int:
    """What a cloud's colours are divided by: the `usual` scale, unless they show a smaller one.

    Whole colours never hold fractions, and 16 bits that stay under 256 would show no picture.
    Colours that are only 0 and 1 show nothing, so a dark cloud stays dark.
    """
    low, high = _range_of(colours)
    if low < 0 or high > usual:
        raise DataError(
            f"{name}: expected colours from 0 to {usual:,}, found {low:g} to {high:g}. To do "
            "without them, pass --without colors"
        )
    if 1 < high < 2:
        raise DataError(
            f"{name}: its colours reach {high:.8g}, which fits neither a scale of 1 nor one of "
            "255. Clip them, or pass --without colors"
        )
    if high > 255 or usual == 1:
        return usual
    if high > 1:
        return 255
    return 1 if ((colours > 0) & (colours < 1)).any() else usual


def _is_finite_by_row(values: Floats) -> Array:
    return np.asarray(np.isfinite(values).reshape(len(values), -1).all(axis=1))


def feature_means(values: Floats, cells: Unsigned32, counts: Integers32) -> Floats:
    """Each cell's mean over those of its points that have a value, or NaN if none has."""
    means = mean_rows(values, cells, counts, by_reciprocal=False)
    if np.isfinite(means).all() or not (has_value := _is_finite_by_row(values)).any():
        return means
    own_counts = np.bincount(cells[has_value], minlength=len(counts)).astype(np.int32)
    return mean_rows(values[has_value], cells[has_value], own_counts, by_reciprocal=False)


def settle_missing(column: str, values: Floats, name: str) -> bool:
    """Whether any normals were missing. They become zero, which has no direction.

    No such value can stand for a missing colour or intensity.
    """
    if np.isfinite(values).all():
        return False
    is_missing = ~_is_finite_by_row(values)
    if column != NORMALS:
        raise DataError(
            f"{name}: the column {column} is NaN or infinite for {np.count_nonzero(is_missing):,} "
            f"of the points that are kept. Fill those in, or pass --without {column}"
        )
    values[is_missing] = 0
    return True
