"""The `dsprep` command, and the one place where failures become messages and exit codes."""

from typing import Any

import click

from prepare import __version__
from prepare.commands.caches import inspect, preview, verify
from prepare.commands.console import say
from prepare.commands.conversion import conversion_command
from prepare.commands.sample import sample
from prepare.commands.training import calibrate, speed
from prepare.errors import DataError, RunError, SettingsError
from prepare.messages import printable
from prepare.recipes import RECIPES

_BAD_USAGE = 2


class _Dsprep(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            say(f"Error: {error}", err=True)
            ctx.exit(_BAD_USAGE)
        except (DataError, RunError) as error:
            raise click.ClickException(str(error)) from None
        except click.ClickException as error:
            vars(error)["message"] = printable(error.message)
            raise
        except RecursionError:
            raise click.ClickException("The input is nested too deeply.") from None
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from None
        except BrokenPipeError:  # click ends quietly on this, as `dsprep ... | head` expects.
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}.")) from None


@click.group(
    cls=_Dsprep,
    commands=[
        *map(conversion_command, RECIPES),
        inspect,
        verify,
        preview,
        sample,
        calibrate,
        speed,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="dsprep")
def dsprep() -> None:
    """Turn raw ML datasets into caches: exact, fast, and safe to kill."""
