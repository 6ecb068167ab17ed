"""Measures `VoxelBatches` against Pointcept's steps in NumPy, and `Votes`."""

import time
from functools import partial
from typing import Any

import one_thread  # noqa: F401

# isort: split
import numpy as np
from measure import arguments, report, side_by_side

import prepare
from prepare.loading.try_out import endless

CLOUDS, CLOUD_POINTS, CLASSES = 4, 500_000, 20
GRID, MAX_POINTS = 0.05, 100_000
SIDES = {"sparse": 100, "dense": 10}  # Of the ground that a cloud covers, in metres.
FNV_START, FNV_PRIME = np.uint64(14695981039346656037), np.uint64(1099511628211)


def scans(name: str, side: float) -> prepare.Cache:
    """Rolling ground with growth on it, in the order of a scanner's lines."""
    count = round(CLOUD_POINTS * arguments().size)
    if not (source := arguments().folder / f"voxels-{name}-{count}").exists():
        source.mkdir()
        for number in range(CLOUDS):
            random = np.random.default_rng(number)
            x, y = np.linspace(0, side, count), np.arange(count) / count**0.5 % 1 * side
            growth = random.exponential(1, count) * (random.random(count) < 0.2)
            z = np.sin(x) + np.cos(y / 2) + growth
            table = np.c_[x, y, z, random.random(count), growth.round().clip(0, CLASSES - 1)]
            np.save(source / f"{number}.npy", table)
    result = prepare.clouds(source, columns="x,y,z,intensity,label", out=source.with_suffix(".out"))
    return prepare.open_cache(result.outputs[0].path)


def augmented(coord: Any, random: np.random.Generator) -> Any:
    coord = coord.copy()
    if random.random() < 0.5:
        cos, sin = np.cos(angle := random.uniform(-np.pi, np.pi)), np.sin(angle)
        coord = coord @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    coord *= random.uniform(0.9, 1.1)
    for axis in (0, 1):
        if random.random() < 0.5:
            coord[:, axis] = -coord[:, axis]
    coord += np.clip(0.005 * random.standard_normal(coord.shape), -0.02, 0.02)
    return coord


def sample(cloud: dict[str, Any], train: bool, random: np.random.Generator) -> dict[str, Any]:
    """It hashes, sorts and picks as `GridSample` does, and crops as `SphereCrop` does."""
    coord = augmented(cloud["points"], random) if train else cloud["points"]
    cells = np.floor(coord / GRID).astype(np.int64)
    cells -= cells.min(axis=0)
    keys = np.full(len(cells), FNV_START)
    for column in cells.astype(np.uint64).T:
        keys *= FNV_PRIME
        keys ^= column
    order = keys.argsort()
    _, voxels, counts = np.unique(keys[order], return_inverse=True, return_counts=True)
    kept = order[
        counts.cumsum() - counts + random.integers(counts.max(), size=len(counts)) % counts
    ]
    fields = {"coord": coord, "grid_coord": cells, "segment": cloud["labels"]}
    fields = {name: values[kept] for name, values in fields.items()}
    fields["strength"] = cloud["intensity"][kept]
    if not train:
        fields["inverse"] = np.empty_like(voxels)
        fields["inverse"][order] = voxels
    elif len(kept) > MAX_POINTS:
        gaps = fields["coord"] - fields["coord"][random.integers(len(kept))]
        nearest = np.square(gaps).sum(axis=1).argsort()[:MAX_POINTS]
        fields = {name: values[nearest] for name, values in fields.items()}
    fields["coord"] = fields["coord"].astype(np.float32)
    fields["feat"] = np.column_stack([fields["coord"], fields.pop("strength")])
    return fields


def numpy_batch(clouds: list[Any], train: bool, random: np.random.Generator) -> dict[str, Any]:
    samples = [sample(cloud, train, random) for cloud in clouds]
    return {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}


def batches(name: str, cache: prepare.Cache, train: bool) -> None:
    kind = prepare.VoxelBatches(train=train, grid=GRID, batch_size=CLOUDS, max_points=MAX_POINTS)
    ours = endless(prepare.Loader(cache, kind, workers=0))
    theirs = partial(numpy_batch, list(cache), train)
    own, other = side_by_side(
        [(next, [ours]), (theirs, [np.random.default_rng(0)])],
        3 * arguments().repeats,
        time.process_time,
    )
    title = f"Voxels of {name} clouds, {'training' if train else 'evaluation'}"
    print(f"{title}: {own * 1e3:.1f} ms a batch, and {other * 1e3:.1f} ms in NumPy")
    report(title, own, "Pointcept's steps in NumPy", other)


def votes(cache: prepare.Cache) -> None:
    (batch,) = prepare.Loader(cache, prepare.VoxelBatches(train=False, grid=GRID))
    scores = np.eye(CLASSES, dtype=np.float32)[batch.segment]
    started, votes = time.process_time(), prepare.Votes(cache)
    votes.add(batch, scores)
    votes.score()
    print(f"Votes: {len(batch.inverse) / (time.process_time() - started):,.0f} points a second")


def main() -> None:
    for name, side in SIDES.items():
        cache = scans(name, side)
        for train in (True, False):
            batches(name, cache, train)
        votes(cache)


if __name__ == "__main__":
    main()
