"""Measures `dsprep modelnet40` beside its peers. docs/benchmarks.md explains each line."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from measure import (
    DSPREP,
    Run,
    clear,
    in_turns,
    prepared,
    read_and_write,
    report,
    run,
    run_sections,
    side_by_side,
)

DL = 0.02
KERNEL_CLOUDS = 30
SCAN = """
import time, numpy as np, prepare
prepare.grid_subsample(np.ones((1, 3)), dl=1)
points = np.random.default_rng(0).random((10_000_000, 3), np.float32)
points *= np.float32([1000, 1000, 50])
started = time.perf_counter()
cells = len(prepare.grid_subsample(points, dl=0.02))
print(f"{cells:,} cells in {time.perf_counter() - started:.2f} s")
"""


def bench_command(source: Path, files: list[Path], out: Path) -> None:
    command = (DSPREP, "modelnet40", source, "--dl", DL, "-o", out, "-q", "--json")

    def convert(*options: str) -> Run:
        clear(out)
        return run(*command, *options)

    def with_numpy() -> Run:
        clear(out)
        return run(
            sys.executable, Path(__file__).with_name("modelnet40_baseline.py"), source, out, DL
        )

    outputs = json.loads(convert().stdout)["outputs"]  # Also compiles, and caches the source.
    output_bytes = sum(output["bytes"] for output in outputs)
    manifests = [json.loads(run(DSPREP, "inspect", o["path"], "--json").stdout) for o in outputs]
    kept = sum(manifest["counts"]["points"]["kept"] for manifest in manifests)
    print(
        f"{len(files):,} clouds, {sum(file.stat().st_size for file in files) / 1e9:.2f} GB in, "
        f"{output_bytes / 1e9:.2f} GB out, {kept / len(files):,.0f} cells each"
    )
    runs = in_turns(
        {
            "NumPy": with_numpy,
            "pickles": convert,
            "up to date": lambda: run(*command),
            "hdf5": lambda: convert("--format", "hdf5"),
            "floor": lambda: read_and_write(files, out, output_bytes),
        },
        source,
    )
    baseline = runs["NumPy"]
    shutil.rmtree(out)
    if int(baseline.stdout) != kept:
        sys.exit(f"The baseline kept {int(baseline.stdout):,} points, and dsprep {kept:,}.")
    for name in ("pickles", "hdf5"):
        report(
            f"modelnet40: {name}",
            runs[name].seconds,
            "NumPy",
            baseline.seconds,
            runs["floor"].seconds,
        )


def bench_kernels(files: list[Path]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    import numpy as np
    import open3d
    import pyarrow.csv

    from prepare import grid_subsample
    from prepare.formats.points.shapes import parse_shape
    from prepare.formats.source import Member

    parse = partial(parse_shape, file=Member.at(files[0]))
    names = ["x", "y", "z", "nx", "ny", "nz"]
    reading = pyarrow.csv.ReadOptions(use_threads=False, column_names=names)
    floats = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.float32()))

    def arrow(text: bytes) -> object:
        return pyarrow.csv.read_csv(pyarrow.BufferReader(text), reading, convert_options=floats)

    def to_open3d(cloud: np.ndarray) -> object:
        points, normals = (open3d.utility.Vector3dVector(a.astype(np.float64)) for a in cloud)
        converted = open3d.geometry.PointCloud(points)
        converted.normals = normals
        return converted

    texts = [file.read_bytes() for file in files[:: max(1, len(files) // KERNEL_CLOUDS)]]
    short = [text.replace(b"0,", b",") for text in texts]  # Trailing zeros lost, as in a re-save.
    clouds = [parse(text) for text in texts]
    for title, peer, contenders in (
        ("parser", "pyarrow.csv", [(parse, texts), (arrow, texts)]),
        (
            "parser, re-saved",
            "pyarrow.csv",
            [(parse, short), (arrow, short)],
        ),
        (
            "grid",
            "Open3D",
            [
                (lambda cloud: grid_subsample(*cloud, dl=DL), clouds),
                (lambda cloud: cloud.voxel_down_sample(DL), list(map(to_open3d, clouds))),
            ],
        ),
    ):
        ours, theirs = side_by_side(contenders)
        report(f"one cloud: {title}", ours, peer, theirs)


def bench_small_set() -> None:
    source, out = prepared("modelnet40", 400)
    contenders = {
        "400 clouds": lambda: run(DSPREP, "modelnet40", source, "-o", out, "-q", "--force"),
        "importing numba": lambda: run(sys.executable, "-c", "import numba, os; os._exit(0)"),
    }
    in_turns(contenders, source)


def bench_scan() -> None:
    scan = run(sys.executable, "-c", SCAN)
    print(f"scan of 10 million points: {scan.stdout.strip()}, {scan.peak_bytes / 1e6:.0f} MB")


def main() -> None:
    source, out = prepared("modelnet40", 12_311)
    files = sorted(source.glob("*/*.txt"))
    run_sections(
        {
            "command": lambda: bench_command(source, files, out),
            "small": bench_small_set,
            "scan": bench_scan,
            # Last, since its imports would count towards the peaks above.
            "kernels": lambda: bench_kernels(files),
        }
    )


if __name__ == "__main__":
    main()
