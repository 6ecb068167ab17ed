"""Builds targets in a workspace: runs the parts, and hands their blocks to the writers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from prepare.cache.verify import verify
from prepare.engine.draft import Draft
from prepare.engine.parts import SavedPart, Task, find_saved_part
from prepare.engine.schedule import Runner, blocks_by_task, for_workers, make_tasks
from prepare.engine.tally import Claims
from prepare.engine.targets import Target, reason_to_retry
from prepare.engine.workers import run_tasks
from prepare.engine.workspace import Workspace
from prepare.errors import DataError
from prepare.messages import count_text, log


@contextmanager
def open_runner(targets: Sequence[Target]) -> Iterator[Runner]:
    recipe = targets[0].recipe
    if recipe.scheduler is None:
        sources = {file.source for target in targets for file in target.split.files}
        # Each worker would unpack a copy of its own.
        is_packed = any(source.is_unpacked_to_read for source in sources)
        yield partial(run_tasks, 1 if is_packed else recipe.workers)
    else:
        from prepare.engine.cluster import open_cluster

        with open_cluster(recipe.scheduler, targets) as cluster:
            yield cluster.run


def _is_ready(workspace: Workspace, target: Target) -> bool:
    try:
        manifest = verify(workspace.ready(target), target.layout.damage, is_staged=True)
    except DataError:
        return False
    return not reason_to_retry(manifest["skipped"], target)


def _saved_parts(tasks: Sequence[Task], targets: Sequence[Target]) -> dict[str, SavedPart]:
    found = {}
    for task in tasks:
        if saved := find_saved_part(task):
            bad = [sample for receipt in saved.receipts for sample in receipt["bad"]]
            if not any(reason_to_retry(bad, target) for target in targets):
                found[task.key] = saved
    return found


def _write(
    drafts: Sequence[Draft],
    tasks: Sequence[Task],
    saved: dict[str, SavedPart],
    workspace: Workspace,
    runner: Runner,
) -> None:
    """An output is finished once it has all its parts, while the workers go on with others."""
    claims = Claims(receipt for draft in drafts for receipt in draft.receipts)
    with ExitStack() as stack:
        syncing = {d: stack.enter_context(workspace.syncing(d.target)) for d in drafts}

        def finish_whole_drafts() -> None:
            for draft in [draft for draft in syncing if not draft.awaited]:
                draft.finish()
                syncing.pop(draft)()
                workspace.make_ready(draft.target)

        coming = stack.enter_context(closing(blocks_by_task(tasks, saved, runner)))
        for task in tasks:
            finish_whole_drafts()
            takers = [draft for draft in syncing if draft.awaited[0] == task.key]
            for block in next(coming):
                claims.check(block.receipt)
                for draft in takers:
                    draft.add(block)
            for draft in takers:
                draft.end_part()
        next(coming, None)  # It reports the last progress, and ends the workers.
        finish_whole_drafts()


def _surveyed(targets: Sequence[Target]) -> list[Target]:
    splits = {target.split.name: target.split for target in targets}
    splits = {split.name: split for split in targets[0].recipe.survey(list(splits.values()))}
    return [replace(target, split=splits[target.split.name]) for target in targets]


def build(targets: Sequence[Target], workspace: Workspace, runner: Runner) -> None:
    """Make every target ready in the workspace, reusing what a stopped run finished."""
    targets = _surveyed(targets)
    unready = [target for target in targets if not _is_ready(workspace, target)]
    planned = make_tasks(targets, workspace.folder)
    drafts = [Draft(target, workspace, planned) for target in unready]
    awaited = {key for draft in drafts for key in draft.awaited}
    tasks = [task for task in planned if task.key in awaited]
    needed = for_workers(tasks)
    saved = _saved_parts(needed, unready)
    workspace.keep_only({*saved, *map(workspace.key, targets)})
    if len(unready) < len(targets) or len(needed) - len(saved) < len(for_workers(planned)):
        left = count_text(len(needed) - len(saved), "part")
        log.info("Resuming a stopped run, with %s left to convert.", left)
    missing = sum(task.part.output_bytes for task in tasks if task.key not in saved)
    workspace.require_space(missing * len({target.layout.name for target in unready}))
    _write(drafts, tasks, saved, workspace, runner)
