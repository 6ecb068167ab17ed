"""Which files make up a set of boxes: several sources, and paths or lists that could mislead."""

import shutil

import pytest

import prepare
from prepare import DataError
from prepare.errors import SettingsError
from tests.annotated_sets import PNG, coco, cvat, labelme, objects_of, shape, voc
from tests.mask_sets import converted, write

NAMES = "names: [dog, cat]\n"
TRAIN = f"train: ../train/images\n{NAMES}"
TRIANGLE = [[2, 2], [5, 2], [5, 5]]


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def yolo(label=1, name="a"):
    return {f"images/{name}.png": PNG, f"labels/{name}.txt": f"{label} 0.5 0.5 0.5 0.5"}


def roboflow(label, yaml=TRAIN, name="a"):
    return {"data.yaml": yaml, **under("train", yolo(("dog", "cat").index(label), name))}


def pascal(label, name="a"):
    return {f"Annotations/{name}.xml": voc((label, (3, 4, 9, 9))), f"JPEGImages/{name}.png": PNG}


def task(label):
    box = f'<box label="{label}" xtl="2" ytl="3" xbr="10" ybr="12"/>'
    return {"annotations.xml": cvat({'name="a.png"': [box]}), "images/a.png": PNG}


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


def classes_in(sources, out, **options):
    """By split and then by name, the classes of the objects."""
    found = {}
    for output in prepare.boxes(sources, out=out, workers=1, **options).outputs:
        cache = prepare.open_cache(output.path)
        names = cache.manifest["class_names"]
        found[output.split] = {each["name"]: [names[n] for n in each["classes"]] for each in cache}
    return found


@pytest.mark.parametrize(
    ("make", "image", "given"),
    [
        (roboflow, "train/images/a.png", zipped),
        (roboflow, "train/images/a.png", str),
        (roboflow, "train/images/a.png", lambda folder: folder / "data.yaml"),
        (task, "images/a.png", zipped),
        (task, "images/a.png", lambda folder: folder / "annotations.xml"),
        (pascal, "JPEGImages/a.png", zipped),
        (lambda label: under("data", pascal(label)), "data/JPEGImages/a.png", lambda f: f / "data"),
    ],
)
def test_sources_with_the_same_paths_keep_all_their_images(source, out, make, image, given):
    write(source, under("p", make("cat")) | under("q", make("dog")))
    (found,) = classes_in([given(source / name) for name in "pq"], out).values()
    assert found == {f"p/{image}": ["cat"], f"q/{image}": ["dog"]}


def test_archives_that_are_named_like_splits_are_those(source, out):
    write(source, under("train", pascal("cat")) | under("val", pascal("dog", "b")))
    assert classes_in([zipped(source / "train"), zipped(source / "val")], out) == {
        "train": {"train/JPEGImages/a.png": ["cat"]},
        "val": {"val/JPEGImages/b.png": ["dog"]},
    }


def test_archives_with_the_parts_of_one_set_are_laid_together(source, out):
    xml, image = ({name: content} for name, content in pascal("cat").items())
    write(source, under("p", xml) | under("q", image))
    found = classes_in([zipped(source / name) for name in "pq"], out)
    assert found == {"all": {"JPEGImages/a.png": ["cat"]}}


def test_sources_that_disagree_are_refused(source, out):
    other = roboflow("cat", TRAIN.replace("dog", "cow"), "b")
    write(source, under("p", roboflow("cat")) | under("q", other))
    with pytest.raises(DataError, match=r"p/data\.yaml and q/data\.yaml have different classes"):
        classes_in([zipped(source / name) for name in "pq"], out)
    with pytest.raises(SettingsError, match="either annotation files"):
        classes_in([source / "p/data.yaml", source / "q"], out)


def test_a_further_archive_moves_no_held_out_image(source, out):
    for name in "abcdefghij":
        for folder in ("p/one", "q/two"):
            own = {f"JPEGImages/{name}.png": PNG + f"{folder}{name}".encode()}
            write(source, under(folder, pascal("cat", name) | own))
    first, second = (zipped(source / name) for name in "pq")
    alone = classes_in(first, out / "alone", holdout="val=0.5")["val"]
    both = classes_in([first, second], out / "both", holdout="val=0.5")["val"]
    assert [name for name in both if name.startswith("one/")] == [f"one/{n}" for n in alone]


def test_a_named_yaml_file_fits_an_archive_with_a_folder_around_it(source, out):
    write(source, under("p/pets/train", yolo()) | {"pets.yaml": TRAIN})
    found = classes_in(zipped(source / "p"), out, annotations=source / "pets.yaml")
    assert found == {"train": {"train/images/a.png": ["cat"]}}


def test_what_coco_leaves_out_is_named(source, out, caplog):
    polygon = {"segmentation": [[2, 2, 5, 2, 5, 5]]}
    write(source, under("p", coco(polygon, {"image_id": 9})) | under("q", pascal("cat", "b")))
    converted([source / "p", source / "q"], out=out, layout="coco")
    assert f"Left out {source / 'q'}: found no COCO file" in caplog.text
    assert "Left out 1 object of images that the annotations do not list" in caplog.text


@pytest.mark.parametrize(
    "yaml",
    [
        "train: [images/train, ../more/images/train]",
        "train: ../train/images\nval: ../valid/images",
        "train: list.txt",
    ],
)
def test_two_paths_may_not_be_cut_down_to_one(source, yaml):
    files = yolo(name="train/a") | yolo(name="val/b") | {"data.yaml": NAMES + yaml}
    files["list.txt"] = "/one/images/train/a.png\n/two/images/train/a.png"
    with pytest.raises(DataError, match="both lead to images"):
        objects_of(source, files)


def test_a_missing_split_is_not_made_of_the_unsplit_images(source, out):
    write(source, roboflow("cat", f"{TRAIN}test: ../test/images") | yolo())
    assert classes_in(source, out) == {"train": {"train/images/a.png": ["cat"]}}


def test_a_named_yaml_file_that_fits_two_places_is_refused(source, out):
    yaml = f"path: ../new\ntrain: train/images\n{NAMES}"
    write(source, under("old", roboflow("cat", yaml)) | under("new/train", yolo(0)))
    with pytest.raises(DataError, match="and also fits"):
        classes_in(source / "old/data.yaml", out)
    assert classes_in(source / "old", out) == {"train": {"train/images/a.png": ["cat"]}}


def test_two_images_cannot_share_a_label_file(source, out):
    write(source, roboflow("cat") | {"train/images/a.jpg": PNG})
    with pytest.raises(DataError, match=r"a\.txt could also be for train/images/a\.jpg"):
        classes_in(source, out)
    assert classes_in(source, out, exclude="*.jpg") == {"train": {"train/images/a.png": ["cat"]}}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"test.png": PNG, "test.txt": "0 0.5 0.5 0.1 0.1"}, {"all": ["images/a.png", "test.png"]}),
        ({"docs/images/logo.png": PNG}, {"all": ["images/a.png"]}),
        ({"images/empty/b.png": PNG}, {"all": ["images/a.png", "images/empty/b.png"]}),
        (
            yolo(name="b") | {"Train.txt": "data/images/a.png", "Validation.txt": "images/b.png"},
            {"train": ["images/a.png"], "validation": ["images/b.png"]},
        ),
    ],
)
def test_the_images_of_a_set_without_a_yaml_file(source, files, expected):
    found = objects_of(source, yolo() | {"classes.txt": "dog\ncat"} | files)
    assert {split: list(images) for split, images in found.items()} == expected


def test_a_list_of_classes_shifts_no_id(source, out):
    write(source, yolo() | {"classes.txt": "value,name\n1,cat\n0,dog"})
    assert classes_in(source, out) == {"all": {"images/a.png": ["cat"]}}
    with pytest.raises(DataError, match="line 1: if '#' is a class"):
        objects_of(source, {"classes.txt": "#\nA\nB"})
    with pytest.raises(DataError, match="each id needs a name of its own"):
        objects_of(source, {"classes.txt": "value,name\n0,ignore\n1,cat"})


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        ("names: [5, 0]", "five\nzero", "zero"),
        ("names: [5, 0]", "0\n5", "0"),
        ("names: [dog]", "value,name\n0,pet\n1,cow", "cow"),
        ("names: [dog, cat]", "value,name\n0,dog\n1,pet", "pet"),
        (None, "1\n7\n0", "7"),
    ],
)
def test_classes_go_by_names_or_else_by_ids(source, out, tmp_path, names, given, expected):
    write(source, yolo() | ({"data.yaml": names} if names else {}))
    file = write(tmp_path, {"given.txt": given}) / "given.txt"
    found = classes_in(source, out, classes=file, layout="yolo")
    assert found == {"all": {"images/a.png": [expected]}}


def test_an_unlisted_digit_is_not_taken_for_a_line(source, tmp_path):
    file = write(tmp_path, {"given.txt": "1\n2\n3"}) / "given.txt"
    with pytest.raises(DataError, match=r"the class '0' is not in given\.txt"):
        objects_of(source, pascal("0") | pascal("2", "b"), classes=file)


def test_a_yaml_file_with_the_line_ends_of_old_macs(source, out):
    write(source, roboflow("cat", TRAIN.replace("\n", "\r")))
    assert classes_in(source, out) == {"train": {"train/images/a.png": ["cat"]}}


@pytest.mark.parametrize("suffix", ["xml", "json"])
def test_the_images_folders_give_the_splits_if_the_annotations_have_none(source, out, suffix):
    text = voc(("cat", (3, 4, 9, 9))) if suffix == "xml" else labelme(shape("cat", TRIANGLE))
    write(source, {f"notes/{name}.{suffix}": text for name in "ab"})
    write(source, {"photos/train/a.png": PNG, "photos/val/b.png": PNG})
    found = classes_in(source / "notes", out, images=source / "photos")
    assert found == {"train": {"train/a.png": ["cat"]}, "val": {"val/b.png": ["cat"]}}


def test_a_copied_labelme_file_does_not_take_the_image_of_its_original(source):
    files = {f"{n}.json": labelme(shape("cat", TRIANGLE), path="1.png") for n in (1, 2)}
    with pytest.raises(DataError, match=r"1\.json and 2\.json both describe 1\.png"):
        objects_of(source, files | {"1.png": PNG, "2.png": PNG})


def test_a_split_can_be_chosen_beside_images_without_one(source, out):
    write(source, pascal("dog") | under("train", pascal("cat", "b")))
    assert classes_in(source, out, split="train") == {"train": {"train/JPEGImages/b.png": ["cat"]}}


def test_a_list_of_classes_must_agree_with_another_sources_yaml_file(source, out):
    listed = under("train", yolo(name="b")) | {"classes.txt": "cow\npig"}
    write(source, under("p", roboflow("cat")) | under("q", listed))
    with pytest.raises(DataError, match="have different classes"):
        classes_in([zipped(source / name) for name in "pq"], out)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (roboflow("cat") | {"train/images/b.png": PNG}, "train/labels/old/b.txt"),
        (pascal("cat") | pascal("cat", "b"), "JPEGImages/b.tif"),
    ],
)
def test_a_skipped_image_returns_once_the_file_in_its_way_is_gone(source, out, files, cause):
    def count(**options):
        return prepare.boxes(source, out=out, workers=1, **options).outputs[0].samples

    write(source, files | {cause: PNG})
    assert count(exclude=cause) == 2
    assert count(on_error="skip") == 1
    (source / cause).unlink()
    assert count(on_error="skip") == 2


def test_the_first_id_of_a_list_is_no_heading_if_it_has_an_image(source):
    files = pascal("cat") | {"JPEGImages/b.png": PNG, "ImageSets/Main/train.txt": "b\na"}
    with pytest.raises(DataError, match="lists 'b', which has no XML file"):
        objects_of(source, files)


def test_cvats_images_may_be_in_an_archive_with_a_folder_around_them(source, out):
    write(source, {"annotations.xml": task("cat")["annotations.xml"], "p/photos/a.png": PNG})
    found = classes_in(source / "annotations.xml", out, images=zipped(source / "p"))
    assert found == {"all": {"a.png": ["cat"]}}
