"""`dsprep modelnet40`"""

from pathlib import Path
from typing import Any

import click

from prepare.commands.conversion import convert, one_of, shared_options
from prepare.formats.modelnet import CLASS_NAMES
from prepare.recipes.modelnet40.convert import FORMATS, ModelNet40
from prepare.recipes.modelnet40.find import SPLITS


@click.command(context_settings={"show_default": True})
@click.argument("source", required=False, type=click.Path(path_type=Path))
@click.option(
    "--dl", type=float, default=ModelNet40.dl, help="Side of a grid cell; 0 keeps every point."
)
@click.option(
    "--classes",
    type=click.Choice(tuple(CLASS_NAMES)),
    default=ModelNet40.classes,
    help="ModelNet40's lists, or ModelNet10's.",
)
@click.option(
    "--split",
    type=one_of(SPLITS),
    multiple=True,
    default=ModelNet40.splits,
    help="Repeatable.",
)
@click.option(
    "--format",
    type=one_of(FORMATS),
    multiple=True,
    default=ModelNet40.formats,
    help="KPConv's pickle, or dsprep's HDF5 cache. Repeatable.",
)
@shared_options
def modelnet40(
    source: Path | None,
    dl: float,
    classes: int,
    split: tuple[str, ...],
    format: tuple[str, ...],
    **shared: Any,
) -> None:
    """Subsample ModelNet40's point clouds on a grid.

    SOURCE is the modelnet40_normal_resampled folder or its zip. By default it is looked for under
    $DSPREP_DATA, ./data and the current folder.
    """
    convert(ModelNet40.of(dl, classes, split, format), [source] if source else [], **shared)
