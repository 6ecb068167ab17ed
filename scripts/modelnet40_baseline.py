"""The plain way to make KPConv's pickles, in one process: `modelnet40_baseline.py SOURCE OUT DL`.

Prints the number of points kept. The sums are `bincount`'s, in float64, which is not exact but is
the fastest that NumPy offers.
"""

import pickle
import sys
from pathlib import Path

import numpy as np


def subsample(rows: np.ndarray, dl: np.float32) -> np.ndarray:
    origin = np.floor(rows[:, :3].min(axis=0) * (np.float32(1) / dl)) * dl
    cells = np.floor((rows[:, :3] - origin) / dl).astype(np.int64) + 1
    keys = np.ravel_multi_index(cells.T, cells.max(axis=0) + 1)
    _, cell, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(cell, column) for column in rows.T])
    return (sums / counts[:, None]).astype(np.float32)


def main(source: Path, out: Path, dl: float) -> None:
    classes = (source / "modelnet40_shape_names.txt").read_text().split()
    out.mkdir(parents=True, exist_ok=True)
    kept = 0
    for split, stem in (("train", "training"), ("test", "test")):
        points, normals, labels = [], [], []
        for name in (source / f"modelnet40_{split}.txt").read_text().split():
            kind = name.rpartition("_")[0]
            rows = np.loadtxt(source / kind / f"{name}.txt", delimiter=",", dtype=np.float32)
            cells = subsample(rows, np.float32(dl))
            points.append(cells[:, :3].copy())
            normals.append(cells[:, 3:].copy())
            labels.append(classes.index(kind))
            kept += len(cells)
        with (out / f"{stem}_{dl:.3f}_record.pkl").open("wb") as file:
            pickle.dump((points, normals, np.array(labels)), file)
    print(kept)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
