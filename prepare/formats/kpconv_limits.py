"""KPConv's two files of calibrated limits. Each is a pickled dict that serves many settings."""

import mmap
import pickle
from collections.abc import Mapping
from pathlib import Path

from prepare.errors import DataError
from prepare.formats import array_pickle

BATCH_FILE, NEIGHBORS_FILE = "batch_limits.pkl", "neighbors_limits.pkl"
_MAX_BYTES = 2**20  # Some 50,000 entries.


def batch_key(dl: float, batch_size: int) -> str:
    return f"{dl:.3f}_{batch_size:d}"


def neighbors_key(cell: float, radius: float) -> str:
    return f"{cell:.3f}_{radius:.3f}"


def read(path: Path) -> dict[str, float]:
    """Empty if there is no such file. NumPy's numbers become Python's, and no code is run."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if len(data) > _MAX_BYTES:
                raise ValueError(f"it is over the limit of {_MAX_BYTES:,} bytes")
            limits = array_pickle.load(data)
        if not isinstance(limits, dict) or not all(
            isinstance(key, str) and isinstance(value, int | float) for key, value in limits.items()
        ):
            raise ValueError("expected a dict of numbers")
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise DataError(f"{path}: not KPConv's limits ({error}). Move it away.") from None
    return limits


def encode(limits: Mapping[str, float]) -> bytes:
    return pickle.dumps(dict(limits), protocol=4)
