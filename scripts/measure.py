"""Timing and memory measurements for the benchmarks. They need Linux or macOS."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

DSPREP = Path(sys.executable).with_name("dsprep")
OWN_FUNCTION = sys.executable, Path(__file__).with_name("own_function.py")
ROWS = "rows.jsonl"
_READ_BYTES, _WRITE_BYTES = 2**20, 2**23
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    seconds: float
    peak_bytes: int  # Resident, of its largest process. Never less than this process's own.
    stdout: str
    cpu_seconds: float = 0  # With those of its workers.


def run(*command: object) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Run(seconds, usage.ru_maxrss * _MAXRSS_BYTES, stdout, cpu_seconds)


@cache
def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=float, default=1, help="as a share of the usual")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"))
    parser.add_argument("names", nargs="*", help="the recipes or sections to run; by default all")
    found = parser.parse_args()
    found.folder.mkdir(parents=True, exist_ok=True)
    return found


def run_sections(sections: Mapping[str, Callable[[], None]]) -> None:
    """Run those that the command line names, or all."""
    names = arguments().names or list(sections)
    if unknown := set(names) - set(sections):
        sys.exit(f"There is no section {min(unknown)}, only {', '.join(sections)}.")
    for name, section in sections.items():
        if name in names:
            section()


def prepared(recipe: str, count: float) -> tuple[Path, Path]:
    """The synthetic source, of `count` samples times `--size`, and a folder for outputs."""
    count = round(count * arguments().size)
    source = arguments().folder / f"{recipe}-{count}"
    if not source.exists():
        draft = source.with_suffix(".draft")
        run(DSPREP, "sample", recipe, draft, "--count", count)
        draft.rename(source)
    return source, arguments().folder / "out"


def warm(*sources: Path) -> None:
    """Read files and folders into the page cache, from which some machines soon drop them."""
    buffer = bytearray(_READ_BYTES)
    for path in (path for source in sources for path in (source, *source.rglob("*"))):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


def _spread_text(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def in_turns(contenders: Mapping[str, Callable[[], Run]], *sources: Path) -> dict[str, Run]:
    """Each one's median time and peak memory. They take turns, so noise hits them alike."""

    def warmed(job: Callable[[], Run]) -> Run:
        warm(*sources)
        return job()

    rounds = [list(map(warmed, contenders.values())) for _ in range(arguments().repeats)]
    medians = {}
    for name, runs in zip(contenders, zip(*rounds, strict=True), strict=True):
        seconds, peak = [each.seconds for each in runs], max(each.peak_bytes for each in runs)
        cpu = [each.cpu_seconds for each in runs]
        medians[name] = Run(
            statistics.median(seconds), peak, runs[0].stdout, statistics.median(cpu)
        )
        usage = f", CPU {_spread_text(cpu)}, {peak / 1e6:,.0f} MB" if peak else ""
        print(f"{name}: {_spread_text(seconds)}{usage}", flush=True)
    return medians


def report(measure: str, ours: float, peer: str, theirs: float, floor: float | None = None) -> None:
    """A row of the table that `bench.py` prints. Times are in seconds."""
    print(f"{measure}: {theirs / ours:.2f}x the speed of {peer}")
    with (arguments().folder / ROWS).open("a") as rows:
        print(json.dumps([measure, ours, peer, theirs, floor]), file=rows)


def read_and_write(files: Sequence[Path], out: Path, output_bytes: int | None = None) -> Run:
    """The floor: on every CPU, only read the files, and write and sync as much as the output."""
    threads, total = os.cpu_count() or 1, sum(file.stat().st_size for file in files)
    share, chunk = (output_bytes or total) / total, os.urandom(_WRITE_BYTES)
    pieces = [(file, at) for file in files for at in range(0, file.stat().st_size, _READ_BYTES)]

    def work(number: int) -> None:
        buffer, owed = bytearray(_READ_BYTES), 0.0
        with (folder / str(number)).open("wb", buffering=0) as output:
            for path, at in pieces[number::threads]:
                with path.open("rb", buffering=0) as file:
                    file.seek(at)
                    owed += share * file.readinto(buffer)
                while owed >= _WRITE_BYTES:
                    owed -= output.write(chunk)
            os.fsync(output.fileno())

    clear(folder := out.with_name("floor"))
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    seconds = time.perf_counter() - started
    shutil.rmtree(folder)
    return Run(seconds, 0, "")


def clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()


def side_by_side(
    contenders: Sequence[tuple[Callable[[Any], Any], Sequence[Any]]],
    rounds: int = 20,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Each function's median seconds per input. They take turns, so noise hits them alike."""
    results = []
    for _ in range(1 + rounds):
        times = []
        for function, inputs in contenders:
            started = clock()
            for value in inputs:
                function(value)
            times.append((clock() - started) / len(inputs))
        results.append(times)
    return [statistics.median(times) for times in zip(*results[1:], strict=True)]
