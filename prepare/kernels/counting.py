"""Counts values that come in long runs, as labels do. It needs only NumPy."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.arrays import Integers


def runs_of(values: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    """Each run's value and length. `values` is not empty."""
    flat = values.ravel()
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [len(flat)]])
    return flat[edges[:-1]], edges[1:] - edges[:-1]


def count_values(values: NDArray[Any]) -> Counter[int]:
    """From the lowest value on."""
    if not values.size:
        return Counter()
    firsts, lengths = runs_of(values)
    if values.dtype.kind == "u" and values.itemsize <= 2:
        counts = np.bincount(firsts, lengths)
        found = np.flatnonzero(counts)
        counts = counts[found]
    else:
        found, places = np.unique(firsts, return_inverse=True)
        counts = np.bincount(places, lengths)
    return Counter(dict(zip(found.tolist(), counts.astype(np.int64).tolist(), strict=True)))
