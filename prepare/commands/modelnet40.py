"""`dsprep modelnet40`"""

from typing import Any

import click

import prepare
from prepare.commands.conversion import convert
from prepare.commands.options import PATH, one_of, several_option, shared_options
from prepare.formats.points.modelnet import CLASS_NAMES, SPLITS
from prepare.recipes.modelnet40.settings import FORMATS, SAMPLINGS, Settings


@click.command(context_settings={"show_default": True})
@click.argument("source", required=False, type=PATH)
@click.option(
    "--dl", type=float, help=f"Side of a grid cell; 0 keeps every point.  [default: {Settings.dl}]"
)
@click.option("--points", type=int, metavar="N", help="Keep so many points, in place of --dl.")
@click.option(
    "--sampling",
    type=one_of(SAMPLINGS),
    default=Settings.sampling,
    help="For --points: farthest-point sampling from row 0, or the first rows.",
)
@click.option(
    "--mesh-points", default=Settings.mesh_points, metavar="N", help="Points sampled from a mesh."
)
@click.option(
    "--classes",
    type=click.Choice(tuple(CLASS_NAMES)),
    default=Settings.classes,
    help="ModelNet40's classes, or ModelNet10's.",
)
@several_option("--split", SPLITS, default=SPLITS, help="Repeatable.")
@several_option("--format", FORMATS, help="Repeatable.  [default: kpconv, or with --points hdf5]")
@shared_options
def modelnet40(**options: Any) -> None:
    """Subsample ModelNet40's point clouds or meshes.

    SOURCE is modelnet40_normal_resampled or the meshes' ModelNet40, as a folder or a zip. By
    default it is looked for under $DSPREP_DATA, ./data and the current folder.
    """
    convert(prepare.modelnet40, **options)
