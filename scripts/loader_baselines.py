"""The plain ways to make the loader's batches, each on one thread."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import h5py
import numpy as np
from modelnet40_baseline import subsample
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

SIDE, CROPS = 673, 5
MEAN = np.float32([104, 116, 122])

random = np.random.default_rng(0)


def point_batch(clouds: Sequence[np.ndarray], dl: float, limits: Sequence[int]) -> list[np.ndarray]:
    """A tree for each cloud and layer serves both searches, and stops at the layer's limit."""
    scales = random.uniform(0.8, 1.2, (len(clouds), 3)) * random.choice([-1, 1], (len(clouds), 3))
    clouds = [
        cloud[:, [0, 2, 1]] * scale + 0.001 * random.standard_normal(cloud.shape, np.float32)
        for cloud, scale in zip(clouds, scales.astype(np.float32), strict=True)
    ]
    batch = []
    for layer, limit in enumerate(limits):
        trees = [cKDTree(cloud, balanced_tree=False) for cloud in clouds]
        firsts, asked = np.cumsum([0, *map(len, clouds)]), [clouds]
        batch.append(np.concatenate(clouds))
        if layer + 1 < len(limits):
            turns = Rotation.random(len(clouds)).as_matrix().astype(np.float32)
            cell = np.float32(dl * 2 ** (layer + 1))
            clouds = [subsample(c @ t, cell) @ t.T for c, t in zip(clouds, turns, strict=True)]
            asked.append(clouds)
        for queries in asked:
            rows = []
            for tree, points, first in zip(trees, queries, firsts, strict=False):
                found = tree.query(points, limit, distance_upper_bound=2.5 * dl * 2**layer)[1]
                rows.append(np.where(found < tree.n, found + first, firsts[-1]))
            batch.append(np.concatenate(rows))
    return batch


def crop_batch(frames: Sequence[Path], table: np.ndarray, rescale: bool) -> list[np.ndarray]:
    images, labels = [], []
    for path in random.choice(frames, CROPS):
        name = str(path).replace("leftImg8bit", "gtFine").replace(".png", "_labelIds.png")
        image, label = cv2.imread(str(path)), cv2.imread(name, cv2.IMREAD_UNCHANGED)
        if rescale:
            factor = random.uniform(0.7, 1.5)
            image = cv2.resize(image, None, fx=factor, fy=factor)
            label = cv2.resize(label, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        top, left = (random.integers(side - SIDE + 1) for side in label.shape)
        crop, step = np.s_[top : top + SIDE, left : left + SIDE], random.choice([-1, 1])
        images.append((image[crop][:, ::step] - MEAN).transpose(2, 0, 1))
        labels.append(cv2.LUT(label[crop], table)[:, ::step])
    return [np.stack(images), np.stack(labels)]


def dali_crops(images: np.ndarray, labels: np.ndarray, rescale: bool) -> Iterator[object]:
    """DALI on the CPU, given the cache's own mapped arrays without a copy."""
    from nvidia.dali import fn, pipeline_def, types

    def frames() -> tuple[list[np.ndarray], list[np.ndarray]]:
        rows = random.integers(len(images), size=CROPS)
        return [images[row] for row in rows], [labels[row][..., None] for row in rows]

    @pipeline_def(
        batch_size=CROPS, num_threads=1, device_id=None, exec_async=False, exec_pipelined=False
    )
    def pipeline() -> tuple[object, object]:
        image, label = fn.external_source(frames, 2, layout=["HWC", "HWC"], no_copy=True)
        if rescale:  # Only the window that is kept.
            side = SIDE / fn.random.uniform(range=(0.7, 1.5))
            whole = types.Constant(np.float32(images.shape[1:3]))
            start = fn.random.uniform(range=(0, 1), shape=2) * (whole - side)
            window = {"roi_start": start, "roi_end": start + side, "size": (SIDE, SIDE)}
            image = fn.resize(image, antialias=False, **window)
            label = fn.resize(label, interp_type=types.INTERP_NN, antialias=False, **window)
        place = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}
        place |= {"crop": (SIDE, SIDE), "mirror": fn.random.coin_flip()}
        label = fn.crop_mirror_normalize(label, dtype=types.UINT8, **place)
        return fn.crop_mirror_normalize(image, mean=MEAN.tolist(), **place), label

    built = pipeline()
    built.build()
    while True:
        yield built.run()


def window_batch(file: h5py.File, count: int) -> list[np.ndarray]:
    starts = random.integers(len(file) - 20, size=count)
    frames = np.array([[file[f"{start + i}/data"][()] for i in range(20)] for start in starts])
    frames = frames / np.float32(255)
    return [frames[:, :10], frames[:, 10:]]
