"""Measures `dsprep pcap` beside its peers. docs/benchmarks.md explains each line."""

import json
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

from measure import DSPREP, Run, clear, in_turns, prepared, report, run

SLICE = 50  # A baseline reads this fraction of the packets in each round.
PEERS = {"bytes": "dpkt and h5py", "flows": "dpkt, only grouping"}
RUNS = {
    "byte": ("bytes", "-m", "byte"),
    "flow": ("flows", "-m", "flow"),
    "session": ("flows", "-m", "session"),
}


def copy_and_sync(capture: Path, out: Path) -> Run:
    clear(out)
    started = time.perf_counter()
    with open(shutil.copyfile(capture, out / "copy"), "rb") as copy:
        os.fsync(copy.fileno())
    return Run(time.perf_counter() - started, 0, "")


def main() -> None:
    source, out = prepared("pcap", 5_350_000)
    capture = source / "synthetic.pcap"
    packets = int(source.name.partition("-")[2])
    labelled = ("-g", source / "ground_truth.csv", "--mask", "mac,ip,port")
    jobs = RUNS | {"byte, with a ground truth and masks": (None, *labelled)}

    def convert(*options: object) -> Run:
        clear(out)
        return run(DSPREP, "pcap", capture, "-o", out, "-q", "--json", *options)

    def baseline(job: str) -> Run:
        clear(out)
        script = Path(__file__).with_name("pcap_baseline.py")
        done = run(sys.executable, script, job, capture, packets // SLICE, out / "x.hdf5")
        return Run(float(done.stdout.split()[0]) * SLICE, 0, "")

    print(f"{packets:,} packets, {capture.stat().st_size / 1e9:.2f} GB")
    for _, *options in jobs.values():  # Compiles, and caches the source.
        convert(*options)
    runs = in_turns(
        {
            "copy": partial(copy_and_sync, capture, out),
            **{job: partial(baseline, job) for job in PEERS},
            **{name: partial(convert, *options) for name, (_, *options) in jobs.items()},
        },
        capture,
    )
    (output,) = json.loads(convert("-m", "packet").stdout)["outputs"]
    packed = Path(output["path"]).rename(out.with_name("packets.h5"))
    contenders = {
        "packet": partial(convert, "-m", "packet"),
        "copy of its output": partial(copy_and_sync, packed, out),
    }
    ours, copy = in_turns(contenders, packed, capture).values()
    report("pcap: packet", ours.seconds, "a copy of its output", copy.seconds)
    packed.unlink()
    shutil.rmtree(out)
    for name, (peer, *_) in jobs.items():
        (output,) = json.loads(runs[name].stdout)["outputs"]
        print(f"{name}: {output['samples']:,} fragments, {output['bytes'] / 1e9:.2f} GB")
        if peer:
            floor = runs["copy"].seconds if name == "byte" else None
            report(f"pcap: {name}", runs[name].seconds, PEERS[peer], runs[peer].seconds, floor)


if __name__ == "__main__":
    main()
