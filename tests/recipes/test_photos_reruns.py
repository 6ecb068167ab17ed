"""Reruns, --exclude and holdouts, for coco and for faces."""

import json
import pickle
import shutil
from functools import cache

import pytest

import prepare
from prepare import DataError, open_cache
from prepare.recipes.faces import sample
from tests.cache.test_released import FOLDER as RELEASED
from tests.reruns import check_only_changes_are_converted, check_reruns, write_files

draw_face = cache(sample.draw_face)


def annotations(names, boxes_of=lambda n: [[n, 2, 30, 40]], categories=("pen", "ink")):
    """`names` has the images' names by id."""
    boxes = [(n, box) for n in names for box in boxes_of(n)]
    content = {
        "images": [{"id": n, "file_name": name} for n, name in names.items()],
        "annotations": [{"image_id": n, "category_id": n % 2, "bbox": box} for n, box in boxes],
        "categories": [{"id": ("pen", "ink").index(name), "name": name} for name in categories],
    }
    return json.dumps(content)


def boxed(versions):
    """Only the JSON changes with a version. Some images have no box, and one a dropped one."""

    def boxes_of(n):
        version = versions[n]
        boxes = [[n, version, 30, 40], [1, 1, 0 if n == 6 else 5, 9]]
        return [] if (n + version) % 5 == 4 else boxes

    order = ("ink", "pen") if 9 in versions.values() else ("pen", "ink")
    listing = annotations({n: f"{n}.jpg" for n in versions}, boxes_of, order)
    files = {f"train/{n}.jpg": draw_face(n, 0) for n in versions}
    return files | {"annotations/instances_train.json": listing}


def folders(versions):
    """People come and go, which renumbers the others."""
    return {f"p{n // 2:02}/{n}.jpg": draw_face(n, version) for n, version in versions.items()}


def listed(versions):
    lines = [f"imgs/{n}.jpg {(n + version) % 7}\n" for n, version in versions.items()]
    return {f"imgs/{n}.jpg": draw_face(n, 0) for n in versions} | {"list.txt": "".join(lines)}


SETS = {
    "coco": (boxed, prepare.coco),
    "folders": (folders, prepare.faces),
    "listed": (listed, prepare.faces),
}


def sources(result):
    caches = {output.split: open_cache(output.path) for output in result.outputs}
    return {split: list(map(own.source, range(len(own)))) for split, own in caches.items()}


@pytest.mark.parametrize("name", SETS)
def test_a_rerun_equals_a_forced_build(name):
    check_reruns(*SETS[name])


@pytest.mark.parametrize("name", SETS)
def test_only_changes_are_converted(name, tmp_path):
    check_only_changes_are_converted(*SETS[name], tmp_path)


@pytest.mark.parametrize("name", SETS)
def test_exclude_and_group_by(name, tmp_path, out):
    files_of, convert = SETS[name]
    write_files(tmp_path / "set", files_of(dict.fromkeys(range(10, 70), 0)))
    options = {"holdout": "val=0.4", "group_by": r"(\d)\d\.jpg", "exclude": "?3.jpg"}
    splits = sources(convert(tmp_path / "set", out=out, **options))
    train, val = ([int(name[-6:-4]) for name in names] for names in splits.values())
    assert sorted(train + val) == [n for n in range(10, 70) if n % 10 != 3]
    assert {n // 10 for n in train}.isdisjoint(n // 10 for n in val)


def test_a_new_person_renumbers_the_others_without_reading_them(tmp_path, out):
    write_files(tmp_path / "set", folders({2: 0, 3: 0, 8: 0}))
    prepare.faces(tmp_path / "set", out=out)
    write_files(tmp_path / "set", folders({0: 0, 2: 0, 3: 0, 8: 0}))
    (output,) = prepare.faces(tmp_path / "set", out=out).outputs
    assert (output.converted, output.reused) == (1, 3)
    assert open_cache(output.path).flat("label").tolist() == [0, 1, 1, 2]


def test_a_stopped_runs_faces_take_their_new_labels(tmp_path, out, monkeypatch):
    monkeypatch.setattr("prepare.recipes.faces.convert._PART_INPUTS", 2)
    files = folders(dict.fromkeys(range(8), 0))
    write_files(tmp_path / "set", files | {"p03/7.jpg": b"damaged"})
    with pytest.raises(DataError, match=r"7\.jpg"):
        prepare.faces(tmp_path / "set", out=out, workers=1)
    files["p00a/1.jpg"] = files.pop("p00/1.jpg")
    write_files(tmp_path / "set", files)
    (output,) = prepare.faces(tmp_path / "set", out=out, workers=1).outputs
    assert open_cache(output.path).flat("label").tolist() == [0, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("files_of", [folders, listed])
def test_a_person_keeps_to_one_split_as_others_come(files_of, tmp_path, out):
    def held_out(numbers):
        write_files(tmp_path / "set", files_of(dict.fromkeys(numbers, 0)))
        result = prepare.faces(tmp_path / "set", out=out, holdout="val=0.4", holdout_by="identity")
        train, val = (set(open_cache(o.path).flat("label").tolist()) for o in result.outputs)
        assert train.isdisjoint(val)
        return set(sources(result)["val"])

    before, after = held_out(range(10, 40)), held_out(range(40))
    assert before == after & files_of(dict.fromkeys(range(10, 40), 0)).keys()


def test_pairs_stay_whole_beside_a_holdout_and_are_reused(tmp_path, out):
    files = listed(dict.fromkeys(range(12), 0))
    files["train_x.bin"] = pickle.dumps(([draw_face(0, 0)] * 8, [True, False] * 2))
    files["pairsDevTrain.txt"] = "".join(f"imgs/0.jpg imgs/{n}.jpg {n % 2}\n" for n in range(9))
    write_files(tmp_path / "set", files)
    splits = sources(prepare.faces(tmp_path / "set", out=out, holdout="val=0.5"))
    assert len(splits["train"]) + len(splits["val"]) == 12
    assert splits["train_x_pairs"] == ["train_x.bin"] * 4
    assert splits["pairsDevTrain_pairs"] == [f"imgs/0.jpg and imgs/{n}.jpg" for n in range(9)]
    write_files(tmp_path / "set", files | {"imgs/5.jpg": draw_face(5, 1)})
    (pairs,) = prepare.faces(tmp_path / "set/pairsDevTrain.txt", out=out).outputs
    assert (pairs.converted, pairs.reused) == (1, 8)
    assert not list(out.glob("*.outdated"))


def test_a_bad_image_in_a_bin_costs_one_pair(tmp_path):
    images = [draw_face(0, 0)] * 3 + [b"damaged"] + [draw_face(1, 0)] * 2
    (tmp_path / "x.bin").write_bytes(pickle.dumps((images, [True, True, False])))
    result = prepare.faces(tmp_path / "x.bin", on_error="skip")
    assert open_cache(result.outputs[0].path).flat("fold").tolist() == [0, 6]
    assert "x.bin, image 3" in result.skipped[0]["reason"]


def test_groups_that_faces_cannot_keep_are_refused(tmp_path):
    sample.write_sample(tmp_path, 20)
    options = {"holdout": "val=0.5", "group_by": "(.)"}
    with pytest.raises(ValueError, match="a pack's faces have none"):
        prepare.faces(tmp_path, **options)
    with pytest.raises(ValueError, match="both say what stays together"):
        prepare.faces(tmp_path, **options, holdout_by="identity")
    result = prepare.faces([tmp_path / "train.rec", tmp_path / "drawn.bin"], exclude="*.rec")
    assert list(sources(result)) == ["drawn_pairs"]


def test_roboflows_copies_of_an_image_stay_together(tmp_path):
    names = {n: f"shot{n // 3}_jpg.rf.{n:032x}.jpg" for n in range(60)}
    files = {f"train/{name}": draw_face(n, 0) for n, name in names.items()}
    write_files(tmp_path, files | {"train/_annotations.coco.json": annotations(names)})
    train, val = sources(prepare.coco(tmp_path, holdout="val=0.4")).values()
    assert sorted(train + val) == sorted(names.values())
    assert {name.split("_")[0] for name in train}.isdisjoint(name.split("_")[0] for name in val)


@pytest.mark.parametrize(
    ("listing", "training"),
    [
        ("result.json", "train"),
        ("lvis_v1_train.json", "lvis_v1_train"),
        ("training/labels.json", "training"),
    ],
)
def test_a_holdout_shares_out_the_boxes_and_their_counts(tmp_path, listing, training):
    names = {n: f"{n}.jpg" for n in range(20)}
    content = json.loads(annotations(names))
    content["annotations"].append({"image_id": 99, "category_id": 0, "bbox": [1, 2, 3, 4]})
    files = {f"images/{name}": draw_face(n, 0) for n, name in names.items()}
    write_files(tmp_path, files | {listing: json.dumps(content)})
    result = prepare.coco(tmp_path / listing, images=tmp_path / "images", holdout="val=0.3")
    train, val = result.outputs
    assert (train.split, val.split, train.samples + val.samples) == (training, "val", 20)
    assert train.counts["boxes"] == {"read": train.samples + 1, "kept": train.samples, "crowd": 0}
    assert val.counts["boxes"] == {"read": val.samples, "kept": val.samples, "crowd": 0}
    for row in open_cache(val.path):
        assert round(row["boxes"][0, 0] * 112) == row["image_id"]


def test_a_holdout_takes_from_one_annotation_file(tmp_path):
    files = {}
    for split in ("train2014", "train2017"):
        files[f"annotations/instances_{split}.json"] = annotations({1: "1.jpg", 2: "2.jpg"})
        files |= {f"{split}/{n}.jpg": draw_face(n, 0) for n in (1, 2)}
    write_files(tmp_path, files)
    with pytest.raises(ValueError, match="would mix train2014, train2017"):
        prepare.coco(tmp_path, holdout="val=0.5")
    result = prepare.coco(tmp_path, holdout="val=0.5", split="train2017")
    assert list(sources(result)) == ["train2017", "val"]


def test_excluded_images_are_no_reason_to_refuse(tmp_path):
    def boxes_of(n):
        return [[0.1, 0.2, 0.3, 0.4]] * 3 if n == 1 else [[1, 2, 30, 40]]

    files = {f"images/{n}.jpg": draw_face(n, 0) for n in range(4)}
    for split, ids in (("train", (0, 1, 2, 7)), ("val", (2, 3))):
        listing = annotations({n: f"{n}.jpg" for n in ids}, boxes_of)
        files[f"annotations/instances_{split}.json"] = listing
    write_files(tmp_path, files)
    excluded = []
    for problem, name in (("share", "2.jpg"), ("fractions", "1.jpg"), ("missing", "7.jpg")):
        with pytest.raises(DataError, match=problem):
            prepare.coco(tmp_path, exclude=excluded)
        excluded.append(name)
    assert sources(prepare.coco(tmp_path, exclude=excluded)) == {
        "train": ["0.jpg"],
        "val": ["3.jpg"],
    }


def split_by(**splits):
    """Each split has its images' names, with the person that each shows."""
    files = {}
    for split, people in splits.items():
        files[f"annotations/instances_{split}.json"] = annotations(dict(enumerate(people)))
        files |= {f"{split}/{name}": draw_face(person, 0) for name, person in people.items()}
    return files


@pytest.mark.parametrize(("asked", "other"), [("train", "val"), ("val", "train")])
def test_a_split_that_was_not_asked_for_is_retired_if_it_lost_an_image(asked, other, tmp_path, out):
    def rerun(own, others, **options):
        write_files(tmp_path / "set", split_by(**{asked: own, other: others}))
        prepare.coco(tmp_path / "set", out=out, **options)
        return [path.name for path in out.glob("*.outdated")]

    rerun({"a.jpg": 0}, {"b.jpg": 1, "c.jpg": 2})
    assert rerun({"a.jpg": 0, "c.jpg": 3}, {"b.jpg": 1, "c.jpg": 2}, split=asked) == []
    retired = rerun({"a.jpg": 0, "b.jpg": 1}, {"c.jpg": 2}, split=asked)
    assert retired == [f"coco_{other}.h5.outdated"]


def test_converting_val_leaves_a_holdout_with_the_same_names_alone(tmp_path, out):
    train, val = ({f"{n}.jpg": first + n for n in range(6)} for first in (0, 10))
    write_files(tmp_path / "set", split_by(train=train, val=val))
    prepare.coco(tmp_path / "set", out=out, split="train", holdout="dev=0.5")
    prepare.coco(tmp_path / "set", out=out, split="val")
    assert sorted(path.name for path in out.iterdir()) == [
        "coco_dev.h5",
        "coco_train.h5",
        "coco_val.h5",
    ]


@pytest.mark.parametrize(("name", "is_retired"), [("000000000002.jpg", True), ("9.jpg", False)])
def test_a_released_cache_is_retired_by_its_names(name, is_retired, tmp_path, out):
    out.mkdir(exist_ok=True)
    shutil.copy(RELEASED / "coco_train2017.h5", out)
    for people in ({"000000000001.jpg": 0}, {"000000000001.jpg": 0, name: 1}):
        assert (out / "coco_train2017.h5").exists()
        write_files(tmp_path / "set", split_by(val2017=people))
        prepare.coco(tmp_path / "set", out=out)
    assert (out / "coco_train2017.h5.outdated").exists() == is_retired
