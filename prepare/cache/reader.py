"""Opens a cache of any format. Its first bytes tell where the manifest is, and that the rest."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from prepare.cache import record
from prepare.cache.manifest import KPCONV, PCAPAE, Manifest
from prepare.errors import DataError

if TYPE_CHECKING:
    from prepare.cache.table import Table

_HDF5_SIGNATURE, _PICKLE_SIGNATURE = b"\x89HDF\r\n\x1a\n", b"\x80"


@contextmanager
def opened(path: Path) -> Iterator[tuple[IO[bytes], Manifest | None]]:
    """The open file and its manifest, which a pickle may lack.

    One handle serves a whole read, in case of a rebuild.
    """
    try:
        with path.open("rb") as file:
            head = file.read(len(_HDF5_SIGNATURE))
            if head.startswith(_PICKLE_SIGNATURE):
                yield file, record.read_manifest(file)
            elif head == _HDF5_SIGNATURE:
                from prepare.cache import hdf5

                yield file, hdf5.read_manifest(file)
            else:
                raise DataError(f"{path}: not a cache; expected an HDF5 file or a KPConv pickle.")
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}).") from None


def read_manifest(path: Path) -> Manifest | None:
    with opened(path) as (_, manifest):
        return manifest


def _read(file: IO[bytes], manifest: Manifest | None) -> tuple[Manifest, Table]:
    from prepare.cache import groups, hdf5

    if manifest is None or manifest["format"] == KPCONV:
        return record.read(file, manifest)
    if manifest["format"] == PCAPAE:
        (table,) = groups.read_range(file, manifest, [manifest["samples"]])
        return manifest, table
    return manifest, hdf5.read(file, manifest)


def read(path: Path) -> tuple[Manifest, Table]:
    with opened(path) as (file, manifest):
        return _read(file, manifest)


def read_blocks(file: IO[bytes], manifest: Manifest) -> Iterator[Table]:
    """The samples of each of the manifest's blocks, in as little memory as the format allows."""
    from prepare.cache import groups

    stops = list(accumulate(block["samples"] for block in manifest["blocks"]))
    if manifest["format"] == PCAPAE:
        return groups.read_range(file, manifest, stops)
    return starmap(_read(file, manifest)[1].slice, pairwise([0, *stops]))


def sample(manifest: Manifest, table: Table, index: int) -> dict[str, Any]:
    """One sample's columns, with its image files decoded."""
    columns = table.sample(index)
    for name, kind in manifest["encoded"].items():
        from prepare.formats.png import Png

        file = Png(columns[name].tobytes(), f"sample {index}, column {name!r}")
        columns[name] = file.picture() if kind == "picture" else file.numbers()
    return columns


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
        """One sample's columns, with images decoded. The arrays are copies, free to be changed."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"sample {index} is out of range: the cache has {len(self)}")
        return sample(self._manifest, self._table, operator.index(index) % len(self))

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
    """Open an HDF5 cache, which is memory-mapped, or another tool's layout, which is read whole.

    The result has `len()`, `cache[i]` (a dict of columns) and `.manifest`. It holds no file lock,
    can be pickled, and works after fork or spawn. No code from the file is ever run.

    Raises:
        DataError: The file is missing, damaged, not a cache, or from a newer dsprep.
    """
    return Cache(Path(path))
