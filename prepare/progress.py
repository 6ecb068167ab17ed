"""Tells whoever listens how far a long job has come."""

from collections.abc import Callable
from contextvars import ContextVar

Progress = Callable[[str, int, int], None]  # (stage, bytes done, bytes in all)

listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


def progress(stage: str, done: int, total: int) -> None:
    if hear := listener.get():
        hear(stage, done, total)
