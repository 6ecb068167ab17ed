"""pcapAE's file as a cache. Its manifest is a root attribute, which pcapAE does not count."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from prepare.cache import hdf5
from prepare.cache.manifest import OFFSETS, PCAPAE, Manifest, in_layout
from prepare.cache.table import Table, ragged
from prepare.formats import pcapae

_COLUMNS = ("data", "label", "packets", "packets" + OFFSETS)


class _Output(io.FileIO):
    """It keeps a failure for `check` to raise, since HDF5 may crash once a write has failed."""

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self._failure = error
        return size or 0

    def check(self) -> None:
        if self._failure:
            raise self._failure


def write(path: Path, tables: Iterable[Table], manifest: Callable[[], Manifest]) -> None:
    def fragments() -> Iterator[pcapae.Fragment]:
        for table in tables:
            for fragment in zip(table.arrays["data"], table.rows("packets"), strict=True):
                output.check()
                yield fragment

    with _Output(path, "w+") as output:
        with hdf5.create_file(output, pcapae.LIBVER) as file:
            pcapae.write_groups(file, fragments())
            hdf5.write_manifest(file, in_layout(manifest(), PCAPAE, _COLUMNS))
        output.check()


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
