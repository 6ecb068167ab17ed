"""Real sets, against the values that each format's own tools give."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import prepare
from tests.annotated_sets import masks_of, pixel_boxes
from tests.running import dsprep


def digest(pixels):
    return hashlib.sha256(np.ascontiguousarray(pixels, np.uint8)).hexdigest()


def converted(samples, name, out):
    """Each cache's samples, with what is expected of them."""
    case = json.loads((samples / "annotated/expected.json").read_text())["sets"][name]
    said = dsprep(*case["arguments"], "-o", out, "--json", "-j", 1, cwd=samples / "annotated")
    outputs = json.loads(said.stdout)["outputs"]
    assert {output["split"] for output in outputs} == set(case["splits"])
    for output in outputs:
        cache, images = prepare.open_cache(output["path"]), case["splits"][output["split"]]
        assert (cache.manifest["class_names"], len(cache)) == (case["class_names"], len(images))
        if "flip_idx" in case:
            assert cache.manifest["details"]["joints"][0]["flips"] == case["flip_idx"]
        by_stem = {Path(name).stem: own for name, own in images.items()}
        for sample in cache:
            name = Path(sample["name"])
            yield cache, sample, by_stem.get(name.name) or by_stem[name.stem]


@pytest.mark.parametrize(
    "name",
    ["yolo-boxes", "yolo-polygons", "voc", "coco", "coco-keypoints", "labelme", "labelme-shapes"],
)
def test_objects(samples, name, out):
    for cache, sample, expected in converted(samples, name, out):
        objects = expected["objects"]
        assert sample["size"].tolist() == expected["size"]
        assert [cache.manifest["class_names"][n] for n in sample["classes"]] == [
            o["class"] for o in objects
        ]
        assert sample["crowd"].tolist() == [each.get("crowd", False) for each in objects]
        assert np.allclose(pixel_boxes(sample), [each["box"] for each in objects], atol=0.01)
        for number, each in enumerate(objects):
            if "pixels" in each:
                assert digest(masks_of(sample)[number]) == each["mask_sha256"]
            if "keypoints" in each:
                joints = sample["keypoints"][number] * (*expected["size"][::-1], 1)
                assert np.allclose(joints.ravel(), np.ravel(each["keypoints"]), atol=0.01)


@pytest.mark.parametrize("name", ["labelme, painted", "labelme-shapes, painted"])
def test_label_maps(samples, name, out):
    for _, sample, expected in converted(samples, name, out):
        assert digest(sample["label"]) == expected["label_sha256"]


def test_a_class_that_the_yaml_lacks(samples, out):
    said = dsprep("boxes", samples / "annotated/yolo-faulty", "-o", out, code=1).stderr
    assert "c5f55fdad5dfb1a1e0611e73c0f930b7.txt, line 1: the class 3 is not in data.yaml" in said
    assert "Left out the val split" in said
    assert "1 labelled image that no split names: validate/" in said
