"""How all conversion commands run and report."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from prepare.commands.console import Console, say
from prepare.commands.options import given
from prepare.messages import count_text, size_text

if TYPE_CHECKING:
    from prepare.engine.result import Result


_OUT_OF_DATE = 3
_SKIPPED_SHOWN = 10


def convert(function: Callable[..., Result], as_json: bool, quiet: bool, **options: Any) -> None:
    """A command's options are named as its public function's arguments are."""
    with Console(quiet):
        result = function(**given(options))
    if as_json:
        say(json.dumps(asdict(result), default=str))
    else:
        _print(result)
    if any(output.status == "out-of-date" for output in result.outputs):
        click.get_current_context().exit(_OUT_OF_DATE)


def _print(result: Result) -> None:
    if result.skipped:
        say(f"Warning: left out {count_text(len(result.skipped), 'bad sample')}:", err=True)
        for sample in result.skipped[:_SKIPPED_SHOWN]:
            say(f"  {sample['reason']}", err=True)
        if len(result.skipped) > _SKIPPED_SHOWN:
            say("  ... and more, which `dsprep inspect` lists.", err=True)
    for output in result.outputs:
        if output.samples is None or output.bytes is None:
            detail = output.reason
        else:
            detail = f"{count_text(output.samples, 'sample')}, {size_text(output.bytes)}"
        say(f"{output.status}: {output.path} ({detail})")
    for line in result.summary:
        say(line)
