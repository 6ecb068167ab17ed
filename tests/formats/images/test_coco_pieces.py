"""A large annotation file is decoded in pieces, which must change nothing."""

import json

import pytest

from prepare.formats.images.annotations import coco
from prepare.formats.images.annotations.coco_boxes import read_annotations, sides_of
from prepare.formats.source import Member


@pytest.mark.parametrize(
    "order", ["annotations images categories", "categories images annotations"]
)
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("extra", [None, "a}, {b", [{"a": 1}, {"b": 2}], float("nan"), "x" * 9000])
def test_pieces_give_what_the_whole_file_does(tmp_path, monkeypatch, order, indent, extra):
    boxes = [
        {"image_id": n % 7, "category_id": 1, "bbox": [n, 2, 3, 4], "note": extra}
        for n in range(50)
    ]
    boxes[31] |= {"category_id": 9, "segmentation": [[1, 2]]}
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(6)]
    content = {"annotations": boxes, "images": images, "categories": [{"id": 1}]}
    content = {name: content[name] for name in order.split()}
    (path := tmp_path / "a.json").write_text(json.dumps(content, indent=indent))

    def read():
        catalog = coco.read_catalog(file := Member.at(path))
        return catalog.span, read_annotations(file, catalog, {1: 0})

    _, whole = read()
    assert [len(sides_of(own)) for own in whole.boxes] == [8, 7, 7, 6, 7, 7]
    assert "annotations[31]" in whole.faults[3]
    monkeypatch.setattr(coco, "PIECE_BYTES", 300)
    span, pieces = read()
    assert pieces._replace(shapes=[]) == whole._replace(shapes=[])
    texts = [[json.loads(bytes(own)) for own in each.shapes] for each in (pieces, whole)]
    assert texts[0] == texts[1]
    assert span


@pytest.mark.parametrize(
    "text",
    [
        '{"info": {"annotations": [{"a": 1}]}, IMAGES, "annotations": [BOX], CLASSES}',
        '{"annotations": [BOX], "others": [BOX, BOX], IMAGES, CLASSES}',
        '{IMAGES, "annotations": [BOX], CLASSES, "others": [BOX, BOX]}',
        '{IMAGES, CLASSES, "info": {"annotations": [BOX, BOX], "info": 1}, "annotations": [BOX]}',
        '{"annotations": [BOX, BOX], IMAGES, CLASSES, "annotations": [BOX]}',
    ],
)
def test_only_the_files_own_annotations_are_read(tmp_path, monkeypatch, text):
    monkeypatch.setattr(coco, "PIECE_BYTES", 20)
    text = text.replace("BOX", '{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}')
    text = text.replace("IMAGES", '"images": [{"id": 1, "file_name": "a.jpg"}]')
    (path := tmp_path / "a.json").write_text(text.replace("CLASSES", '"categories": [{"id": 1}]'))
    catalog = coco.read_catalog(file := Member.at(path))
    assert (len(catalog.images), len(catalog.categories)) == (1, 1)
    assert sides_of(*read_annotations(file, catalog, {1: 0}).boxes).tolist() == [[1, 2, 3, 4]]
