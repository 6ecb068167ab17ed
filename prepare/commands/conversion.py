"""What all conversion commands share: their options, and how they run and report."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from prepare.cache.manifest import HDF5
from prepare.commands.console import Console
from prepare.engine.options import FINGERPRINTS, ON_ERROR, Options
from prepare.engine.report import count_text, size_text

if TYPE_CHECKING:
    from prepare.engine.report import Result

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
_OUT_OF_DATE = 3
_SKIPPED_SHOWN = 10


def one_of(choices: tuple[str, ...]) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


def format_option(
    choices: tuple[str, ...] = (HDF5,), help: str = "dsprep's HDF5 cache."
) -> Callable[[F], F]:
    return click.option("--format", type=one_of(choices), multiple=True, default=[HDF5], help=help)


def holdout_option(help: str) -> Callable[[F], F]:
    return click.option("--holdout", multiple=True, metavar="val=0.1,test=0.1", help=help)


sources_argument = click.argument("source", metavar="[SOURCE]...", nargs=-1, type=PATH)
name_option = click.option(
    "-n", "--name", metavar="NAME", help="Begins the outputs' names.  [default: the source's]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")

_SHARED = (
    click.option(
        "-o",
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Output folder.  [default: the dataset's folder, or the one that holds its file]",
    ),
    click.option(
        "-j",
        "--workers",
        type=int,
        metavar="N",
        help="Worker processes; 1 runs inline.  [default: the CPUs available]",
    ),
    click.option(
        "--on-error",
        type=one_of(ON_ERROR),
        default=Options.on_error,
        show_default=True,
        help="On bad samples: write nothing, or leave them out and list them.",
    ),
    click.option(
        "--force", is_flag=True, help="Rebuild even if up to date, or over another tool's file."
    ),
    click.option("--check", is_flag=True, help="Write nothing; exit 0 if up to date, else 3."),
    click.option(
        "--fingerprint",
        type=one_of(FINGERPRINTS),
        default=Options.fingerprint,
        show_default=True,
        help="Notice a changed source by sizes and times, or by its bytes.",
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run the parts on a Dask cluster, given its address or its scheduler file.",
    ),
    json_option,
    quiet_option,
)


def shared_options(command: F) -> F:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Those that have a value. The rest keep the defaults of whatever takes them."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def convert(function: Callable[..., Result], as_json: bool, quiet: bool, **options: Any) -> None:
    """A command's options are named as its public function's arguments are."""
    with Console(quiet):
        result = function(**given(options))
    if as_json:
        click.echo(json.dumps(asdict(result), default=str))
    else:
        _print(result)
    if any(output.status == "out-of-date" for output in result.outputs):
        click.get_current_context().exit(_OUT_OF_DATE)


def _print(result: Result) -> None:
    if result.skipped:
        click.echo(f"Warning: left out {count_text(len(result.skipped), 'bad sample')}:", err=True)
        for sample in result.skipped[:_SKIPPED_SHOWN]:
            click.echo(f"  {sample['reason']}", err=True)
        if len(result.skipped) > _SKIPPED_SHOWN:
            click.echo("  ... and more, which `dsprep inspect` lists.", err=True)
    for output in result.outputs:
        if output.samples is None or output.bytes is None:
            detail = output.reason
        else:
            detail = f"{count_text(output.samples, 'sample')}, {size_text(output.bytes)}"
        click.echo(f"{output.status}: {click.format_filename(output.path)} ({detail})")
    for line in result.summary:
        click.echo(line)
