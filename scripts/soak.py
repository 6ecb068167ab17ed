"""Stops conversions at 200 random moments (times `--size`), and checks what each stop leaves."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import xxhash
from measure import DSPREP, OWN_FUNCTION, arguments, prepared, run

JOBS = (  # A recipe, its samples, and its options.
    ("modelnet40", 600, ("--format", "kpconv", "--format", "hdf5")),
    ("modelnet40", 600, ("--points", "2048", "--format", "pointnet2", "--format", "pointnet-h5")),
    ("pcap", 400_000, ("--mode", "packet", "--holdout", "val=0.2")),
    ("pcap", 400_000, ("--mode", "sequence", "--format", "hdf5,csv", "--holdout", "val=0.2")),
    ("cityscapes", 24, ()),
    ("coco", 1000, ()),
    ("boxes", 1000, ()),
    ("images", 1000, ()),
    ("clouds", 12, ("--tile", "2", "--holdout", "test=0.2")),
    ("faces", 20_000, ("--holdout", "val=0.2")),
    ("clouds", 12, ("--dl", "0.04", "--reproject", "--format", "hdf5,pointcept")),
    ("masks", 300, ()),
    ("convert", 1000, ()),
)
PATIENCE_SECONDS = 10
PYTHON_START_SECONDS = 0.1  # A signal before this is the interpreter's to handle.


def kill_a_worker(pid: int) -> None:
    """Or else the command."""
    workers = [c for c in psutil.Process(pid).children() if "--process-name" in c.cmdline()]
    os.kill(random.choice(workers).pid if workers else pid, signal.SIGKILL)


STOPS = {
    "kill -9": lambda pid: os.kill(pid, signal.SIGKILL),
    "kill -9 of the group": lambda pid: os.killpg(pid, signal.SIGKILL),
    "kill -9 of a worker": kill_a_worker,
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
    "SIGTERM": lambda pid: os.kill(pid, signal.SIGTERM),
}


def digests(folder: Path) -> dict[str, str]:
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    shown = [name for name in names if not name.startswith(".")]
    return {name: xxhash.xxh3_64_hexdigest((folder / name).read_bytes()) for name in shown}


def stop_once(command: list[object], seconds: float, how: str) -> tuple[float, list[str]] | None:
    """How long all its processes took to end, and what went wrong. None if it finished first."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        time.sleep(random.uniform(PYTHON_START_SECONDS, seconds))
        if process.poll() is None:
            with suppress(psutil.Error, ProcessLookupError):
                STOPS[how](process.pid)
        started = time.perf_counter()
        try:
            stderr = process.communicate(timeout=PATIENCE_SECONDS)[1]  # Workers hold it too.
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return PATIENCE_SECONDS, ["a process did not end"]
    faults = [f"a traceback:\n{stderr}"] if "Traceback" in stderr else []
    if process.returncode == 1 and "A worker process died" not in stderr:
        faults.append(f"a failure:\n{stderr}")
    return (time.perf_counter() - started, faults) if process.returncode or faults else None


def soak(recipe: str, count: int, options: tuple[str, ...], stops: int, tally: Counter) -> float:
    """A rebuild over an older cache is stopped up to three times, and then left to finish."""
    is_own = recipe == "convert"
    source, out = prepared("coco" if is_own else recipe, count / arguments().size)
    program = OWN_FUNCTION if is_own else (DSPREP, recipe)
    earlier, command = out.with_name("earlier"), [*program, source, *options, "-q", "-o"]
    for folder in (earlier, out):
        shutil.rmtree(folder, ignore_errors=True)
    run(*command, earlier, "--fingerprint", "content")
    seconds, slowest = run(*command, out).seconds, 0.0
    old, new = digests(earlier), digests(out)
    while stops:
        shutil.rmtree(out)
        shutil.copytree(earlier, out, copy_function=os.link)
        faults = []
        for _ in range(min(stops, random.randint(1, 3))):
            if not (
                stopped := stop_once([*command, out], seconds, how := random.choice(list(STOPS)))
            ):
                break
            stops, slowest, tally[how] = stops - 1, max(slowest, stopped[0]), tally[how] + 1
            found = digests(out)
            faults += [f"{how}: {fault}" for fault in stopped[1]]
            faults += [
                f"{how}: {n} is not whole" for n in new if found.get(n) not in (old[n], new[n])
            ]
        subprocess.run(list(map(str, [*command, out])), capture_output=True)  # Judged by its bytes.
        faults += ["the rerun gave other bytes"] if digests(out) != new else []
        tally["faults"] += len(faults)
        for fault in faults:
            print(f"{recipe}: {fault}", flush=True)
    for folder in (earlier, out):
        shutil.rmtree(folder)
    return slowest


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Or the commands might ignore it.
    total, tally = round(200 * arguments().size), Counter(faults=0)
    shares = [len(range(first, total, len(JOBS))) for first in range(len(JOBS))]
    slowest = max(soak(*job, stops, tally) for job, stops in zip(JOBS, shares, strict=True))
    print(f"{total} stops: {dict(tally)}. All processes ended within {slowest:.2f} s of each.")
    sys.exit(bool(tally["faults"]))


if __name__ == "__main__":
    main()
