"""Converts each benchmark's source, and ten copies of it. docs/benchmarks.md has the method."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from measure import DSPREP, arguments, clear, prepared, run

COPIES = 10
COUNTS = {
    "modelnet40": 12_311,
    "pcap": 5_350_000,
    "cityscapes": 301,
    "coco": 5000,
    "faces": 500_000,
}


def link_copies(recipe: str, source: Path, large: Path) -> None:
    """Hard links under new names, so that both sizes are read from the page cache."""
    copies = range(COPIES)
    for path in filter(Path.is_file, source.rglob("*")):
        (own := large / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".rec":
            with own.open("wb") as pack:
                for _ in copies:
                    with path.open("rb") as original:
                        shutil.copyfileobj(original, pack)
        elif path.suffix == ".json":
            content = json.loads(path.read_bytes())
            content["images"] = [
                image | {"id": image["id"] * COPIES + n, "file_name": f"{n}{image['file_name']}"}
                for n in copies
                for image in content["images"]
            ]
            content["annotations"] = [
                box | {"image_id": box["image_id"] * COPIES + n}
                for n in copies
                for box in content["annotations"]
            ]
            own.write_text(json.dumps(content))
        elif path.name.endswith(("_train.txt", "_test.txt")):
            own.write_text(
                "".join(f"{name}{n}\n" for n in copies for name in path.read_text().split())
            )
        elif recipe == "modelnet40" and path.parent != source:
            for n in copies:
                os.link(path, own.with_stem(f"{own.stem}{n}"))
        elif path.suffix in (".png", ".jpg", ".pcap"):
            for n in copies:
                os.link(path, own.with_name(f"{n}{own.name}"))
        elif path.name.endswith("shape_names.txt") or path.suffix == ".bin":
            os.link(path, own)


def measure(recipe: str, source: Path, out: Path) -> str:
    """Memory is what a process does not share with files, sampled ten times a second."""
    clear(out)
    with ThreadPoolExecutor(1) as thread:
        command = DSPREP, recipe, source, "--format", "hdf5", "-o", out, "-q", "--json"
        running, peak = thread.submit(run, *command), 0
        while not running.done():
            time.sleep(0.1)
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    peak = max(peak, memory.rss - getattr(memory, "shared", 0))
    outputs = json.loads(running.result().stdout)["outputs"]
    samples, size = (sum(output[key] for output in outputs) for key in ("samples", "bytes"))
    shutil.rmtree(out)
    seconds = running.result().seconds
    return f"{samples:,} samples, {size / 1e9:.2f} GB, {seconds:.1f} s, {peak / 1e6:.0f} MB"


def main() -> None:
    for recipe in arguments().names or COUNTS:
        source, out = prepared(recipe, COUNTS[recipe])
        shutil.rmtree(large := out.with_name("tenfold"), ignore_errors=True)
        measure(recipe, source, out)  # Compiles, and caches the source.
        usual = measure(recipe, source, out)
        link_copies(recipe, source, large)
        print(f"{recipe}: {usual}; tenfold: {measure(recipe, large, out)}", flush=True)
        shutil.rmtree(large)


if __name__ == "__main__":
    main()
