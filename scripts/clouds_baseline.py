"""The usual ways to convert S3DIS and to cut spheres. `clouds_baseline.py SOURCE OUT DL`"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree


def grid(table: Any, dl: float) -> tuple[Any, Any]:
    """Each cell's means, and each point's cell."""
    cells = np.floor(table[:, :3] / dl).astype(np.int64)
    cells -= cells.min(axis=0)
    _, owners, counts = np.unique(
        np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), False, True, True
    )
    return np.column_stack([np.bincount(owners, column) / counts for column in table.T]), owners


def spheres(
    rooms: list[tuple[Any, dict[str, Any]]], centres: Any, limits: Any, dl: float
) -> list[Any]:
    """One batch. Its trees over the rooms are built beforehand, as KPConv's are."""
    random, made = np.random.default_rng(0), []
    for cloud, centre in centres:
        tree, room = rooms[cloud]
        own = np.array(tree.query_ball_point(centre, 1.5))
        points = (room["points"][own] - centre) * random.uniform(0.9, 1.1, 3)
        points += random.normal(0, 0.001, points.shape)
        made += room["colors"][own], room["labels"][own]
        tree = cKDTree(points)
        for layer, limit in enumerate(limits):
            radius = 2.5 * dl * 2**layer
            made.append(tree.query(points, limit, distance_upper_bound=radius)[1])
            if layer + 1 < len(limits):
                coarser = cKDTree(grid(points, dl * 2 ** (layer + 1))[0])
                made.append(tree.query(coarser.data, limit, distance_upper_bound=radius)[1])
                made.append(
                    coarser.query(points, limits[layer + 1], distance_upper_bound=2 * radius)[1]
                )
                points, tree = coarser.data, coarser
    return made


def main(source: Path, out: Path, dl: float) -> None:
    classes: dict[str, int] = {}
    for room in sorted(source.glob("Area_*/*/Annotations")):
        tables, labels = [], []
        for file in sorted(room.iterdir()):
            tables.append(np.loadtxt(file, np.float32, ndmin=2))
            labels.append(
                np.full(len(tables[-1]), classes.setdefault(file.stem.split("_")[0], len(classes)))
            )
        table, raw = np.concatenate(tables), np.concatenate(labels)
        means, owners = grid(table, dl)
        votes = np.bincount(owners * 13 + raw, minlength=13 * len(means)).reshape(-1, 13)
        saved = [means.astype(np.float32), votes.argmax(axis=1)]
        if "Area_5" in room.parts:
            saved += cKDTree(means[:, :3]).query(table[:, :3])[1].astype(np.int32), raw
        (out / f"{room.parent.name}.pkl").write_bytes(pickle.dumps(saved))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
