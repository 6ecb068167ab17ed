"""The options that several commands have, each declared once."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import click

from prepare.cache.manifest import HDF5
from prepare.checks import items_of
from prepare.engine.options import FINGERPRINTS, ON_ERROR, Options

F = TypeVar("F", bound=Callable[..., Any])


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("it is empty, as an unset variable is. Write . for this folder.", param, ctx)
        return super().convert(value, param, ctx)


class _Several(click.Choice[str]):
    may_be_empty = False

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        items = items_of(value) or ([] if self.may_be_empty else [value])
        return [click.Choice.convert(self, item, param, ctx) for item in items]


PATH, FOLDER = _Path(path_type=Path), _Path(file_okay=False, path_type=Path)


def one_of(choices: tuple[str, ...]) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


def several_option(
    name: str, choices: tuple[str, ...], may_be_empty: bool = False, **more: Any
) -> Callable[[F], F]:
    """It may be repeated, and take several values between commas."""
    kind = _Several(choices, case_sensitive=False)
    kind.may_be_empty = may_be_empty
    return click.option(
        name,
        type=kind,
        multiple=True,
        callback=lambda context, option, lists: tuple(chain(*lists)),
        **more,
    )


hdf5_option = several_option("--format", (HDF5,), default=[HDF5], help="dsprep's HDF5 cache.")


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
        type=FOLDER,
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
