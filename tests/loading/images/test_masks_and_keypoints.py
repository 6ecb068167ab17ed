import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import prepare
from prepare import DetectionBatches, Loader, open_cache
from prepare.recipes.previews import sheet_of
from tests.annotated_sets import PNG, caches_of, coco, labelme, masks_of, shape
from tests.running import ROOT
from tests.scoring import scores_of, truth_as_results, write_figures

BOTH = DetectionBatches(masks=True, keypoints=True, batch_size=4, size=(120, 150), jitter=False)


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    return write_figures(tmp_path_factory.mktemp("figures"))


def cache_of(source, out, **settings):
    return open_cache(prepare.boxes(source, out=out, workers=1, **settings).outputs[0].path)


def batches(cache, kind, epochs=6):
    loader = Loader(cache, kind, workers=0)
    return [batch for _ in range(epochs) for batch in loader]


@pytest.mark.parametrize(
    ("max_side", "settings"), [(None, {}), (120, {"keep_aspect": True, "crowd": False})]
)
def test_masks_stay_on_their_objects(figures, out, max_side, settings):
    shifts = []
    for batch in batches(cache_of(figures, out, max_side=max_side), replace(BOTH, **settings)):
        for image, targets, masks in zip(batch.images, batch.targets, batch.masks, strict=True):
            labels = targets[targets[:, 4] >= 0, 4].astype(int)
            assert (masks.dtype, masks.shape) == (bool, (len(labels), 120, 150))
            for label, mask in zip(labels, masks, strict=True):
                shares = image[2 * label]
                assert mask[shares > 0.95].all()
                assert not mask[shares < 0.05].any()
                shifts.append(np.argwhere(mask).mean(0) - np.argwhere(shares > 0.5).mean(0))
    assert len(shifts) > 50
    assert np.abs(np.mean(shifts, axis=0)).max() < 0.05


def test_joints_follow_and_a_mirror_swaps_them(figures, out):
    """The triangle's right angle is at its lower left, and the left hand is near that."""
    seen = {"mirrored": 0, "plain": 0, "cut": 0}
    for batch in batches(cache_of(figures, out), BOTH, epochs=12):
        assert batch.keypoints.dtype == np.float32
        assert batch.keypoints.shape == (*batch.targets.shape[:2], 3, 3)
        assert not batch.keypoints[batch.targets[..., 4] != 0].any()
        for n, index in np.argwhere(batch.targets[..., 4] == 0):
            _, left, right = joints = batch.keypoints[n, index]
            for x, y, _ in joints[joints[:, 2] > 0]:
                assert batch.masks[n][index, int(y), int(x)]
            if left[2] and right[2]:
                assert left[0] < right[0]
                seen["plain" if left[2] == 2 else "mirrored"] += 1
            elif not joints[0].any():
                seen["cut"] += 1
    assert min(seen.values()) > 0


def test_the_settings_change_no_other_field(figures, out):
    cache, plain = cache_of(figures, out), replace(BOTH, masks=False, keypoints=False)
    for ours, other in zip(batches(cache, BOTH, 2), batches(cache, plain, 2), strict=True):
        assert other.masks is other.keypoints is None
        assert np.array_equal(ours.images, other.images)
        assert np.array_equal(ours.targets, other.targets)


@pytest.mark.parametrize("flips", ["", "flip_idx: [1, 0]"])
def test_unpaired_joints_are_not_mirrored(tmp_path, caplog, flips):
    files = {
        "data.yaml": f"train: images\nnames: [a]\nkpt_shape: [2, 3]\n{flips}",
        "images/a.png": PNG,
        "labels/a.txt": "0 0.25 0.5 0.5 1 0.1 0.5 2 0.2 0.5 1",
    }
    (cache,) = caches_of(tmp_path / "set", files).values()
    kind = DetectionBatches(keypoints=True, batch_size=1, size=10, crop=False, expand=1)
    found = {tuple(b.keypoints.round(3).ravel().tolist()) for b in batches(cache, kind, 12)}
    assert found == {(1, 5, 2, 2, 5, 1), *[(8, 5, 1, 9, 5, 2)] * bool(flips)}
    assert ("not mirrored" in caplog.text) == (not flips)


@pytest.mark.parametrize(
    ("files", "side"),
    [
        (coco({"segmentation": [[2, 2, 5, 2, 5, 5, 2, 5]]}), 3),
        (coco({}), 3),
        ({"a.json": labelme(shape("a", [[2, 2], [5, 5]], "rectangle")), "a.png": PNG}, 4),
    ],
)
def test_a_full_mask_has_the_pixels_of_its_own_tool(tmp_path, files, side):
    (cache,) = caches_of(tmp_path / "set", files).values()
    (batch,) = Loader(cache, DetectionBatches(train=False, masks=True, size=(20, 40)))
    assert batch.masks[0].sum() == batch.masks[0][0, 2 : 2 + side, 2 : 2 + side].sum() == side**2


@pytest.mark.parametrize(
    ("max_side", "settings"), [(None, {"size": 240, "keep_aspect": True}), (100, {"size": 400})]
)
def test_the_truth_scores_one(figures, out, max_side, settings):
    results = truth_as_results(cache_of(figures, out, max_side=max_side), **settings)
    scores = scores_of(results, figures / "result.json", "bbox", "segm", "keypoints")
    assert scores == pytest.approx([1, 1, 1])


def test_the_truth_of_real_people_scores_one(samples, out):
    file = samples / "annotated/coco/annotations/person_keypoints_val2017.json"
    cache = cache_of(file, out, images=samples / "annotated/coco/val2017")
    results = truth_as_results(cache, size=640, keep_aspect=True)
    assert scores_of(results, file, "bbox", "segm", "keypoints") == pytest.approx([1, 1, 1])
    (batch,) = Loader(
        cache.subset([0]), replace(BOTH, train=False, size=tuple(cache[0]["size"].tolist()))
    )
    assert np.array_equal(batch.masks[0], masks_of(cache[0]))


def test_wrong_predictions_are_refused(figures, out):
    (batch,) = Loader(cache_of(figures, out).subset([1]), replace(BOTH, train=False))
    usual = batch.targets[..., :4], batch.targets[..., 4], [[1, 1]]
    (masks,) = batch.masks
    expected = batch.coco_results(*usual, masks=[masks])
    assert batch.coco_results(*usual, masks=[0.1 + 0.8 * masks])[0]["bbox"] == expected[0]["bbox"]
    for wrong, message in [
        ({"masks": [masks[:1]]}, r"needs masks \(2, 120, 150\), got \(1, 120, 150\)"),
        ({"masks": [masks[:, None]]}, "needs masks"),
        ({"masks": [masks * 9.0 - 4]}, "For logits"),
        ({"masks": [masks, masks]}, "masks must have 1 images"),
        ({"keypoints": batch.keypoints[..., :2]}, r"needs keypoints \(2, 3, 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            batch.coco_results(*usual, **wrong)


def own_cache(out, split="val", **more):
    def read(n):
        box = np.float32([[0.25, 0.5, 0.75, 1]])
        return {"image": np.full((8, 8, 3), n, np.uint8), "boxes": box, "classes": [n], **more}

    items = {split: range(len(split))}
    return open_cache(prepare.convert(items, read, out=out, workers=1).outputs[0].path)


def test_a_cache_of_your_own_keeps_its_ids_in_a_subset(out, caplog):
    def ids(cache):
        return [(each["image_id"], each["category_id"]) for each in truth_as_results(cache, size=8)]

    val, test = own_cache(out), own_cache(out, "test")
    assert ids(val) == [(0, 1), (1, 2), (2, 3)]
    assert ids(val.subset([2, 0])) == [(2, 3), (0, 1)]
    assert ids(open_cache([val, test]).subset([4])) == [(4, 2)]
    assert "has no outlines, so each mask is a filled box" in caplog.text
    with pytest.raises(ValueError, match="needs a column 'keypoints'"):
        Loader(val, replace(BOTH, batch_size=1))


def test_keypoints_of_your_own_must_be_fractions(out):
    kind = replace(BOTH, train=False, size=8)
    (batch,) = Loader(own_cache(out, keypoints=[[[0.5, 0.25, 2], [np.nan, 7, 0]]]), kind)
    assert batch.keypoints[0].tolist() == [[[4, 2, 2], [0, 0, 0]]]
    with pytest.raises(prepare.DataError, match=r"Row 0.*in fractions"):
        list(Loader(own_cache(out, keypoints=[[[4.0, 2, 2]]]), kind))


def test_results_of_joined_caches_need_one_set_of_ids(tmp_path):
    def cache(name, image_id, category_id):
        files = coco({"image_id": image_id, "category_id": category_id})
        content = json.loads(files["result.json"])
        content["images"][0]["id"], content["categories"][0]["id"] = image_id, category_id
        content["annotations"][0]["bbox"][0] = len(name)
        (own,) = caches_of(
            tmp_path / name / "set", files | {"result.json": json.dumps(content)}
        ).values()
        return own

    first = cache("a", 1, 7)
    results = truth_as_results(open_cache([first, cache("bb", 2, 7)]))
    assert [each["image_id"] for each in results] == [1, 2]
    for other, message in (cache("ccc", 1, 7), "same image_id"), (cache("dddd", 2, 8), "classes"):
        with pytest.raises(ValueError, match=message):
            truth_as_results(open_cache([first, other]))


def test_a_released_cache_gives_filled_boxes():
    cache = open_cache(ROOT / "tests/cache/released/coco_train2017.h5")
    (batch,) = Loader(cache, DetectionBatches(train=False, masks=True))
    areas = batch.targets[0, : len(batch.masks[0]), 2:4].prod(axis=1)
    np.testing.assert_allclose(batch.masks[0].sum(axis=(1, 2)), areas, rtol=0.1)


def test_they_become_tensors(figures, out):
    torch = pytest.importorskip("torch")
    loader = Loader(cache_of(figures, out), replace(BOTH, train=False, batch_size=8))
    ((arrays,), (batch,)) = list(loader), list(loader.torch())
    batch.to(torch.float64)
    assert [mask.dtype for mask in batch.masks] == [torch.bool] * 8
    assert batch.masks[0].shape == (0, 120, 150)
    assert batch.keypoints.dtype == torch.float64

    def results(own):
        usual = own.targets[..., :4], own.targets[..., 4], own.crowd
        return own.coco_results(*usual, masks=own.masks, keypoints=own.keypoints)

    assert results(batch) == results(arrays)


@pytest.mark.parametrize("augment", [False, True])
def test_the_preview_has_outlines_and_limbs(tmp_path, augment):
    joints = {"id": 7, "name": "a", "keypoints": ["left", "right"], "skeleton": [[1, 2]]}
    object = {
        "bbox": [0, 0, 40, 20],
        "segmentation": [[0, 0, 40, 0, 0, 20]],
        "keypoints": [16, 16, 2, 24, 16, 2],
    }
    files = coco(object, categories=[joints])

    def tiles(name, **settings):
        (tmp_path / name).mkdir()
        Image.new("RGB", (40, 20)).save(tmp_path / name / "a.png")
        (cache,) = caches_of(
            tmp_path / name, {"result.json": files["result.json"]}, **settings
        ).values()
        return np.array([tile for tile, _, _ in sheet_of(cache, augment).tiles]).astype(int)

    full, plain = tiles("full"), tiles("plain", boxes_only=True)
    added = full[plain.max(axis=3) < 60]
    assert ((added[:, 0] > 60) & (added[:, 1] < 60)).sum() > 10_000
    assert (added.min(axis=1) > 150).sum() > 40
