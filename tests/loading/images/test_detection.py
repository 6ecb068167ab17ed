import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import prepare
from prepare import DetectionBatches, Loader, open_cache
from prepare.formats.images.annotations import coco as annotation_file
from prepare.formats.images.annotations.coco_boxes import read_annotations, sides_of
from prepare.formats.source import Member
from prepare.kernels.images.warp import CUBIC, LINEAR, warp
from prepare.loading.images.detection import draw_window
from prepare.loading.images.pixels import colour_matrix

RANDOM = np.random.default_rng(0)


def warped(pixels, window, size, colours=None, light=(1, 1), mirror=False, filter=LINEAR):
    out, flat = np.empty((3, *size), np.float32), pixels.reshape(len(pixels), -1)
    flat.flags.writeable = False
    colours = np.eye(3, dtype=np.float32) if colours is None else colours
    shade, place = np.float32([[0] * 3, [1] * 3]), (0, 0, *size[::-1])
    warp(
        flat,
        tuple(map(float, window)),
        place,
        filter,
        mirror,
        colours,
        tuple(np.float32(light)),
        shade,
        out,
    )
    return out


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(("filter", "theirs"), [(LINEAR, Image.BILINEAR), (CUBIC, Image.BICUBIC)])
def test_resizes_as_pillow_does(seed, filter, theirs):
    random = np.random.default_rng(seed)
    (height, width), size = random.choice([1, 2, 7, 40, 333], (2, 2)).tolist()
    pixels = random.integers(256, size=(height, width, 3), dtype=np.uint8)
    window = (0, 0, 1, 1) if seed % 2 else (*random.uniform(0, 0.3, 2), *random.uniform(0.6, 1, 2))
    box = np.multiply(window, (width, height) * 2).tolist()
    planes = [Image.fromarray(plane) for plane in np.float32(pixels).transpose(2, 0, 1)]
    expected = np.array([plane.resize(size[::-1], theirs, box) for plane in planes]).clip(0, 255)
    np.testing.assert_allclose(warped(pixels, window, size, filter=filter), expected, atol=0.02)
    np.testing.assert_allclose(
        warped(pixels, window, size, mirror=True, filter=filter), expected[..., ::-1], atol=0.02
    )


def test_colours_are_clamped_after_each_step():
    red, colours = np.uint8([[[200, 30, 30]]]), colour_matrix(9, 1.25)
    turned = warped(red, (0, 0, 1, 1), (1, 1), colours).ravel()
    assert np.rint(turned).tolist() == [222, 29, 0]
    lit = warped(red, (0, 0, 1, 1), (1, 1), colours, (1.0625, 0.75)).ravel()
    np.testing.assert_allclose(lit, 1.0625 * (128 + 0.75 * (turned - 128)), 1e-6)


def test_windows_follow_the_rules():
    boxes = np.array([[0.1, 0.1, 0.3, 0.4], [0.2, 0.1, 0.35, 0.3]])
    windows = np.array([draw_window(boxes, RANDOM) for _ in range(2000)])
    sides = windows[:, 2:] - windows[:, :2]
    assert 0.3 <= sides.min() < 0.31
    assert 0 <= windows.min() < windows.max() <= 1
    assert 0.5 <= (sides[:, 0] / sides[:, 1]).min() < 1.9 < (sides[:, 0] / sides[:, 1]).max() <= 2
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert ((windows[:, None, :2] < centres) & (centres < windows[:, None, 2:])).all(2).any(1).all()
    assert draw_window(boxes[:0], RANDOM) == (0, 0, 1, 1)


def test_nearly_half_of_real_images_stay_whole(samples):
    file = Member.at(samples / "coco/annotations_only/coco_50_val2017.json")
    images, categories, _ = catalog = annotation_file.read_catalog(file)
    found = read_annotations(file, catalog, {c.id: 0 for c in categories})
    whole = []
    for image, boxes in zip(images, map(sides_of, found.boxes), strict=True):
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        corners /= (image.width, image.height) * 2
        whole += [draw_window(corners, RANDOM) == (0, 0, 1, 1) for _ in range(200)]
    assert np.mean(whole) == pytest.approx(0.46, abs=0.02)


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    """Black images with a red rectangle of class 0 and a blue one of class 1. One is empty."""
    root, images, annotations = tmp_path_factory.mktemp("rectangles"), [], []
    for id in range(9):
        pixels = np.zeros((*RANDOM.integers(150, 400, 2), 3), np.uint8)
        height, width, _ = pixels.shape
        for label in (0, 1) * bool(id):
            x, y = int(RANDOM.integers(20)) + label * width // 2, int(RANDOM.integers(height // 2))
            w, h = int(RANDOM.integers(30, width // 2 - 25)), int(RANDOM.integers(30, height // 2))
            pixels[y : y + h, x : x + w, 2 * label] = 255
            about = {"id": len(annotations) + 1, "area": w * h, "iscrowd": label * (id % 2)}
            annotations.append(
                {"image_id": f"i{id}", "category_id": 9 - label, "bbox": [x, y, w, h], **about}
            )
        Image.fromarray(pixels).save(root / f"{id}.png")
        images.append({"id": f"i{id}", "file_name": f"{id}.png", "height": height, "width": width})
    content = {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 9}, {"id": 8}],
    }
    (root / "result.json").write_text(json.dumps(content))
    return root


def cache_of(root, **settings):
    return open_cache(prepare.coco(root, **settings).outputs[0].path)


def test_boxes_stay_on_their_objects(rectangles):
    loader = Loader(cache_of(rectangles), DetectionBatches(batch_size=4, size=(240, 300)))
    checked = 0
    for batch in (batch for _ in range(25) for batch in loader):
        assert batch.images.shape == (4, 3, 240, 300)
        assert 0 <= batch.images.min() <= batch.images.max() <= 1
        for image, targets in zip(batch.images, batch.targets, strict=True):
            assert (targets[targets[:, 4] < 0] == -1).all()
            for x, y, w, h, label in targets[targets[:, 4] >= 0]:
                colour = image[2 * int(label)] - image[2 - 2 * int(label)]
                rows, columns = np.nonzero(colour > colour.max() / 2)
                drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                np.testing.assert_allclose(drawn, (x, y, x + w, y + h), atol=1.01)
                checked += 1
    assert checked > 250


def test_the_canvas_is_the_mean(rectangles):
    kind = DetectionBatches(batch_size=9, crop=False, jitter=False, mean=(10, 20, 30), deviation=2)
    (batch,) = Loader(cache_of(rectangles), kind)
    empty = batch.images[batch.indices.tolist().index(0)]
    assert np.unique(empty[1]).tolist() == [-10, 0]
    assert 0.25 <= (empty[1] != 0).mean() < 1


@pytest.mark.parametrize("max_side", [None, 100])
def test_the_truth_scores_one(rectangles, max_side):
    cache, results = cache_of(rectangles, max_side=max_side), []
    for batch in Loader(cache, DetectionBatches(train=False, batch_size=4, size=(200, 320))):
        targets = batch.targets
        results += batch.coco_results(targets[..., :4], targets[..., 4], np.ones(targets.shape[:2]))
    truth = COCO(rectangles / "result.json")
    for result, annotation in zip(results, truth.dataset["annotations"], strict=True):
        np.testing.assert_allclose(result["bbox"], annotation["bbox"], atol=1e-3)
    score = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), "bbox")
    score.evaluate(), score.accumulate(), score.summarize()
    assert score.stats[0] == pytest.approx(1)


def test_the_truth_of_real_images_scores_one(samples, out):
    root = samples / "coco/coco2017"
    (batch,) = Loader(cache_of(root, out=out), DetectionBatches(train=False))
    results = batch.coco_results(
        batch.targets[..., :4], batch.targets[..., 4], batch.targets[..., 0]
    )
    truth = COCO(root / "annotations/instances_val2017.json")
    score = COCOeval(truth, truth.loadRes(results), "bbox")
    score.evaluate(), score.accumulate(), score.summarize()
    assert score.stats[0] == pytest.approx(1)


def test_evaluation_and_its_settings(rectangles):
    cache = cache_of(rectangles)
    first, *rest = Loader(cache, DetectionBatches(train=False, batch_size=1, crowd=False))
    assert first.targets.tolist() == [[[-1] * 5]]
    assert first.image_ids.tolist() == ["i0"]
    assert [batch.targets.shape[1] for batch in rest] == [1, 2] * 4
    assert first.coco_results([[]], [[]], [[]]) == []
    with pytest.raises(ValueError, match="from 0 to 1, got 2"):
        first.coco_results([[[0, 0, 1, 1]]], [[2]], [[1]])
    with pytest.raises(ValueError, match=r"got \(1, 4\), \(1,\) and \(1, 1\)"):
        first.coco_results([[[0, 0, 1, 1]]], [[0]], [[[1]]])
    with pytest.raises(ValueError, match="train=False"):
        next(iter(Loader(cache, DetectionBatches(batch_size=1)))).coco_results([], [], [])


def test_tensors_leave_text_ids_alone(rectangles):
    torch = pytest.importorskip("torch")
    (batch,) = Loader(cache_of(rectangles), DetectionBatches(train=False), tensors=True)
    scores = torch.ones(batch.targets.shape[:2], requires_grad=True)
    assert (
        batch.coco_results(batch.targets[..., :4], batch.targets[..., 4], scores)[0]["image_id"]
        == "i1"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 0},
        {"expand": 0.5},
        {"expand": True},
        {"mean": 0.5},
        {"deviation": (1, 2)},
        {"batch_size": 0},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DetectionBatches(**settings)
