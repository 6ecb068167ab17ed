"""`ImageBatches`, beside torchvision's transforms."""

import numpy as np
import pytest
from PIL import Image

import prepare
from prepare import ImageBatches, Loader
from prepare.loading.images import classification

SIZES = (375, 500), (501, 333), (90, 61), (256, 259), (40, 900), (1, 1)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Noise, in which a shift by a fraction of a pixel shows."""
    folder = tmp_path_factory.mktemp("classes")
    for number, size in enumerate(SIZES):
        (folder / str(number)).mkdir()
        noise = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(noise).save(folder / f"{number}/x.bmp")
    return prepare.open_cache(prepare.images(folder, workers=1).outputs[0].path)


def first_batch(cache, **settings):
    return next(iter(Loader(cache, ImageBatches(batch_size=len(cache), **settings), workers=0)))


@pytest.mark.parametrize(
    ("size", "resize", "side"), [(224, None, 256), (99, None, 113), (224, 232, 232)]
)
def test_evaluation_is_torchvisions(cache, size, resize, side):
    transforms = pytest.importorskip("torchvision.transforms")
    shade = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = [transforms.Resize(side), transforms.CenterCrop(size), transforms.ToTensor(), shade]
    batch = first_batch(cache, train=False, size=size, resize=resize)
    assert batch.labels.tolist() == list(range(len(SIZES)))
    for ours, sample in zip(batch.images, cache, strict=True):
        theirs = transforms.Compose(steps)(Image.fromarray(sample["image"])).numpy()
        assert abs(ours - theirs).max() < 1.1 / 57  # Pillow rounds after each axis.


def test_a_training_crop_is_pillows_and_half_are_mirrored(cache, monkeypatch):
    monkeypatch.setattr(classification, "draw_crop", lambda *_: (31, 17, 60, 201))
    batch = first_batch(cache.subset([0] * 40), size=(96, 80), dtype="uint8")
    crop = Image.fromarray(cache[0]["image"][31:91, 17:218]).resize((80, 96), Image.BILINEAR)
    theirs = np.asarray(crop, int).transpose(2, 0, 1)
    plain, mirrored = (
        int((abs(batch.images - own).max(axis=(1, 2, 3)) <= 1).sum())
        for own in (theirs, theirs[..., ::-1])
    )
    assert (plain + mirrored, min(plain, mirrored) > 10) == (40, True)


@pytest.mark.parametrize("size", [(375, 500), (500, 120), (20, 900)])
def test_crops_have_torchvisions_distribution(size):
    transforms, torch = pytest.importorskip("torchvision.transforms"), pytest.importorskip("torch")
    torch.manual_seed(0)
    random, image, draws = np.random.default_rng(0), torch.empty(3, *size), range(2000)
    ours = np.array([classification.draw_crop(size, (0.08, 1), random) for _ in draws])
    draw = transforms.RandomResizedCrop.get_params
    theirs = np.array([draw(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in draws])
    assert (ours[:, :2] + ours[:, 2:] <= size).all()
    for one, other in zip(np.sort(ours.T), np.sort(theirs.T), strict=True):
        gaps = one.searchsorted(one, "right") - other.searchsorted(one, "right")
        assert abs(gaps).max() < 0.06 * len(draws)  # Kolmogorov and Smirnov's test, at 0.001.


def test_jitter_changes_only_training(cache):
    for train in (False, True):
        plain, jittered = (
            first_batch(cache.subset([5]), train=train, jitter=jitter).images
            for jitter in (False, True)
        )
        assert np.allclose(plain, jittered, atol=1e-3) != train


def test_a_cache_without_labels(cache, frames, tmp_path):
    Image.new("L", (9, 5)).save(tmp_path / "x.png")
    path = prepare.images(tmp_path, layout="folders", workers=1).outputs[0].path
    batch = first_batch(prepare.open_cache(path), train=False, size=(8, 20))
    assert (batch.images.shape, batch.labels) == ((1, 3, 8, 20), None)
    with pytest.raises(ValueError, match="needs a column 'label' with a whole number"):
        first_batch(frames)


@pytest.mark.parametrize(
    "settings", [{"area": (0, 1)}, {"area": 0.5}, {"resize": 200}, {"mean": (0.4, 0.5, 0.6)}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=f"^{min(settings)}"):
        ImageBatches(**settings)
