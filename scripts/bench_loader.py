"""Measures the loader beside its peers. docs/benchmarks.md explains each line."""

import one_thread  # noqa: F401

# isort: split
import os
import shutil
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import h5py
import loader_baselines as plain
from cityscapes_baseline import TABLE
from measure import arguments, clear, prepared
from turns import compare, seconds_each

import prepare


def bench_points(path: Path) -> None:
    cache, rows = prepare.open_cache(path), plain.random.integers
    found = prepare.Loader(cache, prepare.PointBatches()).dataset
    limits = found.neighbor_limits

    def scipy() -> object:
        return plain.point_batch(
            [cache[i]["points"] for i in rows(len(cache), size=10)], 0.02, limits
        )

    kind = prepare.PointBatches(point_limit=found.point_limit, neighbor_limits=limits)
    print(f"limits {found.point_limit} and {limits}")
    batch = compare("points", cache, kind, {"SciPy": scipy})
    calibration = seconds_each(lambda: prepare.Loader(cache, prepare.PointBatches()), 3)
    print(f"  calibration: {calibration:.2f} s, as long as {calibration / batch:.1f} batches")


def cold_crops(path: Path, kind: object, workers: int) -> float:
    """Crops a second over one epoch, with the file dropped from the page cache. It needs Linux."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    loader = prepare.Loader(prepare.open_cache(path), kind, workers=workers)
    started = time.perf_counter()
    return sum(map(len, loader)) / (time.perf_counter() - started)


def bench_crops(path: Path, source: Path) -> None:
    frames = sorted(source.glob("leftImg8bit/train/*/*.png"))
    next(iter(prepare.Loader(prepare.open_cache(path), prepare.CropBatches())))
    workers_tried = 0, 2
    rounds = [
        [cold_crops(path, prepare.CropBatches(), workers) for workers in workers_tried]
        for _ in range(arguments().repeats)
    ]
    for workers, rates in zip(workers_tried, zip(*rounds, strict=True), strict=True):
        print(f"crops from a cold page cache, {workers} workers: {median(rates):.0f} a second")
    cache = prepare.open_cache(path)
    images, labels = (cache.flat(n).reshape(-1, *cache[0][n].shape) for n in ("image", "label"))
    images.max(), labels.max()  # Into the page cache.
    for rescale in (False, True):
        peers = {"OpenCV": lambda rescale=rescale: plain.crop_batch(frames, TABLE, rescale)}
        if find_spec("nvidia") and find_spec("nvidia.dali"):
            dali: Iterator[object] = plain.dali_crops(images, labels, rescale)
            peers["DALI"] = dali.__next__
        kind = prepare.CropBatches(rescale=(0.7, 1.5) if rescale else None)
        compare("crops, rescaled" if rescale else "crops", cache, kind, peers)


def bench_windows(ours: Path, theirs: Path) -> None:
    kind = prepare.WindowBatches()
    with h5py.File(theirs) as file:
        peers = {"a group a fragment": lambda: plain.window_batch(file, kind.batch_size)}
        compare("windows", prepare.open_cache(ours), kind, peers)


def main() -> None:
    source, out = prepared("modelnet40", 12_311)
    clear(out)
    bench_points(prepare.modelnet40(source, out=out, split="train", format="hdf5").outputs[0].path)
    source = prepared("cityscapes", 301)[0]
    bench_crops(prepare.cityscapes(source, out=out, split="train").outputs[0].path, source)
    source = prepared("pcap", 100_000)[0]
    outputs = prepare.pcap(source, out=out, format=["hdf5", "pcapae"]).outputs
    bench_windows(*(output.path for output in outputs))
    shutil.rmtree(out)


if __name__ == "__main__":
    main()
