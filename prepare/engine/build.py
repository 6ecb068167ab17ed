"""Builds targets in a workspace: runs the parts, writes other layouts, and joins the HDF5."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from prepare.cache.manifest import HDF5
from prepare.cache.table import Table
from prepare.engine.join import Join
from prepare.engine.options import Options
from prepare.engine.parts import Task, block_bytes, load_block
from prepare.engine.recipe import Layout, Recipe
from prepare.engine.resume import finished_parts, is_ready
from prepare.engine.schedule import Runner, Schedule, make_tasks
from prepare.engine.tally import make_manifest
from prepare.engine.targets import Target
from prepare.engine.workers import run_tasks
from prepare.engine.workspace import Workspace
from prepare.messages import count_text, log
from prepare.progress import progress


def _space_needed(tasks: Sequence[Task], pending: Sequence[Task], targets: Sequence[Target]) -> int:
    """The blocks, which the HDF5 file replaces as it grows, and a copy for each other layout."""
    layouts = {target.format for target in targets} - {HDF5}
    whole, missing = (sum(task.part.output_bytes for task in some) for some in (tasks, pending))
    return missing + len(layouts) * whole


def _write_layout(layout: Layout, path: Path, target: Target, schedule: Schedule) -> None:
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


def _join(targets: Sequence[Target], workspace: Workspace, schedule: Schedule) -> None:
    """One file is finished while the workers go on with the next one's parts."""
    joins = {target.split.name: Join(workspace.partial(target)) for target in targets}
    for index, target in enumerate(targets):
        split = target.split.name
        with ExitStack() as stack:
            for later in targets[index + 1 :]:
                stack.enter_context(workspace.writing(later))
            stack.enter_context(workspace.staging(target))
            for block in schedule.arrivals(split):
                if block["samples"] and block["split"] in joins:
                    joins[block["split"]].add(block)
            if schedule.is_over:
                schedule.close()
            blocks = list(schedule.blocks(split))
            manifest, filled = make_manifest(target, blocks), [b for b in blocks if b["samples"]]
            joins.pop(split).finish(
                manifest, filled, partial(progress, f"Writing {target.path.name}")
            )


@contextmanager
def open_runner(options: Options, targets: Sequence[Target]) -> Iterator[Runner]:
    if options.scheduler is None:
        sources = {file.source for target in targets for file in target.split.files}
        # Each worker would unpack a copy of its own.
        is_packed = any(source.is_unpacked_to_read for source in sources)
        yield partial(run_tasks, 1 if is_packed else options.workers)
    else:
        from prepare.engine.cluster import open_cluster

        with open_cluster(options.scheduler, targets) as cluster:
            yield cluster.run


def build(
    recipe: Recipe[Any, Any],
    targets: Sequence[Target],
    workspace: Workspace,
    runner: Runner,
    options: Options,
) -> None:
    """Make every target ready in the workspace, reusing what a stopped run finished."""
    unready = [target for target in targets if not is_ready(workspace, target, options)]
    needed = {target.split.name for target in unready}
    tasks = make_tasks(recipe, targets, workspace.folder, options)
    tasks = [task for task in tasks if needed.intersection(task.splits)]
    finished = finished_parts(workspace, tasks, unready, options)
    workspace.keep_only({*finished, *map(workspace.key, targets)})
    if finished or len(unready) < len(targets):
        left = count_text(len(tasks) - len(finished), "part")
        log.info("Resuming a stopped run, with %s left to convert.", left)
    begun = {split for task in tasks if task.key in finished for split in task.splits}
    for target in unready:
        if target.format != HDF5 or target.split.name not in begun:
            workspace.partial(target).unlink(missing_ok=True)  # It starts anew, so free its space.
    pending = [task for task in tasks if task.key not in finished]
    workspace.require_space(_space_needed(tasks, pending, unready))

    with closing(Schedule(tasks, finished, runner, options)) as schedule:
        for target in unready:
            if target.format != HDF5:
                layout = recipe.layout(target.split, target.format, target.path.parent)
                with workspace.staging(target) as path:
                    _write_layout(layout, path, target, schedule)
        _join([target for target in unready if target.format == HDF5], workspace, schedule)
