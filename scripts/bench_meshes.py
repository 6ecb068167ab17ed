"""Measures farthest-point sampling and the OFF parser. docs/benchmarks.md explains each line."""

import one_thread  # noqa: F401

# isort: split
import io
from functools import partial

import fpsample
import numpy as np
import trimesh
from measure import report, side_by_side

from prepare import farthest_point_sample
from prepare.formats.points.off import parse_mesh
from prepare.recipes.modelnet40.sample import SOLIDS, draw_cloud

EXACT_METHODS = {
    "fpsample, plain": partial(fpsample.fps_sampling, start_idx=0),
    "fpsample, k-d tree": partial(fpsample.bucket_fps_kdtree_sampling, start_idx=0),
    **{
        f"fpsample, buckets at h={h}": partial(
            fpsample.bucket_fps_kdline_sampling, h=h, start_idx=0
        )
        for h in (3, 5, 6, 7, 8, 9)
    },
}


def numpy_loop(points: np.ndarray, n: int) -> np.ndarray:
    chosen, distances = np.zeros(n, int), np.full(len(points), np.inf)
    for turn in range(1, n):
        found = ((points - points[chosen[turn - 1]]) ** 2).sum(axis=1)
        nearer = found < distances
        distances[nearer] = found[nearer]
        chosen[turn] = distances.argmax()
    return chosen


def bench_sampling(n: int) -> None:
    random = np.random.default_rng(0)
    clouds = [np.float32(draw_cloud(kind, 10_000, random)[:, :3]) for kind in SOLIDS]
    ours = partial(farthest_point_sample, n=n)
    if not np.array_equal(ours(clouds[0]), numpy_loop(clouds[0], n)):
        raise SystemExit("The loop and dsprep disagree.")
    peers = {name: partial(method, n_samples=n) for name, method in EXACT_METHODS.items()}
    own, *theirs = side_by_side([(each, clouds) for each in (ours, *peers.values())], rounds=5)
    best, name = min(zip(theirs, peers, strict=True))
    report(f"farthest {n:,} of 10,000", own, name, best)
    own, loop = side_by_side([(ours, clouds), (partial(numpy_loop, n=n), clouds[:1])], rounds=5)
    report(f"farthest {n:,} of 10,000", own, "the NumPy loop", loop)


def bench_parser() -> None:
    """20,480 faces, in numbers of six digits as ModelNet's are."""
    mesh = trimesh.creation.icosphere(5, radius=37.3)
    lines = [f"OFF\n{len(mesh.vertices)} {len(mesh.faces)} 0"]
    lines += ["{:g} {:g} {:g}".format(*vertex) for vertex in mesh.vertices]
    lines += ["3 {} {} {}".format(*face) for face in mesh.faces]
    texts = ["\n".join(lines).encode() + b"\n"] * 3
    ours, theirs = side_by_side(
        [
            (lambda text: parse_mesh(text, "mesh"), texts),
            (lambda text: trimesh.exchange.off.load_off(io.BytesIO(text)), texts),
        ]
    )
    report("one mesh: parser", ours, "trimesh's load_off", theirs)


if __name__ == "__main__":
    bench_sampling(1024)
    bench_sampling(8192)
    bench_parser()
