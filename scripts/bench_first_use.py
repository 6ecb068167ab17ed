"""Measures the seconds to a first result while kernels still have to be compiled, and after."""

import os
import sys
import tempfile

from measure import DSPREP, arguments, clear, run

COMMANDS = {  # By name: the recipe, and its options.
    "modelnet40": ("modelnet40",),
    "clouds": ("clouds", "--dl", "0.05", "--reproject"),
    "pcap": ("pcap",),
    "sequences": ("pcap", "--mode", "sequence"),
    "cityscapes": ("cityscapes",),
    "masks": ("masks",),
    "coco": ("coco",),
    "faces": ("faces",),
}
KINDS = {  # The command that makes its cache, and that cache's name.
    "PointBatches": ("modelnet40", "training*.pkl"),
    "SphereBatches": ("clouds", "*train*.h5"),
    "DenseBatches": ("clouds", "*train*.h5"),
    "VoxelBatches": ("clouds", "*train*.h5"),
    "WindowBatches": ("pcap", "*.h5"),
    "Batches": ("sequences", "*.h5"),
    "CropBatches": ("masks", "*train.h5"),
    "DetectionBatches": ("coco", "*train*.h5"),
    "FaceBatches": ("faces", "*train.h5"),
    "PairBatches": ("faces", "*pairs.h5"),
}
FIRST_BATCH = """
import sys, prepare
kind = getattr(prepare, sys.argv[1])(batch_size=4)
next(iter(prepare.Loader(prepare.open_cache(sys.argv[2]), kind)))
"""


def first_and_second(title: str, *command: object) -> None:
    with tempfile.TemporaryDirectory() as kernels:
        os.environ["NUMBA_CACHE_DIR"] = kernels
        first, second = run(*command), run(*command)
    print(f"{title}: {first.seconds:.1f} s, and then {second.seconds:.1f} s", flush=True)


def main() -> None:
    clear(folder := arguments().folder / "first-use")
    for name, (recipe, *options) in COMMANDS.items():
        if not (source := folder / f"{recipe}-source").exists():
            run(DSPREP, "sample", recipe, source)
        command = DSPREP, recipe, source, *options, "-o", folder / name, "--force", "-q"
        first_and_second(" ".join(["dsprep", recipe, *options]), *command)
    for kind, (name, pattern) in KINDS.items():
        cache = min((folder / name).glob(pattern))
        first_and_second(kind, sys.executable, "-c", FIRST_BATCH, kind, cache)


if __name__ == "__main__":
    main()
