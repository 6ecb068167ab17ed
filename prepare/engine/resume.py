"""Finds out what a stopped run left that can be trusted. Everything is checked by checksum."""

from collections.abc import Sequence

from prepare.cache.manifest import HDF5
from prepare.cache.reader import opened
from prepare.cache.verify import compare_blocks, verify
from prepare.engine.options import Options
from prepare.engine.parts import Receipt, SavedBlock, Task, block_is_intact, read_receipt
from prepare.engine.targets import Target, digest
from prepare.engine.workspace import Workspace
from prepare.errors import DataError


def is_ready(workspace: Workspace, target: Target, options: Options) -> bool:
    try:
        manifest = verify(workspace.ready(target))
    except DataError:
        return False
    return not (manifest["skipped"] and options.on_error == "fail")


def _joined(workspace: Workspace, target: Target) -> set[str]:
    """The blocks that are already in a half-joined HDF5 file, by their checksums."""
    good, bad = set[str](), set[str]()
    try:
        with opened(workspace.partial(target)) as (file, manifest):
            for _, block, wrong in compare_blocks(file, manifest) if manifest else ():
                (bad if wrong else good).add(digest(block["checksums"]))
    except DataError:
        return set()
    return good - bad  # Equal blocks cannot be told apart, so one missing spoils them all.


def finished_parts(
    workspace: Workspace, tasks: Sequence[Task], targets: Sequence[Target]
) -> dict[str, Receipt]:
    """The receipts, by task key, of the parts whose blocks all survive for `targets`."""
    # Other layouts are written from the blocks' own files, which the join deletes.
    need_files = {target.split.name for target in targets if target.format != HDF5}
    joined = {
        t.split.name: _joined(workspace, t) for t in targets if t.split.name not in need_files
    }

    def survives(block: SavedBlock) -> bool:
        if not block["samples"] or block["split"] not in {*need_files, *joined}:
            return True
        if block_is_intact(workspace.folder, block):
            return True
        (workspace.folder / block["file"]).unlink(missing_ok=True)
        return digest(block["checksums"]) in joined.get(block["split"], ())

    receipts = {task.key: read_receipt(task) for task in tasks}
    return {
        key: receipt
        for key, receipt in receipts.items()
        if receipt is not None and all(map(survives, receipt))
    }
