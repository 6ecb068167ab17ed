"""Measures `dsprep pcap` beside its peers. docs/benchmarks.md explains each line."""

import json
import os
import shutil
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from measure import DSPREP, Run, clear, prepared, run, spread

SLICE = 50  # A baseline reads this fraction of the packets in each round.
RUNS = {
    "byte": ("bytes", "-m", "byte"),
    "packet": (None, "-m", "packet"),
    "flow": ("flows", "-m", "flow"),
    "session": ("flows", "-m", "session"),
}


def copy_and_sync(capture: Path, out: Path) -> float:
    clear(out)
    started = time.perf_counter()
    with open(shutil.copyfile(capture, out / "copy"), "rb") as copy:
        os.fsync(copy.fileno())
    return time.perf_counter() - started


def main() -> None:
    source, out, repeats = prepared("pcap", 5_350_000)
    capture = source / "synthetic.pcap"
    packets = int(source.name.partition("-")[2])
    labelled = ("-g", source / "ground_truth.csv", "--mask", "mac,ip,port")
    jobs = RUNS | {"byte, with a ground truth and masks": (None, *labelled)}

    def convert(*options: object) -> Run:
        clear(out)
        return run(DSPREP, "pcap", capture, "-o", out, "-q", "--json", *options)

    def baseline(job: str) -> float:
        clear(out)
        script = Path(__file__).with_name("pcap_baseline.py")
        done = run(sys.executable, script, job, capture, packets // SLICE, out / "x.hdf5")
        return float(done.stdout.split()[0]) * SLICE

    print(f"{packets:,} packets, {capture.stat().st_size / 1e9:.2f} GB")
    for _, *options in jobs.values():  # Compiles, and caches the source.
        convert(*options)
    ours, peers = defaultdict(list), defaultdict(list)
    for _ in range(repeats):
        peers["copy"].append(copy_and_sync(capture, out))
        for job in ("bytes", "flows"):
            peers[job].append(baseline(job))
        for name, (_, *options) in jobs.items():
            ours[name].append(convert(*options))
    shutil.rmtree(out)

    for job, seconds in peers.items():
        print(f"baseline, {job}: {spread(seconds)}")
    for name, (peer, *_) in jobs.items():
        seconds = [each.seconds for each in ours[name]]
        (output,) = json.loads(ours[name][0].stdout)["outputs"]
        speed = f"{median(peers[peer]) / median(seconds):.1f}x dpkt's speed, " if peer else ""
        print(
            f"{name}: {spread(seconds)}, {speed}{median(seconds) / median(peers['copy']):.1f}x the "
            f"copy's time, {max(each.peak_bytes for each in ours[name]) / 1e6:.0f} MB; "
            f"{output['samples']:,} fragments, {output['bytes'] / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    main()
