"""Measures the seconds to a first result while kernels still have to be compiled, and after.

To measure a wheel, run this with the Python of an environment that it is installed in.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import DSPREP, arguments, clear, run

COMMANDS = {  # By name: the recipe, and its options.
    "modelnet40": ("modelnet40",),
    "farthest": ("modelnet40", "--points", "256", "--format", "hdf5"),
    "clouds": ("clouds", "--dl", "0.05", "--reproject"),
    "pcap": ("pcap",),
    "sequences": ("pcap", "--mode", "sequence"),
    "cityscapes": ("cityscapes",),
    "masks": ("masks",),
    "coco": ("coco",),
    "boxes": ("boxes",),
    "faces": ("faces",),
    "images": ("images",),
}
KINDS = {  # The command that makes its cache, and that cache's name.
    "PointBatches": ("modelnet40", "training*.pkl"),
    "SphereBatches": ("clouds", "*train*.h5"),
    "DenseBatches": ("clouds", "*train*.h5"),
    "VoxelBatches": ("clouds", "*train*.h5"),
    "WindowBatches": ("pcap", "*.h5"),
    "Batches": ("sequences", "*.h5"),
    "CropBatches": ("masks", "*train.h5"),
    "ImageBatches": ("images", "*train.h5"),
    "DetectionBatches": ("coco", "*train*.h5"),
    "FaceBatches": ("faces", "*train.h5"),
    "PairBatches": ("faces", "*pairs.h5"),
}
FIRST_BATCH = """
import sys, prepare
kind = getattr(prepare, sys.argv[1])(batch_size=4)
next(iter(prepare.Loader(prepare.open_cache(sys.argv[2]), kind)))
"""


def uses(folder: Path) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Each use's title and command. Run each before taking the next, which may read its output."""
    for name, (recipe, *options) in COMMANDS.items():
        if not (source := folder / f"{recipe}-source").exists():
            run(DSPREP, "sample", recipe, source, "-q")
        command = DSPREP, recipe, source, *options, "-o", folder / name, "--force", "-q"
        yield " ".join(["dsprep", recipe, *options]), command
    for kind, (name, pattern) in KINDS.items():
        yield kind, (sys.executable, "-c", FIRST_BATCH, kind, min((folder / name).glob(pattern)))
    for name in ("clouds", "sequences", "images"):
        cache = min((folder / name).glob("*.h5"))
        yield f"dsprep audit, of {name}", (DSPREP, "audit", cache)
        yield f"dsprep preview, of {name}", (DSPREP, "preview", cache, "-o", folder / "view.png")


def main() -> None:
    clear(folder := arguments().folder / "first-use")
    for title, command in uses(folder):
        with tempfile.TemporaryDirectory() as kernels:
            os.environ["NUMBA_CACHE_DIR"] = kernels
            first, later = run(*command), run(*command)
            count = len(list(Path(kernels).rglob("*.kernel")))
        times = [f"{each.seconds:.2f} s (CPU {each.cpu_seconds:.2f} s)" for each in (first, later)]
        print(f"{title}: {times[0]} with {count} kernels compiled, then {times[1]}", flush=True)


if __name__ == "__main__":
    main()
