"""`dsprep faces`"""

from typing import Any

import click

import prepare
from prepare.commands.conversion import convert
from prepare.commands.options import (
    PATH,
    hdf5_option,
    holdout_option,
    name_option,
    one_of,
    shared_options,
    sources_argument,
)
from prepare.recipes.faces.settings import HOLDOUT_BY, Settings


@click.command(context_settings={"show_default": True})
@sources_argument
@click.option(
    "--images",
    type=PATH,
    metavar="DIR",
    help="Where a list's paths start.  [default: the list's folder]",
)
@name_option
@holdout_option("Set shares of the training set aside.")
@click.option(
    "--holdout-by",
    type=one_of(HOLDOUT_BY),
    default=Settings.holdout_by,
    help="Hold out single images, or whole identities.",
)
@click.option("--seed", default=Settings.seed, help="Decides what is held out.")
@hdf5_option
@shared_options
def faces(**options: Any) -> None:
    """Pack faces for training, and pairs for verification.

    A SOURCE is a RecordIO .rec, a list of paths and labels, or a folder for each identity; LFW's
    pairs.txt, a list of pairs, or a .bin pack; or a folder or zip that holds these.
    """
    convert(prepare.faces, **options)
