"""Image and cloud sets that are easy to misread: each gives the right result, or says why not."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import prepare
from prepare import DataError, open_cache


def save(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((100, 100, 3), np.uint8) if pixels is None else pixels).save(path)


def first_cache(result):
    return open_cache(result.outputs[0].path)


@pytest.fixture
def coco(tmp_path):
    def coco(image=None, **annotation):
        save(tmp_path / "images/2017/a.png")
        content = {
            "images": [{"id": 1, **(image or {"file_name": "2017/a.png"})}],
            "categories": [{"id": 1}],
            "annotations": [
                {"image_id": 1, "category_id": 1, "bbox": [30, 45, 40, 10], **annotation}
            ],
        }
        (tmp_path / "result.json").write_text(json.dumps(content))
        return prepare.coco(tmp_path)

    return coco


@pytest.mark.parametrize(
    ("degrees", "corners"),
    [(0.0, [30, 45, 70, 55]), ("270", [45, 30, 55, 70]), (-45, [32.32, 32.32, 67.68, 67.68])],
)
def test_a_rotated_box_becomes_the_upright_one_around_it(coco, degrees, corners):
    (box,) = first_cache(coco(attributes={"rotation": degrees}))[0]["boxes"]
    np.testing.assert_allclose(box * 100, corners, atol=0.01)


def test_an_angle_of_unknown_unit_is_refused(coco):
    with pytest.raises(DataError, match="angle, whose unit is not known"):
        coco(angle=0.7)


@pytest.mark.parametrize(
    "image", [{"coco_url": "http://a.invalid/2017/a.png"}, {"file_name": "../images/2017/a.png"}]
)
def test_images_are_found_by_lvis_and_labelme_paths(coco, image):
    assert first_cache(coco(image))[0]["name"] == "2017/a.png"


@pytest.mark.parametrize(
    "text", ["Label;File\n7;a.png\n3;b.png", ",path,person\n0,a.png,7\n1,b.png,3"]
)
def test_a_header_decides_which_column_has_the_labels(tmp_path, text):
    save(tmp_path / "a.png"), save(tmp_path / "b.png")
    (tmp_path / "list.csv").write_text(text)
    assert first_cache(prepare.faces(tmp_path / "list.csv")).flat("label").tolist() == [7, 3]


def test_lfw_in_another_format(tmp_path):
    for name in ("A/A_0001.png", "A/A_0002.bmp", "B/B_0001.png"):
        save(tmp_path / name)
    (tmp_path / "pairs.txt").write_text("1\nA 1 2\nA 2 B 1\n")
    assert first_cache(prepare.faces(tmp_path / "pairs.txt")).flat("same").tolist() == [1, 0]


def test_split_folders_number_their_people_alike(tmp_path):
    for folder in ("train/ann", "train/bo", "train/cy", "test/bo", "test/cy"):
        save(tmp_path / folder / "1.png")
    assert first_cache(prepare.faces(tmp_path / "test")).flat("label").tolist() == [1, 2]


def test_listed_labels_are_read_by_one_scheme(tmp_path):
    def convert(*rare_values):
        for number, value in enumerate(rare_values):
            save(tmp_path / f"{number}.png", np.zeros((1, 2, 3), np.uint8))
            save(tmp_path / f"l{number}.png", np.uint8([[8, value]]))
        (tmp_path / "train.txt").write_text("0.png l0.png\n1.png l1.png\n")
        cache = first_cache(prepare.cityscapes(tmp_path, lists=tmp_path))
        return cache.flat("label")[:, 0].tolist()

    assert convert(7, 33) == [1, 1]
    assert convert(7, 255) == [8, 8]
    with pytest.raises(DataError, match=r"its values are train ids, and those of l0\.png are raw"):
        convert(33, 255)


def test_a_cloud_that_float32_would_damage_is_refused(source):
    path = min(source.glob("*/*.txt"))
    rows = np.loadtxt(path, delimiter=",")
    rows[:, 1] += 3_000_000
    np.savetxt(path, rows, "%.4f")
    with pytest.raises(DataError, match=r"steps of 0\.25\. Subtract an offset"):
        prepare.modelnet40(source)


def test_a_listed_cloud_in_another_class_folder_is_refused(source):
    one, other = sorted(path for path in source.iterdir() if path.is_dir())[:2]
    moved = shutil.copy(min(one.iterdir()), other)
    (source / "modelnet40_train.txt").write_text(str(moved).removeprefix(f"{source}/"))
    with pytest.raises(DataError, match=f"lies in {other.name}, and its name makes it one of"):
        prepare.modelnet40(source)
