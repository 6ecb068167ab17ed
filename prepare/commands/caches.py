"""`dsprep inspect`, `verify` and `preview`, which work on any recipe's cache."""

import json
from collections.abc import Iterator
from pathlib import Path

import click

from prepare.cache.manifest import FOREIGN, Manifest, headline
from prepare.commands.console import Console, say
from prepare.commands.options import PATH, json_option, quiet_option
from prepare.engine.disk import write_whole
from prepare.errors import DataError
from prepare.messages import count_text, one_line, size_text

_DETAIL_CHARACTERS = 1000  # `--json` gives the rest.


def _shortened(text: str) -> str:
    return text if len(text) <= _DETAIL_CHARACTERS else f"{text[:_DETAIL_CHARACTERS]}..."


def _section(title: str, rows: dict[str, str]) -> Iterator[str]:
    if rows:
        yield f"\n{title}"
        width = max(map(len, rows))
        yield from (one_line(f"  {name:<{width}}  {value}") for name, value in rows.items())


def _describe(manifest: Manifest) -> Iterator[str]:
    import numpy as np

    from prepare.cache.table import column_bytes

    source = manifest["source"]
    yield headline(manifest)
    if manifest["format_version"] == FOREIGN:
        yield "It has no manifest, so its split and settings are taken from its name."
    else:
        yield (
            f"From {count_text(source['files'], 'file')} of {size_text(source['bytes'])}, "
            f"{source['method']} fingerprint {source['digest']}"
        )
    columns = {}
    for name, column in manifest["columns"].items():
        dtype = np.dtype(column["dtype"])
        kind = "text" if dtype.kind == "S" else dtype.name
        columns[name] = (
            f"{kind:<8} {tuple(column['shape'])!s:<22} {size_text(column_bytes(column))}"
        )
    yield from _section("Columns", columns)
    for group, counts in manifest["counts"].items():
        if group == "classes":  # In label order, with the absent ones too.
            counts = dict.fromkeys(manifest["class_names"], 0) | counts
        width = len(f"{max(counts.values(), default=0):,}")
        yield from _section(
            group.replace("_", " ").capitalize(), {n: f"{c:>{width},}" for n, c in counts.items()}
        )
    details = {name: _shortened(json.dumps(value)) for name, value in manifest["details"].items()}
    yield from _section("Details", details)
    notes = {
        kind: f"{count_text(note['count'], 'sample')}, such as {note['examples'][0]}"
        for kind, note in manifest["notes"].items()
    }
    yield from _section("Notes", notes)
    yield from _section("Skipped", {bad["name"]: bad["reason"] for bad in manifest["skipped"]})


@click.command()
@click.argument("cache", type=PATH)
@json_option
def inspect(cache: Path, as_json: bool) -> None:
    """Show a cache's settings, sizes and counts per class."""
    from prepare.cache.reader import read_manifest
    from prepare.layouts.opening import read, with_manifest

    manifest = read_manifest(with_manifest(cache)) or read(cache)[0]
    format, size = manifest["format"], cache.stat().st_size
    if as_json:
        say(json.dumps({"path": str(cache), "bytes": size, **manifest}))
    else:
        say(f"{cache} ({format}, {size_text(size)})")
        say("\n".join(_describe(manifest)))


@click.command()
@click.argument("caches", metavar="CACHE...", nargs=-1, required=True, type=PATH)
@quiet_option
def verify(caches: tuple[Path, ...], quiet: bool) -> None:
    """Check caches against their checksums; exit 1 on damage.

    A folder stands for the caches in it.
    """
    from prepare.layouts.opening import caches_at, verified

    intact = True
    for cache in [cache for place in caches for cache in caches_at(place)]:
        try:
            with Console(quiet):
                samples = count_text(verified(cache)["samples"], "sample")
            say(f"ok: {cache} ({samples})")
        except DataError as error:
            say(f"Error: {error}", err=True)
            intact = False
    if not intact:
        click.get_current_context().exit(1)


@click.command()
@click.argument("cache", type=PATH)
@click.option("-o", "--out", type=PATH, required=True, metavar="FILE.png", help="The picture.")
@click.option("--augment", is_flag=True, help="Draw training batches, with their defaults.")
def preview(cache: Path, out: Path, augment: bool) -> None:
    """Draw a labelled contact sheet of a cache's samples."""
    if out.suffix.lower() != ".png":
        raise click.BadParameter(f"expected a name ending in .png, got {out}", param_hint="--out")
    from prepare.recipes.previews import draw_preview

    with Console(quiet=False):
        picture, count = draw_preview(cache, augment)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, picture)
    say(f"written: {out} ({count_text(count, 'sample')})")
