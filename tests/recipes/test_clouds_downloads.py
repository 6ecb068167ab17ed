"""ScanNet, ShapeNetPart and Pointcept's folders, as they are downloaded."""

import json
import shutil

import numpy as np
import pytest

import prepare
from prepare import DataError, open_cache
from prepare.formats.points import scenes
from prepare.formats.points.ply import ply_header
from prepare.recipes.clouds.predictions import write_predictions
from prepare.recipes.previews import sheet_of
from tests.reruns import write_files
from tests.scans import COLOURS, LABELS, POINTS, las, npy, text, vertices_of

IDS = np.resize([1, 39, 13, 0, 149, 24], 300)


@pytest.fixture
def run(tmp_path):
    def run(files, source="set", **options):
        write_files(tmp_path / "set", files)
        outputs = prepare.clouds(tmp_path / source, out=tmp_path / "out", **options).outputs
        return {o.split: open_cache(o.path) for o in outputs if o.format == "hdf5"}

    return run


@pytest.fixture
def predict(tmp_path):
    """The vertices of the first file, with the truth as the prediction."""

    def predict(cache):
        def truth(row):
            return cache[row]["labels"].clip(0)

        return vertices_of(write_predictions(cache, truth, tmp_path / "set", tmp_path / "p")[0])

    return predict


def _names(caches):
    return {split: cache.flat("name").tolist() for split, cache in caches.items()}


def _like(tmp_path, split="all"):
    return {"like": tmp_path / f"out/set_{split}.h5"}


def _mesh(colours, **more):
    fields = [*POINTS.T.astype("<f4"), *colours.T.astype("u1"), *more.values()]
    rows = np.rec.fromarrays(fields, names=["x", "y", "z", "red", "green", "blue", *more])
    return ply_header(rows.dtype, len(rows)) + rows.tobytes()


def _scannet(*scans):
    files = {"scannetv2-labels.combined.tsv": "id\tname\n", "scannetv2_val.txt": "scene0019_00\n"}
    for scan in scans:
        stem = f"scans/scene{scan}/scene{scan}"
        files |= {f"{stem}_vh_clean_2.ply": _mesh(COLOURS), f"{stem}_vh_clean.ply": "finer"}
        files[f"{stem}.txt"] = "axisAlignment = 1 0 0\n"
        if scan < "0707":
            files[f"{stem}_vh_clean_2.labels.ply"] = _mesh(0 * COLOURS, label=IDS.astype("<u2"))
    return files


def test_scannet_has_its_splits_classes_and_true_colours(run, predict):
    caches = run(_scannet("0000_00", "0000_01", "0011_00", "0707_00"))
    assert _names(caches) == {
        "train": ["scene0000_00", "scene0000_01"],
        "val": ["scene0011_00"],
        "test": ["scene0707_00"],
    }
    scene, names = caches["val"][0], caches["val"].manifest["class_names"]
    assert (len(names), names[14], names[19]) == (20, "refrigerator", "otherfurniture")
    assert scene["labels"][:6].tolist() == [0, 19, -1, -1, -1, 14]
    assert np.allclose(scene["colors"] * 255, COLOURS)
    assert "labels" not in caches["test"][0]
    assert predict(caches["val"])["PredictedClassification"][:6].tolist() == [1, 39, 1, 1, 1, 24]
    assert sum(scenes.scannet_split(room) == "val" for room in range(807)) == 142


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("scene000{}_00_vh_clean_2.ply", _mesh(COLOURS)),
        ("Area_{}/hall/Annotations/wall_1.txt", "1 2 3 4 5 6\n"),
        ("Area_{}/hall/coord.npy", npy(POINTS)),
        ("sequences/0{}/velodyne/000000.bin", bytes(16)),
    ],
    ids=["scannet", "s3dis", "pointcept", "kitti"],
)
def test_what_a_user_has_moved_into_val_is_not_trained_on(run, path, data):
    caches = run({f"train/{path.format(1)}": data, f"val/{path.format(2)}": data})
    assert {split: len(cache) for split, cache in caches.items()} == {"train": 1, "val": 1}


def test_a_holdout_keeps_the_scans_of_a_room_together(run):
    files = _scannet(*(f"000{room}_0{scan}" for room in range(8) for scan in range(2)))
    meshes = [name for name in files if name.endswith("_2.ply")]
    files |= {name: _mesh(np.roll(COLOURS, n, axis=0)) for n, name in enumerate(meshes)}
    rooms = [{name[:9] for name in own} for own in _names(run(files, holdout="val=0.5")).values()]
    assert sorted([*rooms[0], *rooms[1]]) == [f"scene000{room}" for room in range(8)]


@pytest.mark.parametrize(
    ("lost", "message"),
    [("labels.ply", "labels.ply: the file is missing"), ("2.ply", "labels.ply would be no part")],
)
def test_half_a_scene_of_scannet_is_refused(run, lost, message):
    files = _scannet("0000_00", "0001_00")
    with pytest.raises(DataError, match=message):
        run({n: own for n, own in files.items() if not ("0001" in n and n.endswith(lost))})


def _shapenet(**lists):
    table = np.c_[POINTS / 500, 0 * POINTS + (0, 1, 0), LABELS + 45]
    files = {"synsetoffset2category.txt": "Table\t04379243\r\nBag\t02773838\r\n"}
    files |= {f"{s}.txt": text(table, "") for s in ("04379243/a", "04379243/b", "02773838/c")}
    for split, shapes in lists.items():
        entries = json.dumps([f"shape_data/{shape}" for shape in shapes])
        files[f"train_test_split/shuffled_{split}_file_list.json"] = entries
    return {f"shapenetcore/{name}": own for name, own in files.items()}


def test_shapenetpart_has_a_category_and_parts(run, predict, tmp_path, caplog):
    files = _shapenet(train=["02773838/c"], test=["04379243/a.txt"])
    caches = run(files)
    assert _names(caches) == {"train": ["02773838/c"], "test": ["04379243/a"]}
    assert "No split's list names 04379243/b" in caplog.text
    shape, manifest = caches["train"][0], caches["train"].manifest
    assert (shape["label"], manifest["class_names"]) == (1, ["Table", "Bag"])
    assert (manifest["details"]["shapes"], manifest["details"]["up"]) == (True, "y")
    assert shape["normals"][0].tolist() == [0, 1, 0]
    assert np.array_equal(shape["labels"], LABELS + 45)
    assert np.array_equal(predict(caches["test"])["PredictedClassification"], LABELS + 45)
    assert [text for _, text in sheet_of(caches["test"]).legend] == [
        f"part {n}" for n in range(47, 51)
    ]
    packed = shutil.make_archive(tmp_path / "copy", "zip", tmp_path / "set")
    assert _names(run(files, packed)) == _names(caches)


@pytest.mark.parametrize("has_parts", [True, False])
def test_new_shapes_are_batched_as_the_trained_ones_were(run, tmp_path, has_parts):
    old = run(_shapenet(), label=None if has_parts else "none")["all"]
    shape = np.c_[POINTS / 500, 0 * POINTS + (0, 1, 0)]
    new = run({"../new/a.txt": text(shape, "x y z nx ny nz\n")}, "new", **_like(tmp_path))["all"]
    assert new.manifest["class_names"] == []
    kind = prepare.DenseBatches(points=100, train=False, features=["height", "normals"])
    (trained,), (batch,) = (list(prepare.Loader(own, kind)) for own in (old, new))
    samples = 3 if has_parts else 1
    assert np.array_equal(batch.points, trained.points[:samples])
    assert np.array_equal(batch.features, trained.features[:samples])
    assert batch.labels.shape == trained.labels[:samples].shape


def test_a_new_room_gets_scannets_ids_and_its_own_labels_are_not_taken_for_those(run, tmp_path):
    run(_scannet("0000_00"))
    like = _like(tmp_path, "train")
    new = run({"../new/a.ply": _mesh(COLOURS)}, "new", **like)["all"]
    (path,) = write_predictions(new, lambda row: np.full(300, 19), tmp_path / "new", tmp_path / "p")
    assert set(vertices_of(path)["PredictedClassification"]) == {39}
    with pytest.raises(DataError, match="may number theirs in another way"):
        run({"../new/a.ply": _mesh(COLOURS, label=LABELS.astype("u1"))}, "new", **like)
    again = run(_scannet("0000_00"), name="again", **like)["train"]
    assert again[0]["labels"][:6].tolist() == [0, 19, -1, -1, -1, 14]


def test_the_categories_may_come_from_a_spreadsheet(run):
    name, rows = "shapenetcore/synsetoffset2category.txt", '"Table";"04379243"\n;\nBag;02773838;\n'
    cache = run(_shapenet() | {name: f"\ufeffname;folder\n{rows}".encode()})["all"]
    assert cache.manifest["class_names"] == ["Table", "Bag"]
    with pytest.raises(DataError, match="line 1: expected a category"):
        run(_shapenet() | {name: f"Parts 2016\n{rows}"})


def test_a_listed_shape_is_in_one_split_and_must_be_there(run):
    a, b, c = "04379243/a", "04379243/b", "02773838/c"
    overlapping = _shapenet(train=[a, b, c], val=[b, c], test=[c])
    assert _names(run(overlapping)) == {"train": [a], "val": [b], "test": [c]}
    files = _shapenet(train=["04379243/a", "02773838/gone"])
    with pytest.raises(DataError, match=r"gone\.txt: the file is missing"):
        run(files)
    assert _names(run(files, exclude="02773838")) == {"train": ["04379243/a"]}


def _folder(name, **arrays):
    arrays = {"coord": POINTS.astype("f4"), "color": COLOURS.astype("f4"), **arrays}
    return {f"{name}/{stem}.npy": npy(array) for stem, array in arrays.items()}


def test_one_of_pointcepts_folders_is_one_cloud(run, predict):
    more = {"strength": LABELS[:, None] / 8, "instance": LABELS + 7, "pose": np.eye(4)}
    files = _folder("train/a", segment=LABELS[:, None] - 3, **more) | _folder("test/b", **more)
    caches = run(files, keep="instance")
    cloud = caches["train"][0]
    assert _names(caches) == {"train": ["train/a"], "test": ["test/b"]}
    assert np.array_equal(cloud["points"], POINTS)
    assert np.allclose(cloud["colors"] * 255, COLOURS)
    assert np.array_equal(
        [cloud["labels"] + 3, cloud["intensity"] * 8, cloud["instance"] - 7], [LABELS] * 3
    )
    assert np.array_equal(predict(caches["train"])["x"], POINTS[:, 0])
    assert _names(run(files, "set/test/b")) == {"all": ["b"]}


def test_pointcepts_scannet_and_s3dis(run):
    files = _folder("train/a", segment20=LABELS, segment200=LABELS + 100)
    cache = run(files)["train"]
    assert (cache[0]["labels"][0], cache.manifest["class_names"][1]) == (LABELS[0], "floor")
    cache = run(files, label="segment200")["train"]
    assert (cache[0]["labels"][0], cache.manifest["class_names"]) == (LABELS[0] + 100, [])
    rooms = _folder("Area_1/hall", segment=LABELS) | _folder("Area_5/hall", segment=LABELS)
    assert _names(run(rooms)) == {"train": ["Area_1/hall"], "val": ["Area_5/hall"]}


def test_our_own_folders_come_back_with_their_origin(run):
    survey = {"val/a.las": las(points=POINTS + 770_000)}
    first = run(survey, dl=100, reproject=True, format=["hdf5", "pointcept"])["val"][0]
    again = run(survey, "out/set_dl100_pointcept")["val"][0]
    assert np.allclose(
        *(own["points"] + own["origin"] for own in (first, again)), rtol=0, atol=1e-4
    )
    assert np.array_equal(first["labels"], again["labels"])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"a/segment.npy": npy(LABELS[1:])}, "it has 299 rows, for 300 points"),
        ({"a/normal.npy": npy(LABELS)}, "it has 1 columns, and needs 3"),
        ({"loose.txt": text()}, "loose.txt would be no part"),
        ({"a/segment.npy": npy(LABELS), **_folder("b", segment20=LABELS)}, "other classes"),
    ],
)
def test_what_does_not_fit_pointcepts_folders_is_refused(run, more, message):
    with pytest.raises(DataError, match=message):
        run(_folder("a") | more)
