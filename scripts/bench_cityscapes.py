"""Measures `dsprep cityscapes` beside its peer. docs/benchmarks.md explains each line."""

import json
import os
import shutil
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

from measure import DSPREP, Run, clear, prepared, run, spread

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
    source, out, repeats = prepared("cityscapes", 301)  # One is of the test split.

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

    runs, script = defaultdict(list), Path(__file__).with_name("cityscapes_baseline.py")
    for _ in range(repeats):
        clear(out)
        runs["baseline"].append(run(sys.executable, script, source, out))
        runs["decoding alone, OpenCV"].append(run(sys.executable, script, source))
        runs["decoding alone, imagecodecs"].append(run(sys.executable, "-c", DECODE, source))
        for name, options in JOBS.items():
            runs[name].append(convert(*options))
    shutil.rmtree(out)
    if int(runs["baseline"][0].stdout) != sum(o["counts"]["pixels"]["void"] for o in outputs):
        sys.exit("The baseline and dsprep disagree on the labels.")

    baseline = median(each.seconds for each in runs["baseline"])
    for name, some in runs.items():
        seconds, peak = [each.seconds for each in some], max(each.peak_bytes for each in some)
        line = f"{name}: {spread(seconds)}, {baseline / median(seconds):.2f}x, {peak / 1e6:.0f} MB"
        if name in JOBS:
            size = sum(output["bytes"] for output in json.loads(some[0].stdout)["outputs"])
            line += f", {size / 1e9:.2f} GB out"
        print(line)


if __name__ == "__main__":
    main()
