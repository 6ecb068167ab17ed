"""Measures `dsprep export`, and batches with masks. docs/benchmarks.md explains each line."""

import one_thread  # noqa: F401

# isort: split
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import DSPREP, Run, clear, in_turns, prepared, report, run, run_sections

COPY = "import shutil, sys; shutil.copytree(sys.argv[1], sys.argv[2])"
SIDE, BATCH_SIZE, ROUNDS = 512, 16, 9


def converted() -> tuple[Path, Path]:
    source, out = prepared("coco", 2000)
    run(DSPREP, "coco", source, "-o", out / "cache", "-q")
    return source, out


def bench_export() -> None:
    source, out = converted()

    def into_new_folder(*command: object) -> Run:
        clear(out / "export")
        return run(*command, out / "export/set")

    commands = {
        f"export --to {to}": (DSPREP, "export", out / "cache", "-q", "--to", to, "-o")
        for to in ("coco", "yolo", "parquet")
    }
    commands["copying"] = sys.executable, "-c", COPY, source
    jobs = {name: partial(into_new_folder, *command) for name, command in commands.items()}
    *ours, (_, copying) = in_turns(jobs, source, out / "cache").items()
    for name, own in ours:
        report(name, own.cpu_seconds, "copying the source", copying.cpu_seconds)
    shutil.rmtree(out / "export")


def cpu_seconds(make: Callable[[], object]) -> float:
    started = time.process_time()
    make()
    return time.process_time() - started


def bench_masks() -> None:
    import cv2
    import numpy as np
    from pycocotools.coco import COCO

    import prepare
    from prepare.loading.try_out import endless

    source, out = converted()
    cache = prepare.open_cache(out / "cache/coco_train2017.h5")
    truth = COCO(source / "annotations/instances_train2017.json")
    ids, sides = endless(truth.getImgIds()), (SIDE, SIDE)

    def by_hand() -> None:
        for _, id in zip(range(BATCH_SIZE), ids, strict=False):
            image = cv2.imread(str(source / "train2017" / truth.imgs[id]["file_name"]))
            np.divide(cv2.resize(image, sides).transpose(2, 0, 1)[::-1], 255, dtype=np.float32)
            for mask in map(truth.annToMask, truth.imgToAnns[id]):
                cv2.resize(mask, sides, interpolation=cv2.INTER_NEAREST_EXACT)

    def ours(masks: bool) -> Callable[[], object]:
        kind = prepare.DetectionBatches(train=False, batch_size=BATCH_SIZE, size=SIDE, masks=masks)
        return endless(prepare.Loader(cache, kind, workers=0)).__next__

    makers = ours(False), ours(True), by_hand
    rounds = [list(map(cpu_seconds, makers)) for _ in range(1 + ROUNDS)]
    plain, masked, peer = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"boxes: {plain * 1e3:.0f} ms, masks: {masked * 1e3:.0f} ms, peer: {peer * 1e3:.0f} ms")
    report("batch of detection with masks", masked, "OpenCV and pycocotools", peer)


if __name__ == "__main__":
    run_sections({"export": bench_export, "masks": bench_masks})
