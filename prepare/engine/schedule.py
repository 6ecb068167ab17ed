"""Turns parts into tasks, and serves their blocks in order as they finish."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from prepare import __version__
from prepare.engine.options import Options
from prepare.engine.parts import Receipt, SavedBlock, Task
from prepare.engine.recipe import Part, Recipe
from prepare.engine.tally import BAD_SAMPLES_SHOWN, list_bad
from prepare.engine.targets import Target, digest
from prepare.errors import DataError
from prepare.messages import count_text
from prepare.progress import progress

# Gives each task's blocks in order, and may report source bytes as they are done. Closing it stops.
Runner = Callable[
    [Sequence[Task], Callable[[int], None]], Generator[Iterable[SavedBlock], None, None]
]


def make_tasks(
    recipe: Recipe[Any, Any], targets: Sequence[Target], folder: Path, options: Options
) -> list[Task]:
    """A task's key depends on its own splits alone, so it survives another split finishing."""
    keys = {target.split.name: target.key for target in targets}
    splits = {target.split.name: target.split for target in targets}
    groups: defaultdict[tuple[str, ...], list[Part]] = defaultdict(list)
    for part in recipe.plan(list(splits.values())):
        groups[tuple(name for name in part.splits if name in splits)].append(part)
    stop_at_bad = options.on_error == "fail"
    tasks = []
    for names, parts in groups.items():
        cuts = [part.source_bytes for part in parts]
        key = digest([__version__, [keys[name] for name in names], cuts])
        for number, part in enumerate(parts):
            tasks.append(
                Task(recipe, part, names, folder.absolute(), f"{key}-{number}", stop_at_bad)
            )
    return tasks


class Schedule:
    """Runs the tasks that are not `finished` yet. Close it to stop the workers."""

    def __init__(
        self,
        tasks: Sequence[Task],
        finished: Mapping[str, Receipt],
        runner: Runner,
        options: Options,
    ) -> None:
        self._tasks, self._finished = tasks, finished
        self._failing = options.on_error == "fail"
        self._receipts: list[Receipt] = []  # Of the tasks that are over, in order.
        self._arrived = 0  # The tasks whose blocks `arrivals` has given.
        pending = [task for task in tasks if task.key not in finished]
        self._total = sum(task.part.source_bytes for task in pending)
        self._done = 0
        self._running = runner(pending, self._advance)

    @property
    def is_over(self) -> bool:
        return len(self._receipts) == len(self._tasks)

    def close(self) -> None:
        self._running.close()

    def blocks(self, split: str) -> Iterator[SavedBlock]:
        """One split's blocks, each once its whole part is over."""
        for number, task in enumerate(self._tasks):
            if split in task.splits:
                while len(self._receipts) <= number:
                    list(self._checked(self._next_task()))
                yield from (block for block in self._receipts[number] if block["split"] == split)

    def arrivals(self, split: str) -> Iterator[SavedBlock]:
        """Blocks of any split, each once and as soon as it is saved, until this split is whole."""
        last = max((n for n, task in enumerate(self._tasks) if split in task.splits), default=-1)
        while self._arrived <= last:
            is_over = self._arrived < len(self._receipts)
            yield from (
                self._receipts[self._arrived] if is_over else self._checked(self._next_task())
            )
            self._arrived += 1

    def _advance(self, source_bytes: int) -> None:
        self._done += source_bytes
        progress("Converting", self._done, self._total)

    def _next_task(self) -> Iterator[SavedBlock]:
        task, receipt = self._tasks[len(self._receipts)], []
        goal, is_new = self._done + task.part.source_bytes, task.key not in self._finished
        for block in next(self._running) if is_new else self._finished[task.key]:
            receipt.append(block)
            yield block
        if is_new:
            self._advance(goal - self._done)
        self._receipts.append(receipt)

    def _checked(self, blocks: Iterator[SavedBlock]) -> Iterator[SavedBlock]:
        for block in blocks:
            if block["bad"] and self._failing:
                self._fail([block, *blocks])
            yield block

    def _fail(self, blocks: Sequence[SavedBlock]) -> NoReturn:
        bad = [sample for block in blocks for sample in block["bad"]]
        while len(bad) < BAD_SAMPLES_SHOWN and not self.is_over:
            bad += [sample for block in self._next_task() for sample in block["bad"]]
        at_least = "At least " if len(bad) >= BAD_SAMPLES_SHOWN else ""
        raise DataError(
            f"{at_least}{count_text(len(bad), 'bad sample')}, so nothing was written:"
            f"{list_bad(bad)}\n"
            "Mend the files or download them again, or pass --on-error skip."
        )
