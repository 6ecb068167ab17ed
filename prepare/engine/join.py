"""Moves a split's blocks into its HDF5 file, so that the disk holds each byte only once.

A block's bulk column moves as soon as the block arrives, and is cut off the block's file. It then
seldom reaches the disk twice, and is written while later parts still run. The other columns
follow once their sizes are known, and the block's file is deleted.

What a block's file lacks was moved by an earlier run, and `finished_parts` has checked it.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from prepare.cache.manifest import OFFSETS, Manifest
from prepare.cache.reader import read_manifest
from prepare.cache.skeleton import bulk_position, lay_out
from prepare.cache.table import column_bytes
from prepare.engine.parts import SavedBlock, block_bytes, load_block
from prepare.errors import DataError


def bulk_bytes(block: SavedBlock) -> int:
    return column_bytes(block["columns"][block["bulk"]])


class BulkPlaces:
    """Where the bulk of each of a split's blocks goes, given them in order."""

    def __init__(self) -> None:
        self.start = self.end = 0

    def of(self, block: SavedBlock) -> int:
        if not self.start:
            self.start = self.end = bulk_position(block["bulk"], block["columns"][block["bulk"]])
        self.end += bulk_bytes(block)
        return self.end - bulk_bytes(block)


class Join:
    def __init__(self, path: Path) -> None:
        self._path, self._places = path, BulkPlaces()

    def add(self, block: SavedBlock) -> None:
        position, path = self._places.of(block), self._path.with_name(block["file"])
        if path.exists() and path.stat().st_size == block_bytes(block):
            with self._path.open("r+b") as file:
                file.seek(position)
                file.write(load_block(path.parent, block).arrays[block["bulk"]].data)
            os.truncate(path, block_bytes(block) - bulk_bytes(block))

    def finish(
        self, manifest: Manifest, blocks: Sequence[SavedBlock], progress: Callable[[int, int], None]
    ) -> None:
        bulk, columns = blocks[0]["bulk"], manifest["columns"]
        skeleton = lay_out(columns, bulk, manifest)
        if column_bytes(columns[bulk]) and skeleton.positions[bulk] != self._places.start:
            raise OSError("this version of HDF5 lays files out in a way that dsprep cannot follow")
        done, total = 0, sum(block_bytes(block) - bulk_bytes(block) for block in blocks)
        rows = Counter[str]()
        with self._path.open("r+b") as file:
            if not (resumed := self._has(manifest)):
                file.write(bytes(self._places.start))
                file.truncate(self._places.end)
            skeleton.write(file)
            for block in blocks:
                if not resumed or self._path.with_name(block["file"]).exists():
                    self._move_the_rest(file, block, manifest, skeleton.positions, rows)
                for name, column in block["columns"].items():
                    # A block's last offset is the next one's first.
                    rows[name] += column["shape"][0] - name.endswith(OFFSETS)
                done += block_bytes(block) - bulk_bytes(block)
                progress(done, total)

    def _has(self, manifest: Manifest) -> bool:
        with suppress(DataError):
            return read_manifest(self._path) == manifest
        return False

    def _move_the_rest(
        self,
        file: IO[bytes],
        block: SavedBlock,
        manifest: Manifest,
        positions: dict[str, int],
        rows: Counter[str],
    ) -> None:
        arrays = load_block(self._path.parent, block, with_bulk=False).arrays
        while arrays:  # Windows cannot delete a file that is still mapped.
            name, array = arrays.popitem()
            if name.endswith(OFFSETS):
                array = array + rows[name.removesuffix(OFFSETS)]
            array = array.astype(manifest["columns"][name]["dtype"], copy=False)  # Widens text.
            file.seek(positions[name] + rows[name] * array.itemsize * math.prod(array.shape[1:]))
            file.write(array.data)
            del array
        file.flush()
        self._path.with_name(block["file"]).unlink()
