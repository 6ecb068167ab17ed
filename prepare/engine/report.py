"""What a run tells its caller: messages through `logging`, progress to a listener, and a result."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prepare.cache.manifest import Note, Skipped

log = logging.getLogger("prepare")

_NAMES_SHOWN = 5
_PLURALS = {"box": "boxes", "identity": "identities"}

Progress = Callable[[str, int, int], None]  # (stage, bytes done, bytes in all)

listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


@dataclass(frozen=True)
class Output:
    path: Path
    split: str
    format: str
    status: str  # "written" or "up-to-date"; under `check`, also "out-of-date".
    reason: str | None  # Why it was, or is, out of date.
    samples: int | None  # None while it is out of date.
    bytes: int | None
    counts: dict[str, dict[str, int]] | None  # The manifest's.


@dataclass(frozen=True)
class Result:
    outputs: list[Output]
    skipped: list[Skipped]
    summary: list[str]
    seconds: float


def progress(stage: str, done: int, total: int) -> None:
    if hear := listener.get():
        hear(stage, done, total)


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.95 or unit == "GB":
            break
        size /= 1000
    return f"{size:,.{0 if unit == 'bytes' else 1}f} {unit}"


def some_of_them(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)


def examples_text(note: Note) -> str:
    return ", ".join(note["examples"]) + ", ..." * (note["count"] > len(note["examples"]))


def count_text(count: int, noun: str) -> str:
    plural = _PLURALS.get(noun, f"{noun}s")
    return f"{count:,} {noun if count == 1 else plural}"
