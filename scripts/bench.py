"""Runs every benchmark, or those named, and prints one table. docs/benchmarks.md explains it."""

import json
import subprocess
import sys
from pathlib import Path

from measure import ROWS, arguments

NAMES = (
    "modelnet40",
    "meshes",
    "pcap",
    "flows",
    "cityscapes",
    "coco",
    "boxes",
    "export",
    "faces",
    "images",
    "clouds",
    "voxels",
    "tiles",
    "masks",
    "convert",
    "rerun",
    "release",
    "copies",
    "audit",
    "loader",
    "batches",
    "cloud",
    "first_use",
)


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return (
        f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:,.{2 if seconds < 10 else 1}f} s"
    )


def main() -> None:
    given, rows = arguments(), arguments().folder / ROWS
    options = [f"--{name}={getattr(given, name)}" for name in ("size", "repeats", "folder")]
    rows.write_text("")
    failed = []
    for name in given.names or NAMES:
        print(f"\n== {name}", flush=True)
        script = Path(__file__).with_name(f"bench_{name}.py")
        if subprocess.call([sys.executable, script, *options]):
            failed.append(name)
    table = [["Measure", "dsprep", "Peer", "Its time", "Speed", "Floor"], ["---"] * 6]
    for measure, ours, peer, theirs, floor in map(json.loads, rows.read_text().splitlines()):
        speed = f"{theirs / ours:.{2 if theirs < 10 * ours else 1}f}x"
        table.append([measure, time_text(ours), peer, time_text(theirs), speed, time_text(floor)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for row in table:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
