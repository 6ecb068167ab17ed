"""`prepare.convert` behind a command like a recipe's, so that the same faults can be put to it."""

from pathlib import Path

import click

import prepare
from prepare.commands.console import Console
from prepare.commands.group import dsprep
from prepare.commands.main import main

CELL = """
import numpy as np

def read(item, rows):
    path, label = item
    value = int(path.read_text())
    return {"wave": np.full((rows, 50), value), "label": label, "note": b"x" * label}
"""


def convert(source, **options):
    """Its function cannot be imported, as one from a notebook or `python -c` cannot."""
    exec(CELL, notebook := {"__name__": "__main__"})
    items = [(Path(source, f"{number}.txt"), number) for number in range(5)]
    return prepare.convert(items, notebook["read"], settings={"rows": 100}, **options)


@click.command("convert")
@click.argument("source")
@click.option("--format")
@click.option("-o", "--out")
@click.option("-j", "--workers", type=int)
@click.option("--scheduler")
def command(**options):
    with Console(quiet=False):
        print(f"{convert(**options).outputs[0].status}:")


if __name__ == "__main__":
    dsprep.add_command(command)
    main()
