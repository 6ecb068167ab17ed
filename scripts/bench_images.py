"""Measures `ImageBatches` beside torchvision's `ImageFolder`, in CPU time on one core.

`$DSPREP_PHOTOS` may name real class folders, in place of the synthetic ones.
"""

import os
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import one_thread  # noqa: F401
import simplejpeg
from measure import Run, arguments, in_turns, prepared, report
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import prepare

BATCH = 64
CROPS = {
    "training": [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()],
    "evaluation": [transforms.Resize(256), transforms.CenterCrop(224)],
}
TO_FLOATS = [
    transforms.ToTensor(),
    transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]


def timed(batches: Iterable[object], count: int) -> Callable[[], Run]:
    def epoch() -> Run:
        started = time.process_time()
        for _ in islice(batches, count):
            pass
        return Run(time.process_time() - started, 0, "")

    return epoch


class Decoding:
    """The floor: it only decodes the files, from memory."""

    def __init__(self, paths: list[str]) -> None:
        self.files = [Path(path).read_bytes() for path in paths]

    def __iter__(self) -> Iterable[object]:
        return (simplejpeg.decode_jpeg(file, strict=False) for file in self.files)


def main() -> None:
    source = Path(os.environ.get("DSPREP_PHOTOS") or prepared("images", 1250)[0] / "train")
    result = prepare.images(source, out=arguments().folder / "out", workers=1)
    cache = prepare.open_cache(path := result.outputs[0].path)
    count = len(cache) // BATCH
    for name, crop in CROPS.items():
        train = name == "training"
        folder = datasets.ImageFolder(source, transforms.Compose([*crop, *TO_FLOATS]))
        ours = prepare.Loader(cache, prepare.ImageBatches(batch_size=BATCH, train=train), workers=0)
        next(iter(ours))  # Compiles the kernel.
        jobs = {
            "dsprep": timed(ours, count),
            "Pillow": timed(DataLoader(folder, BATCH, shuffle=train), count),
            "decoding": timed(Decoding([file for file, _ in folder.samples]), count * BATCH),
        }
        runs = in_turns(jobs, source, path)
        seconds, theirs, floor = (run.seconds / count for run in runs.values())
        report(f"batch of images for {name}", seconds, "torchvision with Pillow", theirs, floor)


if __name__ == "__main__":
    main()
