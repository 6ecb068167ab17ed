"""Measures `dsprep masks` and its crops beside their peers. docs/benchmarks.md explains them."""

import one_thread  # noqa: F401

# isort: split
import itertools
import os
import sys
from pathlib import Path

import cv2
from measure import DSPREP, Run, clear, in_turns, prepared, report, run, warm
from PIL import Image
from turns import compare

import prepare

BATCH, SIDE = 8, 512
DECODE = """
import sys, pathlib, cv2
cv2.setNumThreads(1)
for path in pathlib.Path(sys.argv[1]).rglob("*.*g"):
    cv2.imread(str(path))
"""


def usual_route(images: list[Path], masks: list[Path]) -> object:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import numpy as np

    steps = albumentations.Compose(
        [
            albumentations.RandomScale((-0.5, 1), p=1),
            albumentations.RandomCrop(SIDE, SIDE, pad_if_needed=True, fill_mask=255),
            albumentations.HorizontalFlip(),
            albumentations.ColorJitter(0.125, 0.5, 0.5, 0.1, p=0.5),
            albumentations.Normalize(),
        ]
    )
    pairs = itertools.cycle(zip(images, masks, strict=True))

    def batch() -> object:
        made = [
            steps(image=cv2.imread(str(image))[..., ::-1], mask=np.asarray(Image.open(mask)))
            for image, mask in itertools.islice(pairs, BATCH)
        ]
        planes = [each["image"].transpose(2, 0, 1) for each in made]
        return np.stack(planes), np.stack([each["mask"] for each in made])

    return batch


def measure(title: str, source: Path, out: Path, images: list[Path], masks: list[Path]) -> None:
    def convert() -> Run:
        clear(out)
        return run(DSPREP, "masks", source, "-o", out, "-n", "set", "-q")

    runs = in_turns(
        {"OpenCV": lambda: run(sys.executable, "-c", DECODE, source), "dsprep": convert}, source
    )
    report(title, runs["dsprep"].seconds, "OpenCV, only decoding", runs["OpenCV"].seconds)
    cache = prepare.open_cache(max(out.glob("*.h5"), key=lambda path: path.stat().st_size))
    warm(out)
    peers = {"OpenCV and Albumentations": usual_route(images, masks)}
    if cache.manifest["encoded"]:
        rows = itertools.cycle(range(len(cache)))
        peers["decoding alone"] = lambda: [
            [cache._view(column, row) for column in ("image", "label")]
            for row in itertools.islice(rows, BATCH)
        ]
    crops = prepare.CropBatches(
        batch_size=BATCH, size=SIDE, rescale=(0.5, 2), max_class_share=0.75, jitter=True
    )
    compare(f"{title}, crops", cache, crops, peers)


def as_two_folders(cityscapes: Path) -> Path:
    """Large PNG files of one size, which make a raw cache."""
    folder = cityscapes.with_name(f"{cityscapes.name}-as-masks")
    clear(folder)
    for name, pattern in (
        ("images", "leftImg8bit/train/*/*"),
        ("masks", "gtFine/train/*/*labelIds*"),
    ):
        (folder / name).mkdir()
        for number, path in enumerate(sorted(cityscapes.glob(pattern))):
            os.link(path, folder / name / f"{number}.png")
    (folder / "label_colors.txt").write_text("".join(f"{n} {n} {n} id {n}\n" for n in range(34)))
    return folder


def main() -> None:
    cv2.setNumThreads(1)
    source, out = prepared("masks", 5000)
    files = [sorted(source.glob(f"{name}/*")) for name in ("JPEGImages", "SegmentationClass")]
    measure("masks, JPEG", source, out, *files)
    source = as_two_folders(prepared("cityscapes", 301)[0])
    measure(
        "masks, PNG", source, out, *(sorted(source.glob(f"{n}/*")) for n in ("images", "masks"))
    )


if __name__ == "__main__":
    main()
