"""`dsprep pcap`"""

from pathlib import Path
from typing import Any

import click

import prepare
from prepare.commands.conversion import convert
from prepare.commands.options import (
    PATH,
    holdout_option,
    name_option,
    one_of,
    several_option,
    shared_options,
    sources_argument,
)
from prepare.recipes.pcap import settings
from prepare.recipes.pcap.settings import Settings


@click.command(context_settings={"show_default": True})
@sources_argument
@click.option(
    "-p", "--pcap", "more", type=PATH, multiple=True, help="A SOURCE, as pcapAE spells it."
)
@click.option(
    "-m",
    "--mode",
    "--modus",
    type=one_of(settings.MODES),
    default=Settings.mode,
    help="Cut all packets joined, each packet, each flow's headers, or each flow's first bytes.",
)
@click.option("--chunk", default=Settings.chunk, help="Bytes in a fragment; a perfect square.")
@name_option
@click.option("-g", "--ground", type=PATH, metavar="FILE", help="A CSV with one label a packet.")
@click.option("--bad", is_flag=True, help="Label every packet 1 (anomaly), not -1 (normal).")
@click.option("--label-by", type=one_of(settings.LABEL_BY), help="Make a class of each.")
@click.option(
    "--rules",
    type=PATH,
    metavar="FILE",
    help="A CSV of start,end,host_a,host_b,port,protocol,label.",
)
@several_option(
    "--mask", settings.MASKS, may_be_empty=True, help="Zero these, and their checksums. Repeatable."
)
@click.option(
    "--layer", type=one_of(settings.LAYERS), default=Settings.layer, help="Where a packet starts."
)
@click.option("--flow-timeout", type=float, metavar="SECONDS", help="End flows idle for longer.")
@holdout_option("Split, keeping each flow on one side.")
@click.option("--seed", default=Settings.seed, help="Decides which flows are held out.")
@several_option(
    "--format",
    settings.FORMATS,
    default=Settings.formats,
    help="dsprep's HDF5 cache, or pcapAE's layout. Repeatable.",
)
@shared_options
def pcap(source: tuple[Path, ...], more: tuple[Path, ...], **options: Any) -> None:
    """Cut packet captures into square fragments.

    A SOURCE is a pcap or pcapng file, compressed or not; a folder, zip or tar of them; or a text
    list of paths. Several captures count as one long one.
    """
    convert(prepare.pcap, source=source + more, **options)
