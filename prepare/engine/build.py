"""Builds targets in a workspace: runs the parts, writes other layouts, and joins the HDF5 last."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from prepare.cache.manifest import HDF5, Manifest
from prepare.cache.reader import read_manifest
from prepare.cache.table import Table
from prepare.engine.options import Options
from prepare.engine.parts import SavedBlock, Task, block_bytes, load_block
from prepare.engine.recipe import Layout, Recipe
from prepare.engine.report import Progress, count_text, log
from prepare.engine.resume import finished_parts, is_ready
from prepare.engine.schedule import Schedule, make_tasks
from prepare.engine.tally import make_manifest
from prepare.engine.targets import Target
from prepare.engine.workspace import Workspace
from prepare.errors import DataError


def _space_needed(tasks: Sequence[Task], pending: Sequence[Task], targets: Sequence[Target]) -> int:
    """The blocks, which the HDF5 file replaces as it grows, and a copy for each other layout."""
    layouts = {target.format for target in targets} - {HDF5}
    whole, missing = (sum(task.part.output_bytes for task in some) for some in (tasks, pending))
    return missing + len(layouts) * whole


def _write_layout(
    layout: Layout, path: Path, target: Target, schedule: Schedule, progress: Progress
) -> None:
    split = target.split.name

    def tables() -> Iterator[Table]:
        done = total = 0
        for block in schedule.blocks(split):
            if schedule.is_over:  # Until then, the parts' progress is the one to show.
                total = total or sum(map(block_bytes, schedule.blocks(split)))
                progress(f"Writing {target.path.name}", done, total)
            if block["samples"]:
                yield load_block(path.parent, block)
            done += block_bytes(block)

    layout(path, tables(), lambda: make_manifest(target, list(schedule.blocks(split))))


def _is_laid_out(path: Path, manifest: Manifest) -> bool:
    with suppress(DataError):
        return read_manifest(path) == manifest
    return False


def _join(path: Path, target: Target, blocks: Sequence[SavedBlock], progress: Progress) -> None:
    """Move the blocks into the file one by one, so the disk holds each only once.

    A block whose file is gone was moved by an earlier run, and `finished_parts` has checked it.
    """
    from prepare.cache import hdf5

    manifest = make_manifest(target, blocks)
    if not (resumed := _is_laid_out(path, manifest)):
        hdf5.create(path, manifest)
    sizes = list(map(block_bytes, blocks))
    done, total = 0, sum(sizes)
    with path.open("r+b") as file:
        filler = hdf5.Filler(file, manifest)
        for block, size in zip(blocks, sizes, strict=True):
            block_path = path.parent / block["file"]
            if not block["samples"] or (resumed and not block_path.exists()):
                filler.skip(block["columns"])
            else:
                filler.write(load_block(path.parent, block))
                block_path.unlink()
            done += size
            progress(f"Writing {target.path.name}", done, total)


def build(
    recipe: Recipe[Any, Any],
    targets: Sequence[Target],
    workspace: Workspace,
    options: Options,
    progress: Progress,
) -> None:
    """Make every target ready in the workspace, reusing what a stopped run finished."""
    unready = [target for target in targets if not is_ready(workspace, target, options)]
    needed = {target.split.name for target in unready}
    tasks = make_tasks(recipe, targets, workspace.folder, options)
    tasks = [task for task in tasks if needed.intersection(task.splits)]
    finished = finished_parts(workspace, tasks, unready)
    workspace.keep_only({*finished, *map(workspace.key, targets)})
    if finished or len(unready) < len(targets):
        left = count_text(len(tasks) - len(finished), "part")
        log.info("Resuming a stopped run, with %s left to convert.", left)
    for target in unready:
        if target.format != HDF5:
            workspace.partial(target).unlink(missing_ok=True)  # It starts anew, so free its space.
    pending = [task for task in tasks if task.key not in finished]
    workspace.require_space(_space_needed(tasks, pending, unready))

    with closing(Schedule(tasks, finished, options, progress)) as schedule:
        for target in unready:
            if target.format != HDF5:
                with workspace.staging(target) as path:
                    _write_layout(recipe.layout(target.format), path, target, schedule, progress)
        joins = [(t, list(schedule.blocks(t.split.name))) for t in unready if t.format == HDF5]
    for target, blocks in joins:
        with workspace.staging(target) as path:
            _join(path, target, blocks, progress)
