"""Measures `dsprep audit`. docs/benchmarks.md explains each line.

DSPREP_PHOTOS names a folder of photographs, and DSPREP_FACES one with a folder for each person.
The sections that need them are skipped without.
"""

import one_thread  # noqa: F401

# isort: split
import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from measure import arguments, report, run, run_sections, warm
from PIL import Image, ImageEnhance, ImageOps

import prepare

EDITED = 300
BLENDS_TOGETHER = 1000
random = np.random.default_rng(0)


def cropped(image: Image.Image, across: float, down: float) -> Image.Image:
    left, top = random.random() * across * image.width, random.random() * down * image.height
    return image.crop(
        (left, top, left + image.width * (1 - across), top + image.height * (1 - down))
    )


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "halved": lambda image: image.reduce(2),
    "stretched to 224 x 224": lambda image: image.resize((224, 224)),
    "JPEG quality 30": lambda image: Image.open(io.BytesIO(as_jpeg(image, 30))),
    "mirrored": ImageOps.mirror,
    "turned by 90 degrees": lambda image: image.rotate(90, expand=True),
    "25% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "grey letterbox, 640": lambda image: ImageOps.pad(image, (640, 640), color=(114, 114, 114)),
    "white letterbox, 416": lambda image: ImageOps.pad(image, (416, 416), color="white"),
    "both sides cut by 5%": lambda image: cropped(image, 0.05, 0.05),
    "both sides cut by 10%": lambda image: cropped(image, 0.1, 0.1),
    "the width cut by 10%": lambda image: cropped(image, 0.1, 0),
}


def as_jpeg(image: Image.Image, quality: int = 80) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def files_in(variable: str) -> list[Path]:
    if variable not in os.environ:
        print(f"skipped, since {variable} is not set")
        return []
    files = sorted(Path(os.environ[variable]).rglob("*"))
    return [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png", ".pgm")]


def some(files: list[Path], count: float) -> list[Path]:
    return files[:: max(1, len(files) // round(count))][: round(count)]


def image_sample(item: Path | bytes) -> dict[str, object]:
    if isinstance(item, bytes):
        return {"name": "", "image": item}
    return {"name": f"{item.parent.name}/{item.name}", "image": item.read_bytes()}


def cache_of(name: str, items: object, read: Callable = image_sample, **options: object) -> Path:
    options = {"images": ["image"], "out": arguments().folder / "audit", "workers": 1, **options}
    return prepare.convert(items, read, name=name, **options).outputs[0].path


def recall() -> None:
    if not (files := some(files_in("DSPREP_PHOTOS"), EDITED * arguments().size)):
        return
    train = cache_of("originals", {"train": files})
    images = [Image.open(file).convert("RGB") for file in files]
    for name, edit in EDITS.items():
        val = cache_of("edited", {"val": [as_jpeg(edit(image)) for image in images]})
        groups = prepare.audit([train, val], workers=1).groups
        rows = [
            [{own.row for own in g.samples if own.split == s} for s in ("train", "val")]
            for g in groups
        ]
        found = sum(len(originals & copies) for originals, copies in rows)
        print(f"{name}: {found / len(files):.1%} of {len(files)} are found", flush=True)


def false_pairs() -> None:
    from sklearn.datasets import load_digits

    if files := files_in("DSPREP_PHOTOS"):
        groups = prepare.audit(cache_of("photos", files)).groups
        print(f"{len(groups)} groups among {len(files):,} photographs")
        for group in groups:
            print(" ", *(sample.name for sample in group.samples))
    if files := files_in("DSPREP_FACES"):
        groups = prepare.audit(cache_of("faces", files)).groups
        mixed = [g for g in groups if len({files[own.row].parent for own in g.samples}) > 1]
        print(f"{len(groups)} groups among {len(files):,} faces, {len(mixed)} of two people")
    digits = [np.uint8(np.rint(image * 255 / 16)) for image in load_digits().images]
    groups = prepare.audit(cache_of("digits", digits, lambda a: {"image": a}, images=[])).groups
    print(f"{sum(len(group.samples) for group in groups)} of {len(digits):,} digits are in groups")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def speed() -> None:
    if not (files := files_in("DSPREP_PHOTOS")):
        return
    os.environ["TQDM_DISABLE"] = "1"
    from cleanvision import Imagelab

    cache = cache_of("photos", files := some(files, len(files) * arguments().size))

    def cleanvision() -> None:
        checks = {"exact_duplicates": {}, "near_duplicates": {}}
        with redirect_stdout(io.StringIO()):
            lab = Imagelab(filepaths=list(map(str, files)), verbose=False)
            lab.find_issues(checks, n_jobs=1, verbose=False)

    prepare.audit(cache_of("first", files[:1]))  # Loads the kernels.
    warm(cache, *files)
    contenders = lambda: prepare.audit(cache, workers=1), cleanvision
    rounds = [list(map(cpu_seconds, contenders)) for _ in range(arguments().repeats)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    print(f"CPU for {len(files):,} photographs: {ours:.2f} s, and CleanVision {theirs:.2f} s")
    report("audit: CPU time", ours, "CleanVision", theirs)


def blends(number: int, photos: str) -> Iterator[dict[str, np.ndarray]]:
    """Each is the mean of four pieces of photographs, so that few are alike."""
    pixels, random = np.load(photos), np.random.default_rng(number)
    for pieces in random.integers([len(pixels), 33, 33], size=(BLENDS_TOGETHER, 4, 3)).tolist():
        yield {"image": sum(pixels[n, y : y + 32, x : x + 32] // 4 for n, y, x in pieces)}


def audit_alone(cache: str) -> None:
    """Prints its CPU time, and the most memory that it held apart from mapped files."""
    peak, process = [0], psutil.Process()

    def watch() -> None:
        while not time.sleep(0.05):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))

    prepare.audit(
        cache_of("first", [np.eye(64, dtype="u1") * 99], lambda a: {"image": a}, images=[])
    )
    threading.Thread(target=watch, daemon=True).start()
    started, groups = time.process_time(), prepare.audit(cache, workers=1).groups
    print(
        f"CPU {time.process_time() - started:.1f} s, {peak[0] / 1e6:,.0f} MB, {len(groups)} groups"
    )


def scale() -> None:
    if not (files := files_in("DSPREP_PHOTOS")):
        return
    if not (photos := arguments().folder / f"grey-{len(files)}.npy").exists():
        np.save(photos, [Image.open(file).convert("L").resize((64, 64)) for file in files])
    for count in (round(count * arguments().size) for count in (10_000, 100_000)):
        items, settings = range(count // BLENDS_TOGETHER), {"photos": str(photos)}
        cache = cache_of(f"blends{count}", items, blends, images=[], settings=settings)
        code = f"import bench_audit; bench_audit.audit_alone({str(cache)!r})"
        done = run(sys.executable, "-c", code, f"--folder={arguments().folder}")
        print(f"{count:,} blends of 32 x 32: {done.stdout}", end="", flush=True)


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    run_sections({"recall": recall, "false": false_pairs, "speed": speed, "scale": scale})
