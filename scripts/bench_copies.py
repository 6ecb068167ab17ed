"""Measures the search for identical files as a share of a full build, and a long --exclude-from.

All is in CPU time on one worker. It runs in this process, so imports do not count.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import arguments, clear, prepared, warm
from PIL import Image

import prepare
from prepare.engine.copies import keep_copies_together, shared_files
from prepare.engine.splitting import find_splits


def cpu_seconds(job: Callable[[], object]) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


def people(count: int, suffix: str) -> Path:
    """Small faces are the least work to convert, and as BMP they all have one size."""
    count = round(count * arguments().size)
    source, random = arguments().folder / f"people-{count}-{suffix}", np.random.default_rng(0)
    for number in range(count):
        if not (path := source / f"{number // 20}/{number}.{suffix}").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = random.integers(0, 256, (8, 8, 3), np.uint8)
            Image.fromarray(pixels).resize((112, 112)).save(path)
    return source


def search(command: str, source: Path, **options: Any) -> None:
    convert, out = getattr(prepare, command), arguments().folder / "out"
    clear(out)
    options |= {"out": out, "workers": 1, "force": True}
    found = find_splits(recipe := convert._recipe(source, **options))
    builds, searches = [], []
    for _ in range(1 + arguments().repeats):  # The first compiles and imports.
        warm(source)
        builds.append(cpu_seconds(lambda: convert(source, **options)))
        searches.append(
            cpu_seconds(
                lambda: [keep_copies_together(recipe, found), *shared_files(recipe, found, out)]
            )
        )
    build, own = np.median(builds[1:]), np.median(searches[1:])
    print(f"{command} {source.name}: {own:.3f} of {build:.2f} s, {own / (build - own):.1%} more")


def long_list() -> None:
    names = [f"folder/image_{number:07}.jpg" for number in range(200_000)]
    listing = arguments().folder / "list.txt"
    kinds = {"no lines": [], "names": names[::2], "globs": [f"{n[7:-3]}*" for n in names[::2]]}
    for kind, lines in kinds.items():
        listing.write_text("\n".join(lines))
        recipe = prepare.convert._recipe(names, len, exclude_from=listing)
        seconds = cpu_seconds(lambda: find_splits(recipe))  # noqa: B023
        print(f"Listing {len(names):,} items, less {len(lines):,} ({kind}): {seconds:.2f} s")


if __name__ == "__main__":
    search("faces", people(20_000, "jpg"), holdout="val=0.1")
    search("faces", people(5000, "bmp"), holdout="val=0.1")
    search("modelnet40", prepared("modelnet40", 1000)[0], format="hdf5")
    long_list()
