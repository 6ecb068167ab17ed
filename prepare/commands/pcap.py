"""`dsprep pcap`"""

from pathlib import Path
from typing import Any

import click

from prepare.commands.conversion import convert, one_of, shared_options, take_recipe
from prepare.engine.options import some_of
from prepare.recipes.pcap import settings
from prepare.recipes.pcap.convert import Pcap

_PATH = click.Path(path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=_PATH)
@click.option(
    "-p", "--pcap", "more", type=_PATH, multiple=True, help="A SOURCE, as pcapAE spells it."
)
@click.option(
    "-m",
    "--mode",
    "--modus",
    type=one_of(settings.MODES),
    default=Pcap.mode,
    help="Cut all packets joined, each packet, each flow's headers, or each flow's first bytes.",
)
@click.option("--chunk", default=Pcap.chunk, help="Bytes in a fragment; a perfect square.")
@click.option("-n", "--name", "stem", help="Begins the outputs' names.  [default: the source's]")
@click.option("-g", "--ground", type=_PATH, metavar="FILE", help="A CSV with one label a packet.")
@click.option("--bad", is_flag=True, help="Label every packet 1 (anomaly), not -1 (normal).")
@click.option("--label-by", type=one_of(settings.LABEL_BY), help="Make a class of each.")
@click.option(
    "--rules",
    type=_PATH,
    metavar="FILE",
    help="A CSV of start,end,host_a,host_b,port,protocol,label.",
)
@click.option(
    "--mask", multiple=True, metavar="mac,ip,port", help="Zero these, and the checksums over them."
)
@click.option(
    "--layer", type=one_of(settings.LAYERS), default=Pcap.layer, help="Where a packet starts."
)
@click.option("--flow-timeout", type=float, metavar="SECONDS", help="End flows idle for longer.")
@click.option(
    "--holdout",
    multiple=True,
    metavar="val=0.1,test=0.1",
    help="Split, keeping each flow on one side.",
)
@click.option("--seed", default=Pcap.seed, help="Decides which flows are held out.")
@click.option(
    "--format",
    "formats",
    type=one_of(settings.FORMATS),
    multiple=True,
    default=Pcap.formats,
    help="dsprep's HDF5 cache, or pcapAE's layout. Repeatable.",
)
@shared_options
def pcap(sources: tuple[Path, ...], more: tuple[Path, ...], **given: Any) -> None:
    """Cut packet captures into square fragments.

    A SOURCE is a pcap or pcapng file, gzipped or not; a folder or zip of them; or a text list of
    paths. Several captures count as one long one.
    """
    given["mask"] = settings.parse_mask(given["mask"])
    given["holdout"] = settings.parse_holdout(",".join(given["holdout"]))
    given["formats"] = some_of("format", given["formats"], settings.FORMATS)
    convert(take_recipe(Pcap, given), sources + more, **given)
