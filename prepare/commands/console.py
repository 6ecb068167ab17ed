"""Progress and messages on stderr: a bar on a terminal, an occasional plain line in a log."""

import logging
import sys
import time
from typing import Any

import click

from prepare.messages import log, size_text
from prepare.progress import listener

_PLAIN_LINE_SECONDS = 10


class Console(logging.Handler):
    """While entered, it shows the package's log and progress."""

    def __init__(self, quiet: bool, unit: str = "B") -> None:
        super().__init__()
        self._quiet, self._unit = quiet, unit
        self._bar: Any = None
        self._stage = ""
        self._last_line = time.monotonic()

    def __enter__(self) -> "Console":
        log.setLevel(logging.WARNING if self._quiet else logging.INFO)
        log.addHandler(self)
        listener.set(None if self._quiet else self._progress)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeHandler(self)
        listener.set(None)
        self._close_bar()

    def emit(self, record: logging.LogRecord) -> None:
        if self._bar is not None:
            self._bar.clear()
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            self._draw(stage, done, total)
        elif time.monotonic() - self._last_line >= _PLAIN_LINE_SECONDS:
            self._last_line = time.monotonic()
            whole = size_text(total) if self._unit == "B" else f"{total:,}{self._unit}"
            click.echo(f"{stage}: {done / max(1, total):.0%} of {whole}", err=True)

    def _draw(self, stage: str, done: int, total: int) -> None:
        from tqdm import tqdm

        if stage != self._stage:
            self._close_bar()
            self._stage = stage
            self._bar = tqdm(
                desc=stage, total=total, initial=done, unit=self._unit, unit_scale=True, leave=False
            )
        self._bar.update(done - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
