"""Measures `dsprep faces` and its batches. docs/benchmarks.md explains each line."""

import one_thread  # noqa: F401

# isort: split
import io
import shutil
import sys
from pathlib import Path

import numpy as np
from measure import DSPREP, Run, clear, in_turns, prepared, read_and_write, report, run
from PIL import Image, ImageOps
from turns import compare

import prepare

random = np.random.default_rng(0)


def pillow_face(data: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(data)).convert("RGB").resize((120, 120), Image.BICUBIC)
    left, top = random.integers(9, size=2)
    image = image.crop((left, top, left + 112, top + 112))
    pixels = np.array(ImageOps.mirror(image) if random.random() < 0.5 else image)
    y, x = random.integers(112, size=2)
    pixels[max(0, y - 8) : y + 8, max(0, x - 8) : x + 8] = 0
    return pixels.transpose(2, 0, 1).astype(np.float32) / 127.5 - 1


def main() -> None:
    source, out = prepared("faces", 500_000)
    pack, script = source / "train.rec", Path(__file__).with_name("decode_baseline.py")
    print(f"a pack of {pack.stat().st_size / 1e9:.2f} GB")

    def convert() -> Run:
        clear(out)
        return run(DSPREP, "faces", pack, "-n", "drawn", "-o", out, "-q")

    runs = in_turns(
        {
            "decoding alone": lambda: run(sys.executable, script, pack),
            "floor": lambda: read_and_write([pack], out),
            "dsprep faces": convert,
        },
        pack,
    )
    ours, peer, floor = (runs[name].seconds for name in ("dsprep faces", "decoding alone", "floor"))
    report("faces: conversion", ours, "OpenCV, decoding alone", peer, floor)

    cache = prepare.open_cache(out / "drawn_train.h5")
    kind = prepare.FaceBatches(resize=120, cutout=16)
    cache._table.arrays["image"].max()  # Into the page cache.

    def pillow() -> object:
        rows = random.integers(len(cache), size=kind.batch_size)
        return np.stack([pillow_face(cache._table.value("image", row).tobytes()) for row in rows])

    compare("faces", cache, kind, {"Pillow and NumPy": pillow})
    shutil.rmtree(out)


if __name__ == "__main__":
    main()
