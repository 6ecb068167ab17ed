"""Measures `dsprep cityscapes` beside its peer. docs/benchmarks.md explains each line."""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from measure import DSPREP, Run, clear, in_turns, prepared, read_and_write, report, run

JOBS = {"raw": (), "encoded": ("--store", "encoded"), "scale 0.5": ("--scale", "0.5")}
DECODE = """
import sys, pathlib, imagecodecs
for path in pathlib.Path(sys.argv[1]).glob("*/*/*/*.png"):
    if "instance" not in path.name and path.parts[-3] != "test":
        imagecodecs.png_decode(path.read_bytes())
"""


def disk_in_use(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(f"{parent}/{name}").st_blocks * 512
    return total


def main() -> None:
    source, out = prepared("cityscapes", 301)  # One is of the test split.

    def convert(*options: str) -> Run:
        clear(out)
        return run(DSPREP, "cityscapes", source, "-o", out, "-q", "--json", *options)

    with ThreadPoolExecutor(1) as thread:  # It also caches the source.
        watched, peak = thread.submit(convert), 0
        while not watched.done():
            time.sleep(0.05)
            peak = max(peak, disk_in_use(out))
    outputs = json.loads(watched.result().stdout)["outputs"]
    sizes = [path.stat().st_size for path in source.glob("leftImg8bit/*/*/*.png")]
    print(f"{sum(o['samples'] for o in outputs)} frames of {median(sizes) / 1e6:.2f} MB")
    print(f"disk in use: at most {peak / sum(o['bytes'] for o in outputs):.2f}x the cache")

    def baseline() -> Run:
        clear(out)
        return run(sys.executable, script, source, out)

    script = Path(__file__).with_name("cityscapes_baseline.py")
    size = sum(o["bytes"] for o in outputs)
    files = [path for path in source.glob("*/*/*/*.png") if "instance" not in path.name]
    runs = in_turns(
        {
            "baseline": baseline,
            "decoding alone, OpenCV": lambda: run(sys.executable, script, source),
            "decoding alone, imagecodecs": lambda: run(sys.executable, "-c", DECODE, source),
            "floor": lambda: read_and_write(files, out, size),
            **{name: partial(convert, *options) for name, options in JOBS.items()},
        },
        source,
    )
    shutil.rmtree(out)
    if int(runs["baseline"].stdout) != sum(o["counts"]["pixels"]["void"] for o in outputs):
        sys.exit("The baseline and dsprep disagree on the labels.")
    for name in JOBS:
        size = sum(output["bytes"] for output in json.loads(runs[name].stdout)["outputs"])
        print(f"{name}: {size / 1e9:.2f} GB out")
    ours, peer, floor = (runs[name].seconds for name in ("raw", "baseline", "floor"))
    report("cityscapes", ours, "OpenCV and h5py", peer, floor)


if __name__ == "__main__":
    main()
