import json
import pickle
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import prepare
from prepare import Loader, PointBatches, grid_subsample, radius_neighbors
from prepare.loading.points.sampler import Sampler, pack
from tests.running import dsprep

LIMITS = PointBatches(layers=3, neighbor_limits=(12, 20, 30))


def first(cache, **settings):
    return next(iter(Loader(cache, replace(LIMITS, **settings), workers=0)))


def test_the_pyramid(clouds):
    batch = first(clouds, deformable=[1], deformable_pools=[0], features=4)
    radii = {"neighbors": [0.25, 1.2, 1.0], "pools": [0.6, 0.5]}
    for name, ahead in (("neighbors", 0), ("pools", 1)):
        for layer, radius in enumerate(radii[name]):
            lengths = {
                "query_lengths": batch.lengths[layer + ahead],
                "support_lengths": batch.lengths[layer],
            }
            points, limit = batch.points[layer], LIMITS.neighbor_limits[layer]
            rows = radius_neighbors(
                batch.points[layer + ahead], points, radius, limit=limit, **lengths
            )
            padded = np.pad(rows, ((0, 0), (0, limit - rows.shape[1])), constant_values=len(points))
            assert np.array_equal(getattr(batch, name)[layer], padded)
    assert batch.pools[-1].shape == (0, 1)
    for layer in (1, 2):
        for fine, coarse in zip(*batch.unstack_points()[layer - 1 : layer + 1], strict=True):
            cell = 0.1 * 2**layer
            assert 0.4 < len(coarse) / len(grid_subsample(fine, dl=cell)) < 2.5
            assert (radius_neighbors(fine, coarse, cell * 3**0.5)[:, 0] < len(coarse)).all()
    assert batch.labels.tolist() == [clouds[row]["label"] for row in batch.indices]
    arrays = [*(getattr(batch, name)[0] for name in ("points", "neighbors", "pools", "lengths"))]
    arrays += batch.features, batch.labels, batch.scales, batch.rots, batch.model_inds
    assert " ".join(array.dtype.str[1:] for array in arrays) == "f4 i8 i8 i4 f4 i8 f4 f4 i4"


def test_unstacking_gives_each_cloud_its_own_indices(clouds):
    batch = first(clouds)
    kept, points = pickle.dumps(batch), batch.unstack_points()
    for unstacked, ahead in ((batch.unstack_neighbors(), 0), (batch.unstack_pools(), 1)):
        assert len(unstacked) == 3 - ahead
        for cloud, rows in enumerate(unstacked[1]):
            alone = radius_neighbors(points[1 + ahead][cloud], points[1][cloud], 0.5, limit=20)
            alone[alone == len(points[1][cloud])] = -1
            assert np.array_equal(rows[:, : alone.shape[1]], alone)
    assert pickle.dumps(batch) == kept


@pytest.mark.parametrize("rotation", ["none", "vertical", "all"])
def test_augmentation_follows_its_formula(clouds, rotation):
    batch = first(clouds, rotation=rotation, features=4)
    normals = np.split(batch.features[:, 1:], batch.lengths[0].cumsum()[:-1])
    for i, points in enumerate(batch.unstack_points(0)):
        cloud, turn, scale = clouds[batch.indices[i]], batch.rots[i], batch.scales[i]
        noise = points - cloud["points"][:, [0, 2, 1]] @ turn * scale
        assert 0.0008 < noise.std() < 0.0012
        turned = cloud["normals"][:, [0, 2, 1]] @ turn * scale[[1, 2, 0]] * scale[[2, 0, 1]]
        expected = turned / (np.linalg.norm(turned, axis=1, keepdims=True) + 1e-6)
        assert np.allclose(normals[i], expected, atol=1e-4)
        assert np.allclose(turn @ turn.T, np.eye(3), atol=1e-6)
        assert np.linalg.det(turn) > 0
        assert np.allclose(turn[2, 2], 1) == (rotation != "all")
        assert np.array_equal(turn, np.eye(3)) == (rotation == "none")
    assert (batch.features[:, 0] == 1).all()
    assert 0.8 <= abs(batch.scales).min() < abs(batch.scales).max() <= 1.2


def test_shared_scales_and_chosen_symmetries(clouds):
    scales = first(clouds, anisotropic=False, symmetries=(True, False, False), batch_size=30).scales
    assert (abs(scales) == scales[:, 1:2]).all()
    assert set(np.sign(scales[:, 0])) == {-1, 1}


def test_evaluation_is_in_order_unaugmented_and_always_the_same(clouds):
    loader = Loader(clouds, replace(LIMITS, train=False, orient=False), seed=5)
    batches = list(loader)
    found = [points.tolist() for batch in batches for points in batch.unstack_points(0)]
    assert found == [cloud["points"].tolist() for cloud in clouds]
    assert pickle.dumps(list(loader)) == pickle.dumps(batches)
    voting = first(clouds, train=False, augment=True)
    assert np.array_equal(voting.indices, batches[0].indices)
    assert (voting.scales != 1).all()


def test_a_pickle_gives_the_batches_of_the_hdf5_cache(clouds, clouds_path, out):
    record = prepare.modelnet40(clouds_path.parent, dl=0.1, out=out).outputs[0].path
    assert pickle.dumps(first(prepare.open_cache(record, preload=True))) == pickle.dumps(
        first(clouds)
    )
    dataset = Loader(prepare.open_cache(record), LIMITS).dataset
    assert (dataset.num_models, dataset.num_classes) == (40, 6)
    assert dataset.label_values.tolist() == [*range(6)]
    assert np.array_equal(dataset.input_labels, clouds.flat("label"))


LABELS = np.repeat([0, 1, 5], [2, 20, 78])


def draws(epochs, **settings):
    sampler = Sampler(PointBatches(epoch_size=30, **settings), LABELS)
    return [sampler.draw(7, epoch).tolist() for epoch in epochs]


def test_potentials_draw_every_cloud_before_any_repeats():
    seen = Counter(dict.fromkeys(range(100), 0))
    for rows in (whole := draws(range(12))):
        seen.update(rows)
        assert len(set(rows)) == 30
        assert max(seen.values()) - min(seen.values()) <= 1
    assert draws([9, 2]) == [whole[9], whole[2]]


@pytest.mark.parametrize(("potentials", "expected"), [(True, [2, 11, 11]), (False, [11, 11, 11])])
def test_balanced_draws(potentials, expected):
    for rows in draws(range(3), balanced=True, potentials=potentials):
        assert np.unique(LABELS[rows], return_counts=True)[1].tolist() == expected
        assert LABELS[rows].tolist() != sorted(LABELS[rows])


def test_a_random_draw_has_no_repeats():
    assert len(set(draws([0], potentials=False)[0])) == 30


def test_packing():
    assert pack(np.array([12, 4, 6, 1, 30, 5, 5, 5]), 10).tolist() == [0, 1, 3, 4, 5, 7, 8]


@pytest.mark.parametrize("batch_size", [1, 3, 10])
def test_the_point_limit_gives_the_batch_size(clouds, batch_size):
    limit = Loader(clouds, replace(LIMITS, batch_size=batch_size)).dataset.point_limit
    sizes = np.random.default_rng(0).choice([len(cloud["points"]) for cloud in clouds], 50_000)
    assert 50_000 / (len(pack(sizes, limit)) - 1) == pytest.approx(batch_size, rel=0.02)


def test_neighbour_limits_leave_nine_tenths_whole(clouds):
    limits = Loader(clouds, PointBatches(layers=2)).dataset.neighbor_limits
    uncut = Loader(clouds, PointBatches(layers=2, neighbor_limits=(300, 300)))
    batches = [batch for _ in range(4) for batch in uncut]
    for layer, limit in enumerate(limits):
        counts = np.hstack([(b.neighbors[layer] < len(b.points[layer])).sum(1) for b in batches])
        assert abs(limit - np.percentile(counts, 90)) <= 1


def test_real_clouds_calibrate_as_in_kpconv(samples, tmp_path):
    expected = json.loads((samples / "modelnet40/expected.json").read_text())["pyramid"]
    source = shutil.copytree(
        samples / "modelnet40", tmp_path / "all", copy_function=shutil.copyfile
    )
    train, test = (source / f"modelnet40_{split}.txt" for split in ("train", "test"))
    for tolerance in (3, 2):
        path = prepare.modelnet40(source, split="train", out=tmp_path).outputs[0].path
        loader = Loader(prepare.open_cache(path), PointBatches())
        limits = np.array(loader.dataset.neighbor_limits)
        assert abs(limits - expected["neighbour_limits"]).max() <= tolerance
        train.write_text(train.read_text() + "\n" + test.read_text())
    lengths = np.hstack([batch.lengths for _ in range(10) for batch in loader])
    assert np.allclose(lengths.mean(axis=1), expected["mean_points_per_cloud"], rtol=0.05)


def test_calibrate_merges_into_kpconvs_files(clouds_path, tmp_path):
    cache = shutil.copy(clouds_path, tmp_path)
    batch, neighbors = tmp_path / "batch_limits.pkl", tmp_path / "neighbors_limits.pkl"
    neighbors.write_bytes(pickle.dumps({"0.020_0.050": np.int64(23), "0.100_0.250": np.int64(1)}))
    done = dsprep("calibrate", cache, "--layers", 2, "--deformable", 1, "--batch-size", 4)
    settings = PointBatches(layers=2, deformable=[1], batch_size=4)
    found = Loader(prepare.open_cache(cache), settings).dataset
    assert pickle.loads(batch.read_bytes()) == {"0.100_4": found.point_limit}
    ours = dict(zip(["0.100_0.250", "0.200_1.200"], found.neighbor_limits, strict=True))
    assert pickle.loads(neighbors.read_bytes()) == {"0.020_0.050": 23, **ours}
    assert done.stdout.startswith("neighbours   layer 0    layer 1")
    assert len(list(tmp_path.iterdir())) == 3

    kept = batch.read_bytes()
    neighbors.write_bytes(b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran"))
    assert (
        "not KPConv's limits (it asks for 'os.mkdir'" in dsprep("calibrate", cache, code=1).stderr
    )
    assert (batch.read_bytes(), len(list(tmp_path.iterdir()))) == (kept, 3)
    assert "three decimals" in dsprep("calibrate", cache, "--dl", 0.1234, code=2).stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"features": 3},
        {"batch_size": 0},
        {"neighbor_limits": [20, 30]},
        {"deformable": [5]},
        {"deformable": [False, False, True, True, True]},
        {"deformable_pools": [4]},
        {"scale": (1.2, 0.8)},
        {"rotation": "z"},
        {"radius": 0},
        {"deformable": [0, 0, 0, 1, 1]},
        {"deformable": np.array([False, True])},
        {"features": 4.0},
    ],
)
def test_refuses_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        PointBatches(**settings)
