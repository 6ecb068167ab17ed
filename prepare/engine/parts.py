"""Runs one part: saves each block as a file, and last a receipt that describes them all.

Bulk data never goes through a pipe. Nothing here is synced to disk, because a resumed run checks
every block against its receipt before it trusts it.
"""

from __future__ import annotations

import mmap
import os
import shutil
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from prepare.cache.manifest import Column, Skipped, Stretch, seal, unseal
from prepare.cache.table import Table, column_bytes
from prepare.engine.recipe import Block, Part, Recipe


class SavedBlock(Stretch):
    """A block's file is its arrays end to end, in the order of `columns` but `bulk` last."""

    file: str
    split: str
    bulk: str
    columns: dict[str, Column]
    counts: dict[str, dict[str, int]]
    notes: list[tuple[str, str]]
    bad: list[Skipped]


Receipt = list[SavedBlock]


@dataclass(frozen=True)
class Task:
    recipe: Recipe[Any, Any]
    part: Part
    splits: tuple[str, ...]  # Those of the part's splits that this run needs.
    folder: Path
    key: str  # Begins its files' names. It changes with anything that could change them.
    stop_at_bad: bool  # A bad sample fails the run, so going on past its block is pointless.

    @property
    def receipt_path(self) -> Path:
        return self.folder / f"{self.key}.receipt"


def _write_whole(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """A worker of a killed run may still be writing the same file, so each uses its own name."""
    draft = path.with_name(f"draft-{uuid.uuid4().hex}")
    with draft.open("wb") as file:
        file.writelines(pieces)
    os.replace(draft, path)


def _in_file_order(names: Iterable[str], bulk: str) -> list[str]:
    return sorted(names, key=lambda name: name == bulk)


def _save(block: Block, bulks: Iterable[str], path: Path) -> SavedBlock:
    bulk = ""
    if table := block.table:
        bulk = next(name for name in bulks if name in table.arrays)
        names = _in_file_order(table.arrays, bulk)
        _write_whole(path, (np.ascontiguousarray(table.arrays[name]).data for name in names))
    return {
        "file": path.name,
        "split": block.split,
        "bulk": bulk,
        "samples": len(table) if table else 0,
        "columns": table.columns() if table else {},
        "checksums": table.checksums() if table else {},
        "counts": {group: dict(counts) for group, counts in block.counts.items()},
        "notes": list(block.notes),
        "bad": [{"split": block.split, "name": name, "reason": why} for name, why in block.bad],
    }


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Few parts need one, and removing even an empty folder can wait behind the disk's writes."""
    path = folder / f"scratch-{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def stream_task(task: Task, advance: Callable[[int], None]) -> Generator[SavedBlock, None, None]:
    receipt: Receipt = []
    with (
        _scratch(task.folder) as scratch,
        closing(task.recipe.convert(task.part, scratch)) as blocks,
    ):
        for block in blocks:
            has_news = block.table or block.counts or block.notes or block.bad
            if has_news and block.split in task.splits:
                path = task.folder / f"{task.key}.{len(receipt)}.block"
                receipt.append(_save(block, task.recipe.bulk, path))
                yield receipt[-1]
            advance(block.source_bytes)
            if block.bad and task.stop_at_bad:
                return  # Perhaps unfinished, so no receipt is saved.
    _write_whole(task.receipt_path, [seal({"blocks": receipt})])


def run_task(task: Task) -> Receipt:
    return list(stream_task(task, lambda source_bytes: None))


def read_receipt(task: Task) -> Receipt | None:
    try:
        return cast(Receipt, unseal(task.receipt_path.read_bytes())["blocks"])
    except (OSError, ValueError):
        return None


def block_bytes(block: SavedBlock) -> int:
    return sum(map(column_bytes, block["columns"].values()))


def load_block(folder: Path, block: SavedBlock, with_bulk: bool = True) -> Table:
    with (folder / block["file"]).open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    arrays, position = {}, 0
    for name in _in_file_order(block["columns"], block["bulk"])[: None if with_bulk else -1]:
        column = block["columns"][name]
        arrays[name] = np.ndarray(column["shape"], column["dtype"], data, position)
        position += column_bytes(column)
    return Table(arrays)


def block_is_intact(folder: Path, block: SavedBlock, with_bulk: bool = True) -> bool:
    try:
        return (
            load_block(folder, block, with_bulk).checksums().items() <= block["checksums"].items()
        )
    except (OSError, ValueError, TypeError):  # Missing, empty, or too short.
        return False
