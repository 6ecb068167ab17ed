"""Our cache: one HDF5 file a split, with contiguous root datasets and a `manifest` attribute.

h5py lays the file out and tells where each column lies. The columns' bytes are then written and
mapped directly, so no HDF5 handle or lock outlives a call.
"""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from h5py import h5f, h5p

from prepare.cache.manifest import OFFSETS, Column, Manifest, damaged, decode, seal
from prepare.cache.table import Table
from prepare.errors import DataError

_ALIGNMENT_BYTES = 64  # A cache line, and enough for any dtype.
# The oldest file format with checksums on its metadata, and with attributes over 64 KB.
_LIBVER = ("v108", "v108")


@contextmanager
def reading(file: IO[bytes]) -> Iterator[Any]:
    try:
        with h5py.File(file, "r") as hdf5:
            yield hdf5
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise damaged(Path(file.name), f"the HDF5 file is damaged or cut short ({error})") from None


def _positions(file: IO[bytes], columns: dict[str, Column]) -> dict[str, int]:
    """Where each column starts in the file, once it is known to be as the manifest says."""
    positions = {}
    with reading(file) as hdf5:
        for name, column in columns.items():
            dataset = hdf5[name]
            found = {"dtype": dataset.dtype.str, "shape": list(dataset.shape)}
            position = dataset.id.get_offset() if dataset.size else 0
            if found != column or position is None or dataset.dtype.hasobject:
                raise damaged(Path(file.name), f"column {name!r} is not stored as dsprep wrote it")
            positions[name] = position
    return positions


def read_manifest(file: IO[bytes]) -> Manifest:
    with reading(file) as hdf5:
        if "manifest" not in hdf5.attrs:
            raise DataError(f"{file.name}: this HDF5 file has no manifest, so it is not a cache.")
        value = hdf5.attrs["manifest"]
        text = value.encode() if isinstance(value, str) else bytes(value)
    return decode(text, Path(file.name))


def write_manifest(hdf5: Any, manifest: Manifest) -> None:
    text = seal(manifest)
    hdf5.attrs.create("manifest", text, dtype=h5py.string_dtype("utf-8", len(text)))


def read(file: IO[bytes], manifest: Manifest) -> Table:
    """The columns are read-only maps of the file, and outlive it being closed or replaced."""
    positions = _positions(file, manifest["columns"])
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    arrays = {
        name: np.ndarray(column["shape"], column["dtype"], data, positions[name])
        for name, column in manifest["columns"].items()
    }
    return Table(arrays)


@contextmanager
def creating(path: Path, libver: int) -> Iterator[Any]:
    """A new file. Older releases of h5py stamp the clock on its root, unless it is made this way."""
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_obj_track_times(False)
    access.set_libver_bounds(libver, libver)
    access.set_file_locking(False, ignore_when_disabled=True)
    with h5py.File(h5f.create(os.fsencode(path), h5f.ACC_TRUNC, creation, access)) as hdf5:
        yield hdf5


def create(path: Path, manifest: Manifest) -> None:
    """Lay out every column at its final size. It takes no disk space until it is filled."""
    alignment = {"alignment_threshold": 1, "alignment_interval": _ALIGNMENT_BYTES}
    with path.open("w+b") as file, h5py.File(file, "w", libver=_LIBVER, **alignment) as hdf5:
        write_manifest(hdf5, manifest)
        for name, column in manifest["columns"].items():
            dtype = np.dtype(column["dtype"])
            if dtype.kind == "S":
                dtype = h5py.string_dtype("utf-8", dtype.itemsize)
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            hdf5.create_dataset(name, column["shape"], dtype, dcpl=layout, track_times=False)


class Filler:
    """Copies tables, in order, into the columns of a file made by `create`."""

    def __init__(self, file: IO[bytes], manifest: Manifest) -> None:
        self._file = file
        self._columns = manifest["columns"]
        self._positions = _positions(file, self._columns)
        self._rows = dict.fromkeys(self._columns, 0)

    def write(self, table: Table) -> None:
        for name, array in table.arrays.items():
            if name.endswith(OFFSETS):
                array = array + self._rows[name.removesuffix(OFFSETS)]
            array = array.astype(self._columns[name]["dtype"], copy=False)  # Widens text.
            row_bytes = array.itemsize * math.prod(array.shape[1:])
            self._file.seek(self._positions[name] + self._rows[name] * row_bytes)
            self._file.write(array.data)
        self._file.flush()
        self.skip(table.columns())

    def skip(self, columns: dict[str, Column]) -> None:
        """Pass over a table that is already in place."""
        for name, column in columns.items():
            # A table's last offset is the next one's first.
            self._rows[name] += column["shape"][0] - name.endswith(OFFSETS)
