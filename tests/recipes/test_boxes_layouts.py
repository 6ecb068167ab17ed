"""Pascal VOC, LabelMe and CVAT, and COCO's outlines and keypoints."""

import base64

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_masks

import prepare
from prepare import DataError
from prepare.formats.images.annotations.painting import covered_by, problem_of, runs_of
from tests.annotated_sets import (
    PNG,
    SIZE,
    caches_of,
    coco,
    cvat,
    labelme,
    masks_of,
    objects_of,
    shape,
    voc,
)
from tests.mask_sets import converted, encoded, write

CAT_XML, CAT = voc(("cat", (3, 4, 10, 12))), [("cat", 2, 3, 10, 12)]
SQUARE = [[2, 2], [5, 2], [5, 5], [2, 5]]
FLAT = np.ravel(SQUARE).tolist()
SIDES = "left", "right"
BOX = '<box label="cat" xtl="2" ytl="3" xbr="10" ybr="12"/>'


@pytest.mark.parametrize(
    ("xml", "image", "split"),
    [
        ("Annotations/a.xml", "JPEGImages/a.png", "all"),
        ("annotations/train/a.XML", "Images/train/A.PNG", "train"),
        ("Valid/a.xml", "Valid/a.png", "valid"),
        ("Annotations/other.xml", "JPEGImages/a.png", "all"),
    ],
)
def test_voc_pairs(source, xml, image, split):
    files = {xml: voc(("cat", (3, 4, 10, 12)), filename="a.png"), image: PNG}
    files |= {"SegmentationClass/a.png": PNG, "build.xml": "<project/>"}
    assert objects_of(source, files) == {split: {image: CAT}}


def test_voc_objects(source):
    part = "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
    xml = voc(("b", (0, 1, "4,5", 4), part), ("B", (7, 7, 7, 7), "<difficult>1</difficult>"))
    found = objects_of(source, {"a.xml": xml.encode("utf-16"), "a.png": PNG})
    assert found["all"]["a.png"] == [("b", 0, 0, 4.5, 4), ("B", 6, 6, 7, 7)]
    cache = caches_of(source)["all"]
    assert (cache.manifest["class_names"], cache[0]["crowd"].tolist()) == (
        ["B", "b"],
        [False, True],
    )


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (voc(("cat", (3, "", 10, 12))), r"a\.xml, line 4: expected a number for <ymin>"),
        (voc(("", (3, 4, 10, 12))), "line 4: expected a <name>"),
        (voc(("cat", (0.1, 0.2, 0.5, 0.6))), "corners in pixels"),
        (CAT_XML[:-5], "not XML, or cut short"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "a.png">]>' + voc(("&e;", (1, 1, 2, 2))), "DOCTYPE"),
        (voc(size=(40, 80)), "the annotations say 80 x 40"),
    ],
)
def test_bad_xml(source, xml, words):
    with pytest.raises(DataError, match=words):
        objects_of(source, {"a.xml": xml, "a.png": PNG})


def voc_set(**lists):
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    for name in "abc":
        files |= {f"Annotations/{name}.xml": voc((name, (3, 4, 9, 9))), f"images/{name}.png": PNG}
    return files


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "a\r\n", "val": "b", "trainval": "a\nb", "a_train": "c -1"}, ["a", "b"]),
        ({"trainval": "a\nb", "val": "images/b.png"}, ["a", "b"]),
        ({"val": "\ufeffb\n\n"}, ["ac", "b"]),
    ],
)
def test_voc_lists(source, lists, expected):
    found = objects_of(source, voc_set(**lists))
    assert list(found) == ["train", "val"]
    assert ["".join(own[0][0] for own in split.values()) for split in found.values()] == expected


def test_voc_lists_that_are_wrong(source):
    with pytest.raises(DataError, match="train and val share images"):
        objects_of(source, voc_set(train="a\nb", val="b"))
    with pytest.raises(DataError, match="lists 'd', which has no XML file"):
        objects_of(source, voc_set(train="a\nd", val="b"))


def test_one_split_keeps_the_numbers_of_all(source):
    cache = caches_of(source, voc_set(train="a\nb", val="c"), split="val")["val"]
    assert (cache.manifest["class_names"], cache[0]["classes"].tolist()) == (["a", "b", "c"], [2])


def test_two_formats_need_a_choice(source):
    files = {"a.xml": CAT_XML, "a.json": labelme(), "a.png": PNG}
    with pytest.raises(DataError, match="Choose with"):
        objects_of(source, files)
    assert objects_of(source, layout="voc") == {"all": {"a.png": CAT}}


def test_labelme_finds_its_image(source, caplog):
    square, data = shape("cat", SQUARE), base64.b64encode(PNG).decode()
    files = {
        "json/x.json": labelme(square, path="..\\pictures\\a.png"),
        "pictures/a.png": PNG,
        "b.json": labelme(square, path="D:\\gone.png"),
        "b.png": PNG,
        "c.json": labelme(square, path="gone.png", imageData=data),
        "d.png": PNG,
        "settings.json": "{}",
    }
    cache = caches_of(source, files)["all"]
    assert cache.flat("name").tolist() == ["b.png", "c.json", "pictures/a.png"]
    assert cache[1]["image"].shape == (*SIZE, 3)
    assert "1 image without annotations: d.png" in caplog.text
    with pytest.raises(DataError, match=r"e\.json, line 1: not JSON"):
        caches_of(source, {"e.json": labelme(square)[:-9]})


def test_labelme_groups(source):
    shapes = [
        shape("cat", SQUARE, group_id=0),
        shape("dog", SQUARE, group_id=0),
        shape("cat", [[15.9, 12.9], [10.5, 10.5]], "rectangle", group_id=0),
        shape("__ignore__", SQUARE),
        shape("tail", [[1, 1], [9, 9]], "line"),
    ]
    files = {"a.json": labelme(*shapes), "a.png": PNG}
    assert objects_of(source, files)["all"]["a.png"] == [
        ("cat", 2, 2, 15.9, 12.9),
        ("dog", 2, 2, 5, 5),
    ]
    cache = caches_of(source)["all"]
    assert cache.manifest["class_names"] == ["cat", "dog"]
    assert [mask.sum() for mask in masks_of(cache[0])] == [16 + 6 * 3, 16]
    counts = cache.manifest["counts"]["repairs"]
    assert counts == {"shapes_dropped": 1, "boxes_of_ignored_classes": 1}
    found, manifest = converted(source, out=source.parent / "painted")
    assert manifest["class_names"] == ["_background_", "cat", "dog", "tail"]
    assert found["all"]["a"]["label"][[12, 3, 19], [15, 3, 39]].tolist() == [1, 3, 0]


def test_a_labelme_patch_may_stick_out(source):
    patch = base64.b64encode(encoded(np.uint8([[0, 1, 1], [0, 0, 1]]), "PNG")).decode()
    files = {"a.json": labelme(shape("cat", [[38, -1], [40, 0]], "mask", mask=patch)), "a.png": PNG}
    sample = caches_of(source, files)["all"][0]
    assert not masks_of(sample)[0].any()
    assert objects_of(source)["all"]["a.png"] == [("cat", 39, 0, 40, 1)]


def test_cvat_shapes(source):
    elements = [
        BOX,
        '<box label="dog" xtl="10" ytl="8" xbr="20" ybr="12" rotation="90"/>',
        '<polygon label="dog" points="2,2;5,2;5,5;2,5" z_order="1"/>',
        '<mask label="cat" left="30" top="5" width="3" height="2" rle="1, 2, 3"/>',
        '<ellipse label="cat" cx="30" cy="12" rx="4" ry="2" rotation="90"/>',
        '<polyline label="cat" points="1,1;2,2"/>',
    ]
    files = {"annotations.xml": cvat({'name="a.png"': elements}), "images/a.png": PNG}
    assert objects_of(source, files)["all"]["images/a.png"] == [
        *CAT,
        ("dog", 13, 5, 17, 15),
        ("dog", 2, 2, 5, 5),
        ("cat", 31, 5, 33, 6),
        ("cat", 28, 8, 32, 16),
    ]
    cache = caches_of(source)["all"]
    assert cache.manifest["class_names"] == ["dog", "cat"]
    assert [mask.sum() for mask in masks_of(cache[0])[:4]] == [72, 40, 9, 2]
    label = converted(source, out=source.parent / "painted")[0]["all"]["images/a"]["label"]
    assert label[[4, 8], 3].tolist() == [1, 2]


def test_cvat_subsets_and_skeletons(source):
    labels = "<label><name>cat</name></label><label><name>day</name><type>tag</type></label>"
    labels += "".join(f"<label><name>{s}_ear</name><parent>cat</parent></label>" for s in SIDES)
    skeleton = (
        '<skeleton label="cat"><points label="right_ear" points="8,4" occluded="1"/>'
        '<points label="left_ear" points="4,2"/></skeleton>'
    )
    images = {'name="a.png" subset="Train"': [skeleton], 'name="a" subset="val"': [BOX]}
    files = {"annotations.xml": cvat(images, labels)}
    caches = caches_of(source, files | {"images/Train/a.png": PNG, "images/val/a.PNG": PNG})
    assert (list(caches), caches["val"].manifest["class_names"]) == (["train", "val"], ["cat"])
    assert np.allclose(caches["train"][0]["keypoints"], [[[0.1, 0.1, 2], [0.2, 0.2, 1]]])
    assert caches["train"].manifest["details"]["joints"][0]["flips"] == [1, 0]


def test_cvat_errors_have_their_line_and_an_edit_redoes_one_image(source, out):
    images = {f'name="{name}.png"': [BOX] for name in "bc"}
    write(source, {"annotations.xml": cvat(images)} | {f"images/{n}.png": PNG for n in "abc"})
    prepare.boxes(source, out=out)
    write(source, {"annotations.xml": cvat({'name="a.png"': [BOX]} | images)})
    (output,) = prepare.boxes(source, out=out).outputs
    assert (output.converted, output.reused) == (1, 2)
    images['name="c.png"'].append(BOX.replace("cat", "cow"))
    with pytest.raises(DataError, match=r"annotations\.xml, line 8: the class 'cow' is not in"):
        objects_of(source, {"annotations.xml": cvat(images)})
    with pytest.raises(DataError, match="tracks of a video"):
        objects_of(source, {"annotations.xml": "<annotations><track/></annotations>"})


def test_cocos_outlines(source):
    runs = {"size": SIZE, "counts": [21, 2, 777]}
    outlines = [FLAT], FLAT, [FLAT, [1, 1, 2, 2]], [], None, runs
    cache = caches_of(source, coco(*({"segmentation": each} for each in outlines)))["default"]
    masks = masks_of(cache[0])
    assert [mask.sum() for mask in masks] == [9, 9, 9, 9, 9, 2]
    assert np.argwhere(masks[-1]).tolist() == [[1, 1], [2, 1]]
    assert cache.manifest["counts"]["boxes"]["with_outline"] == 4


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd count"),
        ({"segmentation": [[0.1, 0.1, 0.2, 0.1, 0.2, 0.2]]}, "in fractions"),
        ({"segmentation": [[1, 1, 1e9, 1, 2, 2]]}, "far outside"),
        ({"segmentation": {"size": [40, 20], "counts": [800]}}, "its mask is 20 x 40"),
        ({"segmentation": {"size": SIZE, "counts": [801]}}, "do not add up"),
        ({"segmentation": {"size": SIZE, "counts": "1o"}}, "do not add up"),
        ({"keypoints": [1, 2, 0.7]}, "a visibility of 0, 1 or 2"),
    ],
)
def test_bad_outlines_and_keypoints_have_a_remedy(source, more, words):
    with pytest.raises(DataError, match=f"result.json, a.png, annotation 1: .*{words}"):
        caches_of(source, coco(more))
    assert len(caches_of(source, boxes_only=True)["default"][0]["boxes"]) == 1


def test_an_edited_outline_is_noticed(source, out):
    for right in (5, 8):
        polygon = [2, 2, right, 2, right, 5, 2, 5, *[2, 2] * right]
        sample = caches_of(source, coco({"segmentation": [polygon]}))["default"][0]
        assert masks_of(sample)[0].sum() == 3 * (right - 2)


def test_cocos_crowds_are_painted_void_and_plain_boxes_are_refused(source, out):
    crowd = {"iscrowd": 1, "segmentation": {"size": SIZE, "counts": [0, 1, 799]}}
    found, _ = converted(write(source, coco({"segmentation": [FLAT]}, crowd)), out=out)
    assert found["default"]["a"]["label"][[0, 3, 9], [0, 3, 9]].tolist() == [255, 1, 0]
    with pytest.raises(DataError, match="no outlines to paint"):
        converted(write(source, coco({})), out=out)


@settings(deadline=None, derandomize=True, max_examples=50)
@given(arrays(bool, (37, 50)))
def test_runs_are_read_as_pycocotools_writes_them(pixels):
    runs = runs_of(pixels)
    assert problem_of(runs, pixels.shape) is None
    assert (covered_by([runs], "coco", pixels.shape) == pixels).all()
    assert coco_masks.area({"size": runs.size, "counts": runs.counts}) == pixels.sum()
