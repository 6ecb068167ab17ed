"""Tunes the garbage collector, only in processes that are ours: the command and its workers."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Importing numba makes more, and none is garbage.


def collect_seldom() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
