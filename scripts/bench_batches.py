"""Measures `Batches` beside a DataLoader over h5py, and LitData and Streaming if installed."""

import io
import time
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
import one_thread  # noqa: F401
import simplejpeg
from measure import arguments, report
from PIL import Image
from torch.utils.data import DataLoader

import prepare

BATCH = 64


def fixed(number: int) -> dict[str, Any]:
    return {
        "x": np.random.default_rng(number).random((3, 32, 32), np.float32),
        "label": number % 10,
    }


def cloud(number: int) -> dict[str, Any]:
    points = np.random.default_rng(number).random((4000 + number % 4000, 3), np.float32)
    return {"x": points, "label": number % 10}


def photo(number: int) -> dict[str, Any]:
    coarse = np.random.default_rng(number).integers(256, size=(48, 48, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((256, 256)).save(file := io.BytesIO(), "JPEG", quality=90)
    return {"x": file.getvalue(), "label": number % 10}


SETS = {
    "fixed arrays": (fixed, 40_000, {}),
    "clouds": (cloud, 10_000, {"ragged": "x"}),
    "JPEG files": (photo, 10_000, {"images": "x"}),
}


class OverH5py:
    def __init__(self, path: Path, count: int) -> None:
        self.path, self.count, self.columns = path, count, None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> dict[str, Any]:
        self.columns = columns = self.columns or dict(h5py.File(self.path))
        place = slice(*columns["x_offsets"][row : row + 2]) if "x_offsets" in columns else row
        return {"x": columns["x"][place], "label": columns["label"][row]}


def collate(samples: list[dict[str, Any]]) -> Any:
    """The peers get the same decoder, and hand their batches over in shared memory."""
    import torch

    values = [sample["x"] for sample in samples]
    if isinstance(values[0], bytes) or values[0].dtype == np.uint8:
        values = [simplejpeg.decode_jpeg(value) for value in values]
    join = np.concatenate if values[0].ndim == 2 else np.stack
    return torch.from_numpy(join(values)), torch.tensor([sample["label"] for sample in samples])


def peers(make: Callable[[int], Any], count: int, path: Path) -> dict[str, Any]:
    found: dict[str, Any] = {"DataLoader over h5py": OverH5py(path, count)}
    if find_spec("litdata"):
        import litdata

        if not (folder := path.with_suffix(".litdata")).exists():
            writer = litdata.streaming.Cache(str(folder), chunk_bytes="64MB")
            for number in range(count):
                writer[number] = make(number)
            writer.done()
            writer.merge()
        found["LitData"] = litdata.StreamingDataset(str(folder), shuffle=True)
    if find_spec("streaming"):
        import streaming

        if not (folder := path.with_suffix(".mds")).exists():
            columns = {"x": "bytes" if make is photo else "ndarray", "label": "int"}
            with streaming.MDSWriter(out=str(folder), columns=columns) as writer:
                for number in range(count):
                    writer.write(make(number))
        found["Streaming"] = streaming.StreamingDataset(
            local=str(folder), shuffle=True, batch_size=BATCH
        )
    return found


def seconds_a_batch(batches: Iterable[Any]) -> float:
    """Of one epoch, from its first batch on, so that starting workers does not count."""
    times = [time.perf_counter() for _ in batches]
    return (times[-1] - times[0]) / (len(times) - 1)


def main() -> None:
    for name, (make, count, options) in SETS.items():
        count = round(count * arguments().size)
        result = prepare.convert(
            range(count), make, name=make.__name__, out=arguments().folder, **options
        )
        cache, jobs = prepare.open_cache(path := result.outputs[0].path), {}
        datasets = peers(make, count, path)
        for workers in (1, 2):
            jobs["dsprep", workers] = prepare.Loader(
                cache, prepare.Batches(batch_size=BATCH), workers=workers
            )
            for peer, dataset in datasets.items():
                shuffle = isinstance(dataset, OverH5py)
                jobs[peer, workers] = DataLoader(
                    dataset, BATCH, shuffle, num_workers=workers, collate_fn=collate
                )
        files = [make(number)["x"] for number in range(BATCH)] if make is photo else []
        rounds, decoding = [], []
        for _ in range(arguments().repeats):
            rounds.append([seconds_a_batch(job) for job in jobs.values()])
            decoding.append(
                seconds_a_batch(
                    all(simplejpeg.decode_jpeg(f).size for f in files) for _ in range(99)
                )
            )
        times = dict(zip(jobs, map(median, zip(*rounds, strict=True)), strict=True))
        for (peer, workers), seconds in times.items():
            if peer != "dsprep":
                report(f"{name}, workers={workers}", times["dsprep", workers], peer, seconds)
        report(f"{name}, workers=2", times["dsprep", 2], "one worker", times["dsprep", 1])
        if files:
            report(f"{name}, workers=1", times["dsprep", 1], "decoding alone", median(decoding))


if __name__ == "__main__":
    main()
