"""Brings a cache into memory, with its images decoded."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import accumulate
from multiprocessing import current_process
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from prepare.cache.manifest import OFFSETS, PHOTO, Column
from prepare.cache.samples import CacheFile, Rows
from prepare.cache.table import Array, Table, aligned_bytes
from prepare.engine.memory import CAN_BE_PASSED, SharedMemory, require_memory
from prepare.engine.pool import open_pool
from prepare.engine.workers import useful_workers
from prepare.errors import DataError
from prepare.messages import log, size_text
from prepare.progress import progress, showing_progress

_STEP_BYTES = 2**25  # Of one task, and of one step of the progress.
_SHRINKING_OPTIONS = {"scale": "--scale", "max_side": "--max-side"}  # By setting.

Sizes = dict[str, Any]  # By ragged column of pictures: each one's height and width.

_filling: "Preloaded"  # In a worker.


def _ragged_sizes(cache: CacheFile) -> Sizes:
    """Of photographs, and of PNG files that differ in size."""
    from prepare.formats.images.photo import turned_size

    def size_of(name: str, row: int) -> tuple[int, int]:
        if encoded[name] != PHOTO:
            return cache._png(name, row).size
        photo, orientation = cache._photo(name, row)
        return turned_size(photo.size, orientation)

    encoded, rows = cache.manifest["encoded"], range(len(cache))
    sizes = {n: np.fromiter((size_of(n, r) for r in rows), (np.int64, 2)) for n in encoded}
    return {n: own for n, own in sizes.items() if encoded[n] == PHOTO or (own != own[0]).any()}


def _decoded_columns(cache: CacheFile, sizes: Sizes) -> dict[str, Column]:
    """Pictures that may differ in size stay ragged, with a row for each pixel."""
    columns = dict(cache.manifest["columns"])
    for name in cache.manifest["encoded"]:
        first = cache._view(name, 0)
        if name in sizes:
            shape = [int(sizes[name].prod(axis=1).sum()), *first.shape[2:]]
        else:
            shape = [len(cache), *first.shape]
        columns[name] = {"dtype": first.dtype.str, "shape": shape}
        del columns[name + OFFSETS]
    return columns


class Preloaded(CacheFile):
    """A process that is forked or spawned with it shares its memory. Elsewhere it maps the file."""

    def __init__(self, mapped: CacheFile, memory: SharedMemory, sizes: Sizes) -> None:
        self._mapped = mapped
        self._memory = memory
        self._picture_sizes = sizes
        self._encoded = {}
        self._path, self._manifest = mapped._path, mapped.manifest
        self._writable, position = {}, 0
        for name, column in _decoded_columns(mapped, sizes).items():
            self._writable[name] = np.ndarray(
                column["shape"], column["dtype"], memory.data, position
            )
            position += aligned_bytes(column)
        for name, own in sizes.items():
            self._writable[name + OFFSETS] = np.append(0, own.prod(axis=1).cumsum())
        self._table = Table({name: array.view() for name, array in self._writable.items()})
        for array in self._table.arrays.values():
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None or not CAN_BE_PASSED:
            return self._mapped.__reduce__()
        return Preloaded, (self._mapped, self._memory, self._picture_sizes)

    def _view(self, column: str, row: int) -> Any:
        value = self._table.value(column, row)
        if column in self._picture_sizes:
            return value.reshape(*self._picture_sizes[column][row], *value.shape[1:])
        return value

    def _numbers(self, column: str, row: int) -> Array:
        if self._manifest["encoded"].get(column) == PHOTO:
            return self._mapped._numbers(column, row)
        return np.asarray(self._view(column, row))

    def _sizes(self, column: str) -> Rows:
        return self._mapped._sizes(column)

    def _steps(self, names: list[str]) -> list[tuple[str, range]]:
        steps = []
        for name in names:
            array = self._writable[name]
            rows = range(len(self if name in self._picture_sizes else array))
            step = max(1, _STEP_BYTES * len(rows) // max(1, array.nbytes))
            steps += [(name, rows[start : start + step]) for start in rows[::step]]
        return steps

    def _load(self, name: str, rows: range) -> int:
        if name not in self._manifest["encoded"]:
            target = self._writable[name][rows.start : rows.stop]
            target[...] = self._mapped._table.arrays[name][rows.start : rows.stop]
            return target.nbytes
        places = [Table(self._writable).value(name, row) for row in rows]
        for row, place in zip(rows, places, strict=True):
            value = self._mapped._view(name, row)
            value = value.reshape(-1, *value.shape[2:]) if name in self._picture_sizes else value
            if (value.shape, value.dtype) != (place.shape, place.dtype):
                raise DataError(f"{self._path}: sample {row} differs in form from the first.")
            place[...] = value
        return sum(place.nbytes for place in places)

    def _fill(self) -> Generator[int, None, None]:
        """Yields the bytes of each step."""
        encoded = self._manifest["encoded"]
        steps = self._steps(list(encoded))
        workers = useful_workers(None, len(steps))
        if workers > 1 and CAN_BE_PASSED and not current_process().daemon:
            with open_pool(workers, setup=partial(_adopt, self)) as pool:
                for future in [pool.submit(partial(_load_in_worker, *step)) for step in steps]:
                    yield future.result()
            steps = []
        plain = [name for name in self._writable if name.removesuffix(OFFSETS) not in encoded]
        for step in [*steps, *self._steps(plain)]:
            yield self._load(*step)


def _adopt(cache: Preloaded) -> None:
    global _filling
    _filling = cache


def _load_in_worker(name: str, rows: range) -> int:
    return _filling._load(name, rows)


def preloaded(mapped: CacheFile) -> CacheFile:
    sizes = _ragged_sizes(mapped)
    size = sum(map(aligned_bytes, _decoded_columns(mapped, sizes).values()))
    options = [o for name, o in _SHRINKING_OPTIONS.items() if name in mapped.manifest["settings"]]
    smaller = f"Convert with a smaller {options[0]}, or open" if options else "Open"
    require_memory(size, f"{smaller} it without preload, which reads it as it is needed.")
    log.info("Preloading %s into %s of memory.", mapped._path.name, size_text(size))
    cache = Preloaded(mapped, SharedMemory.of_size(size), sizes)
    with showing_progress(), closing(cache._fill()) as steps:
        for done in accumulate(steps):
            progress("Preloading", done, size)
    return cache
