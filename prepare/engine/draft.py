"""An output that is being built, and the journal by which it resumes after a kill.

The journal has a line for each part that the writer was given whole: the part's key, and each
block's receipt and mark. A resumed run trusts a line only once the writer has checked its blocks.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from prepare.cache.manifest import seal, unseal
from prepare.engine.layout import Written
from prepare.engine.parts import Arrival, Receipt, Task
from prepare.engine.tally import make_manifest
from prepare.engine.targets import Target, reason_to_retry
from prepare.engine.workspace import Workspace


def _with_samples(parts: Sequence[Sequence[Written]]) -> list[Written]:
    return [block for part in parts for block in part if block.receipt["samples"]]


def _line(key: str, part: Sequence[Written]) -> bytes:
    return seal({"key": key, "blocks": part}) + b"\n"


class Draft:
    def __init__(self, target: Target, workspace: Workspace, tasks: Sequence[Task]) -> None:
        self.target, self._journal = target, workspace.journal(target)
        self._writer = target.layout.writer(workspace.partial(target), target.path, target.split)
        keys = [task.key for task in tasks if target.split.name in task.splits]
        self._parts = self._intact(self._read_journal(keys))
        self._writer.start(_with_samples(self._parts))
        self._journal.write_bytes(b"".join(map(_line, keys, self._parts)))
        self._awaited = deque(keys[len(self._parts) :])
        self._current = list[Written]()

    def _read_journal(self, keys: Sequence[str]) -> list[list[Written]]:
        parts = []
        with suppress(FileNotFoundError, ValueError), self._journal.open("rb") as lines:
            for key, line in zip(keys, lines, strict=False):
                entry = unseal(line.rstrip(b"\n"))
                blocks = [Written(*block) for block in entry["blocks"]]
                bad = [sample for block in blocks for sample in block.receipt["bad"]]
                if entry["key"] != key or reason_to_retry(bad, self.target):
                    break
                parts.append(blocks)
        return parts

    def _intact(self, parts: list[list[Written]]) -> list[list[Written]]:
        blocks = _with_samples(parts)
        count = self._writer.count_intact(blocks) if blocks else 0
        ends = list(accumulate(len(_with_samples([part])) for part in parts))
        return parts[: bisect_right(ends, count)]

    @property
    def receipts(self) -> list[Receipt]:
        return [block.receipt for part in self._parts for block in part]

    @property
    def awaited(self) -> Sequence[str]:
        """The keys of the parts that it still needs, in order."""
        return self._awaited

    def add(self, block: Arrival) -> None:
        """A block of the next part that it needs. Those of other splits are passed over."""
        if block.receipt["split"] == self.target.split.name:
            mark = self._writer.add(block) if block.receipt["samples"] else None
            self._current.append(Written(block.receipt, mark))

    def end_part(self) -> None:
        with self._journal.open("ab") as file:
            file.write(_line(self._awaited.popleft(), self._current))
        self._parts.append(self._current)
        self._current = []

    def finish(self) -> None:
        self._writer.finish(make_manifest(self.target, self.receipts))
