"""A large annotation file is decoded in pieces, which must change nothing."""

import json

import pytest

from prepare.formats.images import coco
from prepare.formats.images.coco_boxes import read_annotations
from prepare.formats.source import Member


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("extra", [None, "a}, {b", [{"a": 1}, {"b": 2}], float("nan"), "x" * 9000])
def test_pieces_give_what_the_whole_file_does(tmp_path, monkeypatch, indent, extra):
    boxes = [
        {"image_id": n % 7, "category_id": 1, "bbox": [n, 2, 3, 4], "note": extra}
        for n in range(50)
    ]
    boxes[31] |= {"category_id": 9, "segmentation": [[1, 2]]}
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(6)]
    content = {"annotations": boxes, "images": images, "categories": [{"id": 1}]}
    (path := tmp_path / "a.json").write_text(json.dumps(content, indent=indent))

    def read():
        catalog = coco.read_catalog(file := Member.at(path))
        found = read_annotations(file, catalog, {1: 0})
        return catalog.span, [v.tolist() if hasattr(v, "tolist") else v for v in found]

    _, whole = read()
    assert whole[0] == [0, 8, 15, 22, 28, 35, 42]
    assert "annotations[31]" in whole[4][3]
    monkeypatch.setattr(coco, "PIECE_BYTES", 300)
    span, pieces = read()
    assert pieces == whole
    assert (span is None) == isinstance(extra, float)
