"""Opens a cache of either format. They are told apart by their first bytes."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from prepare.cache import record
from prepare.cache.manifest import Manifest
from prepare.errors import DataError

if TYPE_CHECKING:
    from prepare.cache.table import Table

_SIGNATURES = {b"\x89HDF\r\n\x1a\n": "hdf5", b"\x80": "kpconv"}


@contextmanager
def opened(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """The open file and its format. One handle serves a whole read, in case of a rebuild."""
    try:
        with path.open("rb") as file:
            head = file.read(8)
            formats = [name for start, name in _SIGNATURES.items() if head.startswith(start)]
            if not formats:
                raise DataError(f"{path}: not a cache; expected an HDF5 file or a KPConv pickle.")
            yield file, formats[0]
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}).") from None


def read_manifest(path: Path) -> Manifest | None:
    """The manifest alone, or None for a pickle that has none."""
    with opened(path) as (file, format):
        if format == "kpconv":
            return record.read_manifest(file)
        from prepare.cache import hdf5

        return hdf5.read_manifest(file)


def read(path: Path) -> tuple[Manifest, Table]:
    from prepare.cache import hdf5

    with opened(path) as (file, format):
        return record.read(file) if format == "kpconv" else hdf5.read(file)


class Cache:
    """The samples of one cache file. Get one from `open_cache`."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._manifest, self._table = read(path)

    @property
    def manifest(self) -> Manifest:
        """A dict of the settings, class names and counts."""
        return self._manifest

    def __len__(self) -> int:
        return self._manifest["samples"]

    def __getitem__(self, index: int) -> dict[str, Any]:
        """One sample's columns. The arrays are copies, free to be changed."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"sample {index} is out of range: the cache has {len(self)}")
        return self._table.sample(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<dsprep cache {str(self._path)!r}, {len(self):,} samples>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._path, self._manifest["blocks"])


def _reopen(path: Path, blocks: object) -> Cache:
    cache = Cache(path)
    if cache.manifest["blocks"] != blocks:
        raise DataError(f"{path}: the cache was rebuilt with other data after it was opened.")
    return cache


def open_cache(path: str | os.PathLike[str]) -> Cache:
    """Open an HDF5 cache, which is memory-mapped, or a KPConv pickle, which is read whole.

    The result has `len()`, `cache[i]` (a dict of columns) and `.manifest`. It holds no file lock,
    can be pickled, and works after fork or spawn. No code from the file is ever run.

    Raises:
        DataError: The file is missing, damaged, not a cache, or from a newer dsprep.
    """
    return Cache(Path(path))
