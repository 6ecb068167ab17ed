"""`dsprep cityscapes`"""

from pathlib import Path
from typing import Any

import click

from prepare.commands.conversion import convert, one_of, shared_options, take_recipe
from prepare.engine.options import some_of
from prepare.formats.cityscapes import SPLITS
from prepare.recipes.cityscapes.convert import Cityscapes
from prepare.recipes.cityscapes.settings import LABELS, STORES


@click.command(context_settings={"show_default": True})
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--split",
    "splits",
    type=one_of(SPLITS),
    multiple=True,
    help="Repeatable.  [default: train and val, where present]",
)
@click.option(
    "--lists",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Take the frames from train.txt and the like in this folder.",
)
@click.option("--coarse", is_flag=True, help="Read gtCoarse, not gtFine.")
@click.option(
    "--labels",
    type=one_of(LABELS),
    default=Cityscapes.labels,
    help="The 19 train ids and 255, or the 34 raw ids.",
)
@click.option("--instances", is_flag=True, help="Add the instance maps.")
@click.option("--scale", default=Cityscapes.scale, help="Scale frames and labels down by this.")
@click.option(
    "--store",
    type=one_of(STORES),
    default=Cityscapes.store,
    help="Pixels that can be memory-mapped, or PNG files at a quarter of the size.",
)
@click.option(
    "--format",
    "formats",
    type=one_of(Cityscapes.formats),
    multiple=True,
    default=Cityscapes.formats,
    help="dsprep's HDF5 cache.",
)
@shared_options
def cityscapes(sources: tuple[Path, ...], **given: Any) -> None:
    """Decode Cityscapes' frames and labels, once.

    SOURCE is the dataset's folder, which may hold just its zips, or the zips themselves. By default
    it is $CITYSCAPES_DATASET, or is looked for under $DSPREP_DATA, ./data and the current folder.
    """
    given["splits"] = given["splits"] and some_of("split", given["splits"], SPLITS)
    given["formats"] = Cityscapes.formats
    convert(take_recipe(Cityscapes, given), sources, **given)
