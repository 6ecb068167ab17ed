"""Measures `dsprep pcap --mode sequence` beside NFStream. docs/benchmarks.md explains it."""

import os
import sys
from functools import partial
from pathlib import Path

from measure import DSPREP, Run, arguments, clear, in_turns, prepared, report, run, run_sections

CAPTURES = 8
NFSTREAM = """
import sys, nfstream
flows = nfstream.NFStreamer(
    sys.argv[1], n_meters=1, n_dissections=0, statistical_analysis=True, splt_analysis=20,
    accounting_mode=1, decode_tunnels=False,
)
print(sum(1 for _ in flows))
"""


def made(name: str, count: int) -> Path:
    count = round(count * arguments().size)
    path = arguments().folder / f"{count}-{name}"
    if not path.exists():
        run(sys.executable, Path(__file__).with_name("flow_data.py"), path, count)
    return path


def bulk_capture() -> Path:
    return prepared("pcap", 5_350_000)[0] / "synthetic.pcap"


def convert(*options: object) -> Run:
    clear(out := arguments().folder / "out")
    return run(DSPREP, "pcap", *options, "-m", "sequence", "-o", out, "-q")


def labelled(count: int) -> Run:
    table = "--flow-labels", made("flows.csv", count), "--time-zone", "America/Halifax"
    return convert(made("scan.pcap", count), *table)


def bench_nfstream() -> None:
    captures = {"bulk traffic": bulk_capture(), "a scan": made("scan.pcap", 1_000_000)}
    for name, capture in captures.items():
        contenders = {
            name: partial(convert, capture),
            f"{name}, NFStream": partial(run, sys.executable, "-c", NFSTREAM, capture),
        }
        ours, theirs = in_turns(contenders, capture).values()
        report(f"flows: {name}, CPU time", ours.cpu_seconds, "NFStream", theirs.cpu_seconds)


def bench_workers() -> None:
    bulk = bulk_capture()
    clear(several := arguments().folder / "several-captures")
    for number in range(CAPTURES):
        os.link(bulk, several / f"{number}.pcap")
    one, two = in_turns(
        {f"{CAPTURES} captures, -j {n}": partial(convert, several, "-j", n) for n in (1, 2)}, bulk
    ).values()
    report("flows: two workers", two.seconds, "one worker", one.seconds)


def bench_sizes() -> None:
    for count in (300_000, 3_000_000):
        contenders = {
            f"{count:,} flows": partial(convert, made("scan.pcap", count)),
            f"{count:,} flows and rows": partial(labelled, count),
        }
        in_turns(contenders, made("scan.pcap", count), made("flows.csv", count))
    tenth = prepared("pcap", 535_000)[0]
    in_turns({"a tenth of the bulk": partial(convert, tenth)}, tenth)


def main() -> None:
    labelled(300_000)  # Compiles.
    run_sections({"nfstream": bench_nfstream, "workers": bench_workers, "sizes": bench_sizes})


if __name__ == "__main__":
    main()
