import numpy as np
import pytest
from PIL import Image

from prepare import FaceBatches, Loader, PairBatches, open_cache


def planes(pixels):
    return pixels.astype(np.float32).transpose(2, 0, 1) / np.float32(127.5) - 1


def resized(pixels, side):
    large = [Image.fromarray(plane).resize((side, side), Image.BICUBIC) for plane in planes(pixels)]
    return np.clip(large, -1, 1)


@pytest.fixture
def faces(faces_path):
    return open_cache(faces_path)


@pytest.mark.parametrize(("channels", "step"), [("rgb", 1), ("bgr", -1)])
def test_evaluation_is_every_face_unchanged(faces, channels, step):
    kind = FaceBatches(train=False, batch_size=8, channels=channels, resize=120, cutout=16)
    batches = list(Loader(faces, kind))
    expected = [planes(sample["image"])[::step] for sample in faces]
    np.testing.assert_array_equal(np.concatenate([batch.images for batch in batches]), expected)
    assert (
        np.concatenate([batch.labels for batch in batches]).tolist() == faces.flat("label").tolist()
    )


def test_training_mirrors_crops_and_cuts_out(faces):
    loader, seen = Loader(faces, FaceBatches(batch_size=7, resize=120, cutout=16)), []
    assert len(loader) == 4
    for batch in (batch for _ in range(3) for batch in loader):
        assert batch.labels.tolist() == (batch.indices // 10).tolist()
        for image, row in zip(batch.images, batch.indices, strict=True):
            large = resized(faces[row]["image"], 120)
            hole = (image == -1).all(axis=0)
            ((top, left, step),) = (
                (top, left, step)
                for top, left in np.ndindex(9, 9)
                for step in (1, -1)
                if (
                    (abs(large[1, top : top + 112, left : left + 112][:, ::step] - image[1]) < 1e-3)
                    | hole
                ).all()
            )
            seen.append((top, left, step, hole.sum()))
    tops, lefts, steps, holes = zip(*seen, strict=True)
    assert set(tops) == set(lefts) == set(range(9))
    assert abs(sum(steps)) < 30
    assert 64 <= min(holes) < np.median(holes) == 256


def test_another_size_is_resized(faces):
    batch = next(iter(Loader(faces, FaceBatches(train=False, size=56, channels="bgr"))))
    np.testing.assert_allclose(batch.images[0], resized(faces[0]["image"], 56)[::-1], atol=1e-4)


def test_a_pair_gives_four_images(pairs_path):
    pairs = open_cache(pairs_path)
    first, last = Loader(pairs, PairBatches())
    assert (len(first), len(last)) == (32, 8)
    left, right = planes(pairs[33]["left"]), planes(pairs[33]["right"])
    np.testing.assert_array_equal(last.images[1], [left, left[..., ::-1], right, right[..., ::-1]])
    assert (last.same[:2].tolist(), last.fold[:2].tolist()) == ([True, False], [8, 8])
    rows = np.concatenate([batch.indices for batch in Loader(pairs, PairBatches(train=True))])
    assert rows.tolist() != sorted(rows) == list(range(40))


def test_each_kind_needs_its_own_cache(faces, pairs_path):
    with pytest.raises(ValueError, match="PairBatches needs a column 'same'"):
        Loader(faces, PairBatches())
    with pytest.raises(ValueError, match=r"'image'.* It suits PairBatches"):
        Loader(open_cache(pairs_path), FaceBatches())
    with pytest.raises(ValueError, match="only 30 samples"):
        Loader(faces, FaceBatches())
    with pytest.raises(ValueError, match="resize must be a whole number, 112 or more"):
        FaceBatches(resize=100)
