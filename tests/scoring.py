"""A set with outlines and joints, and COCO's scores for the truth of a cache."""

import json
import warnings

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import prepare

_PERSON = {"keypoints": ["head", "left_hand", "right_hand"], "skeleton": [[1, 2], [1, 3]]}
_TRIANGLE = np.array([[0, 0], [1, 1], [0, 1]])
_JOINTS = np.array([[0.1, 0.3], [0.1, 0.9], [0.7, 0.9]])


def write_figures(root):
    """Black images, each with a red triangle of class 0 and a blue frame of class 1, as runs.

    The first is empty, and the triangle of the second has no joints.
    """
    random, images, annotations = np.random.default_rng(0), [], []
    for id in range(8):
        height, width = size = [(180, 240), (240, 200)][id % 2]
        pixels = np.zeros((*size, 3), np.uint8)
        corner, sides = random.integers(5, (25, 70)), random.integers(60, (70, 100))
        polygon = (corner + sides * _TRIANGLE).ravel().tolist()
        joints = np.c_[corner + sides * _JOINTS, (2, 2, 1)] * (id > 1)
        frame = np.zeros(size, np.uint8, "F")
        frame[20 + id : 150, 110:190], frame[50:90, 130:160] = 1, 0
        runs = {"size": size, "counts": coco_masks.encode(frame)["counts"].decode()}
        objects = [
            ([polygon], [*corner.tolist(), *sides.tolist()], joints),
            (runs, [110, 20 + id, 80, 130 - id], 0 * joints),
        ]
        for label, (outline, box, own) in enumerate(objects if id else ()):
            encoded = outline if label else coco_masks.frPyObjects(outline, *size)[0]
            with warnings.catch_warnings():  # pycocotools predates NumPy 2's `copy` keyword.
                warnings.simplefilter("ignore", DeprecationWarning)
                pixels[..., 2 * label] = 255 * coco_masks.decode(encoded)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": 10 + id,
                    "category_id": 9 - label,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": int(label and id == 3),
                    "segmentation": outline,
                    "keypoints": own.ravel().tolist(),
                    "num_keypoints": int(np.count_nonzero(own[:, 2])),
                }
            )
        Image.fromarray(pixels).save(root / f"{id}.png")
        images.append({"id": 10 + id, "file_name": f"{id}.png", "height": height, "width": width})
    categories = [{"id": 9, "name": "person", **_PERSON}, {"id": 8, "name": "frame"}]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / "result.json").write_text(json.dumps(content))
    return root


def truth_as_results(cache, **settings):
    has_joints, results = "keypoints" in cache.manifest["columns"], []
    kind = prepare.DetectionBatches(train=False, masks=True, keypoints=has_joints, **settings)
    for batch in prepare.Loader(cache, kind, workers=0):
        boxes, classes = batch.targets[..., :4], batch.targets[..., 4]
        more = {"masks": batch.masks, "keypoints": batch.keypoints}
        results += batch.coco_results(boxes, classes, np.ones_like(classes), **more)
    return results


def scores_of(results, file, *kinds):
    scores = []
    for kind in kinds:
        truth = COCO(file)
        score = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), kind)
        if kind == "keypoints":
            score.params.kpt_oks_sigmas = score.params.kpt_oks_sigmas[: len(results[0][kind]) // 3]
        score.evaluate(), score.accumulate(), score.summarize()
        scores.append(score.stats[0])
    return scores
