"""Measures two commands beside those of the release that DSPREP_RELEASE names, in CPU time.

DSPREP_CITYSCAPES may name real frames, which compress otherwise than synthetic ones.
"""

import os
from functools import partial
from pathlib import Path

from measure import DSPREP, Run, arguments, clear, in_turns, prepared, report, run, run_sections


def compare(recipe: str, source: Path, *options: object) -> None:
    def build(command: object) -> Run:
        clear(out := arguments().folder / "out")
        return run(command, recipe, source, *options, "-o", out, "-q")

    commands = {"dsprep": DSPREP, "Release": os.environ["DSPREP_RELEASE"]}
    for command in commands.values():
        build(command)  # It compiles the kernels.
    runs = in_turns({name: partial(build, own) for name, own in commands.items()}, source)
    title = " ".join(map(str, [recipe, *options, "(CPU)"]))
    report(title, runs["dsprep"].cpu_seconds, "the release", runs["Release"].cpu_seconds)


def bench_cityscapes() -> None:
    real = os.environ.get("DSPREP_CITYSCAPES")
    compare("cityscapes", Path(real) if real else prepared("cityscapes", 151)[0], "-j", 1)


def bench_modelnet40() -> None:
    for workers in (1, 2):
        compare("modelnet40", prepared("modelnet40", 12_311)[0], "-j", workers)


if __name__ == "__main__":
    if "DSPREP_RELEASE" in os.environ:
        run_sections({"cityscapes": bench_cityscapes, "modelnet40": bench_modelnet40})
    else:
        print("Skipped, since DSPREP_RELEASE names no command.")
