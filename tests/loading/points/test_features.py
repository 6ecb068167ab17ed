import json
from functools import partial

import laspy
import numpy as np
import pytest

import prepare
from prepare import DenseBatches, Loader, SphereBatches, VoxelBatches
from tests.running import dsprep
from tests.scans import write_aerial_tiles

KINDS = {
    "spheres": partial(SphereBatches, dl=0.05, radius=1, layers=1, epoch_steps=3),
    "dense": partial(DenseBatches, points=500, batch_size=4),
    "voxels": partial(VoxelBatches, max_points=500),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def samples_of(cache, kind):
    """Each sample's cloud, and its points, features and rows in that cloud."""
    for batch in Loader(cache, kind):
        if isinstance(kind, DenseBatches):
            fields = batch.points, batch.features, batch.input_inds
        elif isinstance(kind, VoxelBatches):
            whole = batch.coord, batch.feat, batch.input_inds
            fields = [np.split(field, batch.offset[:-1]) for field in whole]
        else:
            whole = batch.points[0], batch.features, batch.input_inds
            fields = [np.split(field, batch.lengths[0].cumsum()[:-1]) for field in whole]
        yield from zip(map(cache.__getitem__, batch.indices), *fields, strict=True)


@every_kind
def test_features_come_in_the_order_of_their_names(slopes, kind):
    names = "return_number", "height", "colors", "one", "points", "intensity", "normals"
    for cloud, points, found, own in samples_of(slopes, kind(train=False, features=names)):
        height = cloud["points"][:, 2] + cloud["origin"][2]
        columns = cloud | {"height": height, "one": np.ones(len(height))}
        expected = [points if name == "points" else columns[name][own] for name in names]
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, np.column_stack(expected), rtol=1e-6)


@every_kind
@pytest.mark.parametrize("anisotropic", [False, True])
def test_normals_stay_on_their_side_of_the_surface(slopes, kind, anisotropic):
    moves = {"rotation": "all", "scale": (0.5, 2), "symmetries": (True,) * 3, "noise": 0}
    for batch in Loader(slopes, kind(features=["normals"], anisotropic=anisotropic, **moves)):
        found = (batch.feat if isinstance(batch, prepare.VoxelBatch) else batch.features).reshape(
            -1, 3
        )
        np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, rtol=1e-5)
        matrix = batch.rots[0] * batch.scales[0]
        assert not np.allclose(matrix, np.eye(3))
        np.testing.assert_allclose([[2, 0, 1], [0, 4, 1]] @ matrix @ found[0], 0, atol=1e-5)
        assert [0, 0, 1] @ matrix @ found[0] > 0


@every_kind
def test_an_augmented_height_stays_near_the_true_one(slopes, kind):
    settings = kind(features=["height"], scale=(2, 2), noise=0)
    for cloud, _, found, own in samples_of(slopes, settings):
        true = cloud["points"][own, 2] + cloud["origin"][2]
        centre = 2 * true - found[:, 0]
        assert np.ptp(centre) < 1e-3
        assert true.min() - 0.5 <= centre[0] <= true.max() + 0.5


def test_the_numbers_of_sphere_features_stand_for_names(slopes):
    kinds = (KINDS["spheres"](features=f) for f in (5, ["one", "colors", "height"]))
    for one, other in zip(*(Loader(slopes, kind) for kind in kinds), strict=True):
        assert np.array_equal(one.features, other.features)


@every_kind
@pytest.mark.parametrize("name", ["labels", "origin", "nir"])
def test_other_names_are_refused(slopes, kind, name):
    with pytest.raises(ValueError, match=f"no feature '{name}', only .*'return_number'"):
        Loader(slopes, kind(features=[name]))


def test_an_intensity_without_a_scale_is_refused_if_it_needs_one(tmp_path):
    cloud = {"points": np.eye(3), "intensity": np.float32([0, 1, 900])}
    result = prepare.convert([0], lambda _: cloud, out=tmp_path, ragged=list(cloud), workers=1)
    cache = prepare.open_cache(result.outputs[0].path)
    with pytest.raises(prepare.DataError, match="intensities outside 0 to 1"):
        list(Loader(cache, DenseBatches(features=["intensity"])))
    assert next(iter(Loader(cache, DenseBatches()))).features.max() == 900


def test_the_radius_follows_the_cell(slopes, scenes_path):
    scenes, pyramid = prepare.open_cache(scenes_path), {"train": False, "layers": 1}
    usual = SphereBatches(**pyramid)
    batch = next(iter(Loader(scenes, usual)))
    assert usual.radius == 5
    assert batch.lengths[0][0] == len(scenes[0]["points"])
    for given, radius in (({"dl": 0.04}, 1.5), ({"dl": 0.01}, 0.5), ({"radius": 1}, 1)):
        Loader(scenes, kind := SphereBatches(**pyramid, **given))
        assert kind.radius == radius


def test_dense_shapes_turn_about_their_own_upright_axis(clouds):
    batch = next(iter(Loader(clouds, DenseBatches(points=50, rotation="vertical", noise=0.01))))
    stored = np.array(
        [clouds[r]["points"][own] for r, own in zip(batch.indices, batch.input_inds, strict=True)]
    )
    np.testing.assert_allclose(batch.rots[:, 1, 1], 1)
    assert abs(batch.points - stored).max() > 0.5
    assert (batch.points - stored @ batch.rots).std() == pytest.approx(0.01, rel=0.1)


def test_dense_augmentation_with_nothing_to_do_warns(caplog):
    DenseBatches(augment=True)
    assert "changes nothing" in caplog.text


@every_kind
def test_all_splits_scale_the_intensity_alike(tmp_path, kind):
    write_aerial_tiles(source := tmp_path / "tiles")
    result = prepare.clouds(source, split="val=east.laz", out=tmp_path, workers=1)
    settings = kind(train=False, features=["intensity"])
    if isinstance(settings, SphereBatches):
        settings = kind(train=False, features=["intensity"], radius=30)
    for output, name in zip(result.outputs, ["west", "east"], strict=True):
        stored = laspy.read(source / f"{name}.laz").intensity
        for _, _, found, own in samples_of(prepare.open_cache(output.path), settings):
            np.testing.assert_allclose(found[:, 0], stored[own] / 4095, rtol=1e-6)


@pytest.fixture(scope="module")
def parts_path(tmp_path_factory):
    """ShapeNetPart's layout: a table and a bag, with their parts from foot to top."""
    folder = tmp_path_factory.mktemp("parts")
    (folder / "synsetoffset2category.txt").write_text("Table\t04379243\nBag\t02773838\n")
    for name, size, first_part in (("04379243", 250, 47), ("02773838", 60, 0)):
        heights = np.linspace(0, 1, size)
        table = np.c_[0 * heights, heights, np.ones((size, 4)), first_part + heights.round()]
        (folder / name).mkdir()
        np.savetxt(folder / name / "a.txt", table, "%f")
    (folder / "train_test_split").mkdir()
    shapes = json.dumps(["shape_data/04379243/a", "shape_data/02773838/a"])
    (folder / "train_test_split/shuffled_train_file_list.json").write_text(shapes)
    return prepare.clouds(folder, workers=1).outputs[0].path


@pytest.mark.parametrize("train", [False, True])
def test_dense_samples_span_a_shape_with_parts(parts_path, train):
    cache = prepare.open_cache(parts_path)
    votes = prepare.Votes(cache)
    for batch in Loader(
        cache, DenseBatches(train=train, points=100, batch_size=2, features=["height"])
    ):
        assert np.array_equal(batch.categories, cache.flat("label")[batch.indices])
        assert np.ptp(batch.features, axis=1).min() > 0.9
        for row, own, labels in zip(batch.indices, batch.input_inds, batch.labels, strict=True):
            assert np.array_equal(labels, cache[row]["labels"][own])
            assert len(set(own)) == min(100, len(cache[row]["points"]))
        votes.add(batch, np.eye(50)[batch.labels])
    assert train or votes.score().confusion.trace() == 310


def test_speed_does_not_name_parts_after_categories(parts_path):
    done = dsprep("speed", parts_path, "--kind", "DenseBatches", "--seconds", 0.1, "--json")
    assert list(json.loads(done.stdout)["classes"]) == ["0", "1", "47", "48"]
