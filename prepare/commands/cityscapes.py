"""`dsprep cityscapes`"""

from typing import Any

import click

import prepare
from prepare.commands.conversion import convert
from prepare.commands.options import (
    PATH,
    hdf5_option,
    one_of,
    several_option,
    shared_options,
    sources_argument,
)
from prepare.formats.images.cityscapes import SPLITS
from prepare.recipes.cityscapes.settings import LABELS, STORES, Settings


@click.command(context_settings={"show_default": True})
@sources_argument
@several_option("--split", SPLITS, help="Repeatable.  [default: train and val, where present]")
@click.option(
    "--lists",
    type=PATH,
    metavar="DIR",
    help="Take the frames from train.txt and the like in this folder.",
)
@click.option("--coarse", is_flag=True, help="Read gtCoarse, not gtFine.")
@click.option(
    "--labels",
    type=one_of(LABELS),
    default=Settings.labels,
    help="The 19 train ids and 255, or the 34 raw ids.",
)
@click.option("--instances", is_flag=True, help="Add the instance maps.")
@click.option("--scale", default=Settings.scale, help="Scale frames and labels down by this.")
@click.option(
    "--store",
    type=one_of(STORES),
    default=Settings.store,
    help="Pixels that can be memory-mapped, or PNG files at a quarter of the size.",
)
@hdf5_option
@shared_options
def cityscapes(**options: Any) -> None:
    """Decode Cityscapes' frames and labels, once.

    SOURCE is the dataset's folder, which may hold just its zips, or the zips themselves. By default
    it is $CITYSCAPES_DATASET, or is looked for under $DSPREP_DATA, ./data and the current folder.
    """
    convert(prepare.cityscapes, **options)
