"""pcapAE's file as a cache. Its manifest is a root attribute, which pcapAE does not count."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from h5py import h5p

from prepare.cache import hdf5
from prepare.cache.manifest import OFFSETS, PCAPAE, Manifest, in_layout
from prepare.cache.table import Table, ragged
from prepare.formats import pcapae

_COLUMNS = ("data", "label", "packets", "packets" + OFFSETS)


def write(path: Path, tables: Iterable[Table], manifest: Callable[[], Manifest]) -> None:
    fragments = (
        fragment
        for table in tables
        for fragment in zip(table.arrays["data"], table.rows("packets"), strict=True)
    )
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_file_locking(False, ignore_when_disabled=True)
    with hdf5.create_file(os.fsencode(path), access, pcapae.LIBVER) as file:
        pcapae.write_groups(file, fragments)
        hdf5.write_manifest(file, in_layout(manifest(), PCAPAE, _COLUMNS))


def read_range(file: IO[bytes], manifest: Manifest, stops: Iterable[int]) -> Iterator[Table]:
    """The fragments up to each of `stops`, from the one before."""
    start, chunk = 0, manifest["settings"]["chunk"]
    with hdf5.reading(file) as opened:
        for stop in stops:
            fragments = [pcapae.read_group(opened, number, chunk) for number in range(start, stop)]
            data, tables = zip(*fragments, strict=True)
            labels = np.array([table[:, 1].max() for table in tables], np.int32)
            yield Table({"data": np.stack(data), "label": labels, **ragged("packets", tables)})
            start = stop
