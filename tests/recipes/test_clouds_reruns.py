"""`clouds` and `modelnet40` convert only what changed, and take the options that all share."""

import pickle
import shutil
from functools import partial

import numpy as np
import pytest

import prepare
from prepare import DataError, open_cache
from tests.reruns import check_only_changes_are_converted, check_reruns, write_files
from tests.scans import TABLE, text


def _rows(number, version):
    return TABLE[number : number + 9 + version]


def _scans(versions):
    """In version 9 a cloud has no colours, which changes what is decided for all."""
    files = {}
    for number, version in versions.items():
        rows, stem = _rows(number, version % 2), f"{'ab'[number % 4 > 1]}/{number:02}"
        files[f"{stem}.txt"] = (
            text(rows[:, :3], "") if version == 9 else text(rows[:, :6], "x y z r g b")
        )
        files[f"{stem}.labels"] = f"{version}\n" * len(rows)
    return files


def _rooms(versions):
    return {
        f"Area_1/hall_{number}/Annotations/{kind}_1.txt": text(_rows(number, own)[:, :6], "")
        for number, version in versions.items()
        for kind, own in (("floor", 0), ("wall", version))
    }


def _shapes(versions):
    files = {"modelnet40_shape_names.txt": "bolt\nnut\n", "modelnet40_train.txt": ""}
    for number, version in versions.items():
        kind, points = "nut" if number % 4 > 1 else "bolt", _rows(number, version)[:, :3] / 500
        files[f"{kind}/{kind}_{number}.txt"] = text(np.c_[points, 0 * points + (0, 0, 1)], "", ",")
        files["modelnet40_train.txt"] += f"{kind}_{number}\n"
    return files


def _meshes(versions):
    return {
        f"bed/train/bed_{number}.off": f"OFF\n3 1 0\n0 0 0\n1 0 {number}\n0 1 {version}\n3 0 1 2\n"
        for number, version in versions.items()
    }


_modelnet = partial(prepare.modelnet40, split="train", format=["hdf5", "kpconv"])
JOBS = {
    "scans": (_scans, partial(prepare.clouds, dl=200, label_by="folder")),
    "rooms": (_rooms, partial(prepare.clouds, dl=200)),
    "shapes": (_shapes, _modelnet),
    "meshes": (_meshes, partial(_modelnet, mesh_points=20)),
}


@pytest.mark.parametrize("job", JOBS)
def test_any_history_gives_the_bytes_of_a_forced_build(job):
    check_reruns(*JOBS[job])


def test_a_holdout_changes_which_clouds_are_reprojected():
    check_reruns(_rooms, partial(prepare.clouds, dl=200, reproject=True))


@pytest.mark.parametrize("job", JOBS)
def test_only_changes_are_converted(job, tmp_path):
    check_only_changes_are_converted(*JOBS[job], tmp_path)


@pytest.fixture
def run(tmp_path):
    """Gives the names of each split's inputs."""

    def run(files, convert=prepare.clouds, **options):
        write_files(tmp_path / "set", files)
        run.outputs = convert(tmp_path / "set", out=tmp_path / "out", **options).outputs
        caches = {o.split: open_cache(o.path) for o in run.outputs if o.format == "hdf5"}
        return {split: list(map(own.source, range(len(own)))) for split, own in caches.items()}

    return run


def test_a_new_class_folder_converts_the_clouds_whose_number_it_shifts(run):
    files = {"a/1.txt": text(), "c/1.txt": text()}
    run(files, label_by="folder")
    run(files | {"b/1.txt": text()}, label_by="folder")
    (output,) = run.outputs
    assert (output.converted, open_cache(output.path).flat("label").tolist()) == (2, [0, 1, 2])


def test_an_edited_table_of_classes_is_noticed(run, tmp_path):
    for names, label in (("2,a\n3,b", 0), ("3,b\n2,a", 1)):
        files = {"1.txt": "x y z label\n1 1 1 2\n", "kinds.csv": f"value,name\n{names}\n"}
        run(files, classes=tmp_path / "set/kinds.csv")
        assert open_cache(run.outputs[0].path)[0]["labels"].tolist() == [label]


def test_a_new_folder_lengthens_the_names_and_moves_no_cloud(run, tmp_path):
    files = {f"north/{number}.txt": text(_rows(number, 0)) for number in range(40)}
    before = run(files, holdout="val=0.4")["val"]
    after = run(files | {"south/1.txt": text()}, holdout="val=0.4")["val"]
    assert [f"north/{name}" for name in before] == [name for name in after if "north" in name]
    packed = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    _, val = prepare.clouds(packed, out=tmp_path / "other", holdout="val=0.4").outputs
    assert [cloud["name"] for cloud in open_cache(val.path)] == after


def test_group_by_keeps_a_sites_tiles_together(run):
    files = {
        f"site{site}_{tile}.txt": text(TABLE[3 * site + tile :][:3])
        for site in range(9)
        for tile in range(3)
    }
    splits = run(files, holdout="val=0.4", group_by=r"(site\d)")
    train, val = ({name[:5] for name in names} for names in splits.values())
    assert (len(train | val), train & val) == (9, set())


@pytest.mark.parametrize("glob", ["b", "b.txt", "b.*", "drafts"])
@pytest.mark.parametrize("entry", ["b", "drafts/b.txt"])
def test_a_list_may_name_an_excluded_cloud_and_no_other(run, glob, entry):
    files = {"a.txt": text(), "drafts/b.txt": "junk", "train.txt": f"a\n{entry}\n"}
    assert run(files, exclude=glob) == {"train": ["a"]}
    with pytest.raises(DataError, match="line 2: expected the name of exactly one cloud"):
        run(files | {"train.txt": "a\nc\n"}, exclude=glob)


@pytest.mark.parametrize(
    ("stranger", "glob"),
    [
        ("loose.txt", "loose"),
        ("train/x_lidarseg.bin", "*lidarseg*"),
        ("train/a.labels", "*.labels"),
    ],
)
def test_exclude_is_the_remedy_for_a_refusal(run, stranger, glob):
    files = {"train/a.txt": text(TABLE[:, :3], ""), stranger: "1 2 3\n"}
    with pytest.raises(DataError):
        run(files)
    assert run(files, exclude=glob) == {"train": ["train/a"]}


def test_an_excluded_object_leaves_its_room(run):
    assert run(_rooms({1: 0}), exclude="wall_1.txt") == {"train": ["Area_1/hall_1"]}
    assert set(open_cache(run.outputs[0].path)[0]["labels"]) == {1}


def test_skipping_is_no_remedy_for_unnamed_columns(run):
    with pytest.raises(DataError, match="without names"):
        run({"a.txt": text(), "b.txt": text(header="")}, on_error="skip")


def test_an_excluded_class_of_shapes_keeps_its_number(run):
    assert run(_shapes({0: 0, 2: 0}), _modelnet, exclude="bolt") == {"train": ["nut_2"]}
    assert open_cache(run.outputs[0].path).flat("label").tolist() == [1]


def test_modelnet_holds_out_in_every_format(source, out, caplog):
    formats = ["hdf5", "pointnet2", "pointnet-h5"]
    result = prepare.modelnet40(source, out=out, points=9, format=formats, holdout="val=0.3")
    sizes = {(output.split, output.samples) for output in result.outputs}
    assert (len(sizes), sum(size for _, size in sizes)) == (3, 12)
    assert "other settings" not in caplog.text
    prepare.modelnet40(source, out=out, holdout="val=0.3")
    assert len(pickle.loads((out / "val_0.020_record.pkl").read_bytes())[2]) == dict(sizes)["val"]
    with pytest.raises(ValueError, match="has a test split already"):
        prepare.modelnet40(source, out=out, split="train", holdout="test=0.3")
