"""Measures `dsprep boxes` on YOLO's polygons beside `dsprep coco` on the same images."""

from functools import partial
from pathlib import Path

from measure import DSPREP, Run, clear, in_turns, prepared, report, run


def convert(command: str, source: Path, out: Path) -> Run:
    clear(out)
    return run(DSPREP, command, source, "-o", out, "-j", 1, "-q")


if __name__ == "__main__":
    places = {command: prepared(command, 5000) for command in ("boxes", "coco")}
    contenders = {command: partial(convert, command, *own) for command, own in places.items()}
    runs = in_turns(contenders, *(source for source, _ in places.values()))
    report("boxes (CPU)", runs["boxes"].cpu_seconds, "dsprep coco", runs["coco"].cpu_seconds)
