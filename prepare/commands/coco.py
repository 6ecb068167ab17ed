"""`dsprep coco`"""

from typing import Any

import click

import prepare
from prepare.commands.conversion import convert
from prepare.commands.options import (
    PATH,
    hdf5_option,
    one_of,
    shared_options,
    sources_argument,
)
from prepare.recipes.coco.settings import EXIF, SIZE_FROM, Settings


@click.command(context_settings={"show_default": True})
@sources_argument
@click.option(
    "--split", multiple=True, metavar="NAME", help="Repeatable.  [default: all that have images]"
)
@click.option(
    "--annotations", type=PATH, metavar="FILE", help="One split's JSON, in place of SOURCE."
)
@click.option(
    "--images", type=PATH, metavar="DIR", help="The folder that the file names start from."
)
@click.option("--max-side", type=int, metavar="N", help="Scale down images with a longer side.")
@click.option(
    "--exif",
    type=one_of(EXIF),
    default=Settings.exif,
    help="Turn images as their EXIF data says. auto does, unless only the stored size matches.",
)
@click.option(
    "--size-from",
    type=one_of(SIZE_FROM),
    help="What the boxes go by where an image's size is not as stated.  [default: an error]",
)
@hdf5_option
@shared_options
def coco(**options: Any) -> None:
    """Pack a COCO detection set's images and boxes.

    SOURCE is the dataset's folder or zips, in the official layout or as CVAT, Roboflow or Label
    Studio export it. By default it is looked for under $DSPREP_DATA, ./data and the current folder.
    """
    convert(prepare.coco, **options)
