"""Finds out what a stopped run left that can be trusted. Everything is checked by checksum."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prepare.cache.manifest import HDF5, checksum
from prepare.cache.reader import opened
from prepare.cache.verify import compare_blocks, verify
from prepare.engine.join import BulkPlaces, bulk_bytes
from prepare.engine.options import Options
from prepare.engine.parts import (
    Receipt,
    SavedBlock,
    Task,
    block_bytes,
    block_is_intact,
    read_receipt,
)
from prepare.engine.targets import Target, reason_to_retry
from prepare.engine.workspace import Workspace
from prepare.errors import DataError


def is_ready(workspace: Workspace, target: Target, options: Options) -> bool:
    try:
        manifest = verify(workspace.ready(target), is_staged=True)
    except DataError:
        return False
    return not reason_to_retry(manifest["skipped"], target, options)


class _HalfJoined:
    """An HDF5 file that holds some of its blocks, or their bulk. Ask about them in order."""

    def __init__(self, path: Path) -> None:
        self._path, self._places = path, BulkPlaces()
        self._whole: list[dict[str, str] | None] = []  # The checksums of each block that is in.
        with suppress(DataError), opened(path) as (file, manifest):
            found = compare_blocks(file, manifest) if manifest else ()
            self._whole = [None if wrong else block["checksums"] for _, block, wrong in found]
        self._whole.reverse()

    def completes(self, block: SavedBlock) -> bool:
        """Whether it holds all that the block's own file has lost."""
        position, own = self._places.of(block), self._path.with_name(block["file"])
        if self._whole and self._whole.pop() == block["checksums"]:
            own.unlink(missing_ok=True)
            return True
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(position)
            is_in = checksum(file.read(bulk_bytes(block))) == block["checksums"][block["bulk"]]
            if is_in and block_is_intact(own.parent, block, with_bulk=False):
                os.truncate(own, block_bytes(block) - bulk_bytes(block))
                return True
        return False


def finished_parts(
    workspace: Workspace, tasks: Sequence[Task], targets: Sequence[Target], options: Options
) -> dict[str, Receipt]:
    """The receipts, by task key, of the parts whose blocks all survive for `targets`."""
    needed = {target.split.name for target in targets}
    # Other layouts are written from the blocks' own files, which the join uses up.
    joinable = needed - {target.split.name for target in targets if target.format != HDF5}
    joins = {
        target.split.name: _HalfJoined(workspace.partial(target))
        for target in targets
        if target.split.name in joinable
    }

    def survives(block: SavedBlock) -> bool:
        if not block["samples"] or block["split"] not in needed:
            return True
        join = joins.get(block["split"])
        return bool(join and join.completes(block)) or block_is_intact(workspace.folder, block)

    def must_be_retried(receipt: Receipt) -> bool:
        bad = [sample for block in receipt for sample in block["bad"]]
        return any(reason_to_retry(bad, target, options) for target in targets)

    finished = {}
    for task in tasks:
        receipt = read_receipt(task)
        if receipt is not None and not must_be_retried(receipt) and all(map(survives, receipt)):
            finished[task.key] = receipt
        else:  # A block's place in the file depends on all before it.
            for split in task.splits:
                joins.pop(split, None)
    return finished
