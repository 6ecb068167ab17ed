"""Tells clouds that float32 would damage, as it does map and survey coordinates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prepare.messages import log

_FAR = 2**13  # From here on, float32 has steps of a thousandth or more.
_EXACT_WHOLE_NUMBERS = 2**24
_LEAST_OFFSET = 16  # In sizes of the cloud. Taking it off then saves four bits.
_PROBED_POINTS = 100


def coarse_step(points: NDArray[Any]) -> float:
    """float32's step at a cloud (n, 3) that lies far from the origin for its size, or else 0."""
    if not len(points):
        return 0
    if max(map(abs, points[len(points) // 2].tolist() + points[0].tolist())) < _FAR:
        return 0
    some = points[:: max(1, len(points) // _PROBED_POINTS)].astype(np.float64)
    if not np.isfinite(some).all():
        return 0
    low, middle, high = np.percentile(some, [10, 50, 90], axis=0)  # Scanners leave rows of zeros.
    offset = np.abs(middle).max()
    is_exact = offset < _EXACT_WHOLE_NUMBERS and (some == np.floor(some)).all()
    if is_exact or offset < max(_FAR, _LEAST_OFFSET * (high - low).max()):
        return 0
    return float(2.0 ** (np.floor(np.log2(offset)) - 23))


def damage_text(step: float) -> str:
    return (
        f"its points lie so far from the origin that float32 rounds them to steps of {step:.2g}. "
        "Subtract an offset from them first"
    )


def as_float32(points: ArrayLike) -> NDArray[np.float32]:
    """A user's points, with a warning if that damages them."""
    given = np.asarray(points)
    if given.dtype == np.float64 and given.shape[1:] == (3,) and (step := coarse_step(given)):
        log.warning("A cloud loses precision: %s.", damage_text(step))
    return np.asarray(given, np.float32)
