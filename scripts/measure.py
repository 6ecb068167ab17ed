"""Timing and memory measurements for the benchmarks. They need Linux or macOS."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

DSPREP = Path(sys.executable).with_name("dsprep")
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    seconds: float
    peak_bytes: int  # Resident, of its largest process. Never less than this process's own.
    stdout: str


def run(*command: object) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Run(time.perf_counter() - started, usage.ru_maxrss * _MAXRSS_BYTES, stdout)


def prepared(recipe: str, count: int) -> tuple[Path, Path, int]:
    """From the command line: the synthetic source, a folder for outputs, and the repeats."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=float, default=1, help="as a share of the usual")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    count = round(count * arguments.size)
    source = arguments.folder / f"{recipe}-{count}"
    if not source.exists():
        draft = source.with_suffix(".draft")
        run(DSPREP, "sample", recipe, draft, "--count", count)
        draft.rename(source)
    return source, arguments.folder / "out", arguments.repeats


def clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()


def side_by_side(contenders: Sequence[tuple[Callable[[Any], Any], Sequence[Any]]]) -> list[float]:
    """Each function's median seconds per input. They take turns, so noise hits them alike."""
    rounds = []
    for _ in range(21):
        times = []
        for function, inputs in contenders:
            started = time.perf_counter()
            for value in inputs:
                function(value)
            times.append((time.perf_counter() - started) / len(inputs))
        rounds.append(times)
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
