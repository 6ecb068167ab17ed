import pickle

import cv2
import numpy as np
import pytest

import prepare
from prepare import CropBatches, Loader
from prepare.kernels.images.tones import commonest_share
from prepare.loading.images import crops

MEAN = np.float32([104, 116, 122])


def samples(cache, epochs=1, **settings):
    loader = Loader(cache, CropBatches(**settings), workers=0)
    for batch in (batch for _ in range(epochs) for batch in loader):
        assert (batch.images.dtype, batch.labels.dtype) == ("f4", "u1")
        for row, image, label in zip(batch.indices, batch.images, batch.labels, strict=True):
            yield cache[row], image.transpose(1, 2, 0), label


def plain(frame, scaled, size):
    """The whole frame, rescaled, less the mean, and padded to at least `size`."""
    image = cv2.resize(frame["image"][..., ::-1] - MEAN, scaled[::-1])
    rows, columns = (
        (2 * np.arange(m) + 1) * n // (2 * m) for n, m in zip((40, 90), scaled, strict=True)
    )
    short = np.maximum(np.subtract(size, scaled), 0)
    pads = [(n // 2, n - n // 2) for n in short]
    label = np.pad(frame["label"][np.ix_(rows, columns)], pads, constant_values=255)
    return np.pad(image, [*pads, (0, 0)]), label


def find(image, label, whole_image, whole_label):
    """Where a crop was cut, and whether it is mirrored."""
    for step in (1, -1):
        scores = cv2.matchTemplate(whole_image, image[:, ::step].copy(), cv2.TM_SQDIFF)
        top, left = np.unravel_index(scores.argmin(), scores.shape)
        window = np.s_[top : top + len(label), left : left + label.shape[1]]
        if np.allclose(whole_image[window], image[:, ::step], atol=0.01):
            assert np.array_equal(whole_label[window], label[:, ::step])
            return top, left, step
    raise AssertionError("the crop is nowhere in its frame")


@pytest.mark.parametrize("size", [(37, 88), (45, 33), (31, 135), (101, 201)])
@pytest.mark.parametrize("factors", [(1, 1), (0.7, 0.75), (1.5, 1.31), (1, 1.1), (0.3, 0.3)])
def test_a_crop_is_a_window_of_the_rescaled_frame(frames, monkeypatch, size, factors):
    monkeypatch.setattr(crops, "_factors", lambda *_: factors)
    scaled = int(40 * factors[0] + 0.5), int(90 * factors[1] + 0.5)
    places = {
        find(image, label, *plain(frame, scaled, size))
        for frame, image, label in samples(frames, 2, size=size, rescale=(0.7, 1.5))
    }
    assert {step for _, _, step in places} == {1, -1}


def test_every_position_is_drawn(frames):
    cuts = samples(frames, 12, size=(38, 88), mirror=False)
    places = {find(image, label, *plain(frame, (40, 90), (38, 88))) for frame, image, label in cuts}
    assert places == {(top, left, 1) for top in range(3) for left in range(3)}


def test_rescaling_keeps_the_aspect_within_15_percent():
    random = np.random.default_rng(0)
    factors = np.array([crops._factors((0.7, 1.5), random) for _ in range(2000)])
    assert 0.7 <= factors.min() < 0.72 < 1.48 < factors.max() <= 1.5
    assert 0.14 < abs(factors[:, 1] / factors[:, 0] - 1).max() < 0.15


def test_training_drops_an_incomplete_batch(frames):
    batches = list(Loader(frames, CropBatches()))
    assert [batch.images.shape for batch in batches] == [(5, 3, 673, 673)] * 2
    assert len({row for batch in batches for row in batch.indices}) == 10


def test_evaluation_gives_whole_frames(frames):
    settings = {"channels": "rgb", "mean": (10, 20, 30), "deviation": (2, 4, 8), "rescale": (2, 3)}
    found = list(samples(frames, train=False, **settings))
    assert [frame["name"] for frame, _, _ in found] == [frame["name"] for frame in frames]
    for frame, image, label in found:
        assert np.array_equal(image, (frame["image"] - np.float32([10, 20, 30])) / [2, 4, 8])
        assert np.array_equal(label, frame["label"])
    frame, image, _ = next(samples(frames, train=False, channels="rgb"))
    assert np.array_equal(image, frame["image"] - MEAN[::-1])


@pytest.mark.parametrize("preload", [False, True])
def test_an_encoded_cache_gives_the_same_batches(frames, frames_path, out, preload):
    path = prepare.cityscapes(frames_path.parent, store="encoded", out=out).outputs[0].path
    caches = frames, prepare.open_cache(path, preload)
    raw, encoded = (list(Loader(cache, CropBatches(size=33))) for cache in caches)
    assert pickle.dumps(raw) == pickle.dumps(encoded)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 0},
        {"size": (1, 2, 3)},
        {"size": 2.5},
        {"rescale": 2},
        {"channels": "hsv"},
        {"mean": (1, 2)},
        {"deviation": (1, 0, 1)},
        {"mean": (0.485, 0.456, 0.406)},
        {"deviation": (0.229, 0.224, 0.225)},
        {"batch_size": 12},
    ],
)
def test_refuses_settings(frames, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Loader(frames, CropBatches(**settings))


@pytest.mark.parametrize("count", [1, 5, 40])
def test_the_commonest_share_counts_repeated_rows_and_columns(count):
    random = np.random.default_rng(count)
    labels = random.choice(np.uint8([0, 0, 0, 3, 255]), (9, 13))
    labels.flags.writeable = False
    rows, columns = (np.sort(random.integers(n, size=count)).astype("u4") for n in labels.shape)
    counts = np.bincount(labels[np.ix_(rows, columns)].ravel(), minlength=256)[:255]
    expected = counts.max() / counts.sum() if counts.any() else 1
    assert commonest_share(labels, rows, columns, 255) == expected
