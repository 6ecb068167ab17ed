"""Plain batches, and every kind of batch on subsets, joined caches and users' own columns."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest

import prepare
from prepare import Batches, DataError, Loader, open_cache
from prepare.formats.images import png

KINDS = {
    "clouds_path": prepare.PointBatches(layers=1, neighbor_limits=[5], point_limit=999),
    "frames_path": prepare.CropBatches(batch_size=2, size=50),
    "fragments_path": prepare.WindowBatches(inputs=2, outputs=1),
    "boxes_path": prepare.DetectionBatches(batch_size=2, size=40, mean=100, deviation=50),
    "faces_path": prepare.FaceBatches(batch_size=2, resize=120, cutout=9),
    "pairs_path": prepare.PairBatches(batch_size=2),
}


@pytest.fixture
def made(out):
    def made(function, count=10, name="x", **options):
        result = prepare.convert(range(count), function, out=out, name=name, workers=1, **options)
        return result.outputs[0].path

    return made


def sample(n):
    image = png.encode(np.full((2, 3 if n < 6 else n, 3), n, np.uint8))
    return {
        "name": f"é{n}",
        "label": n // 8,
        "grid": np.full((2, 2), n),
        "rows": [n] * n,
        "image": image,
    }


@pytest.fixture
def path(made):
    return made(sample, ragged="rows", images="image")


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample])
def test_each_kind_of_column(path, preload, transform):
    kind = Batches(batch_size=4, train=False, transform=transform)
    first, second, last = Loader(open_cache(path, preload), kind)
    assert set(first) == {"name", "label", "grid", "rows", "rows_offsets", "image"}
    assert (first["name"].tolist(), len(last)) == (["é0", "é1", "é2", "é3"], 2)
    assert (first["rows"].tolist(), first["rows_offsets"].tolist()) == (
        [1, 2, 2, 3, 3, 3],
        [0, 0, 1, 3, 6],
    )
    assert second["grid"][:, 0, 0].tolist() == second.indices.tolist() == [4, 5, 6, 7]
    assert first["image"].shape == (4, 2, 3, 3)
    assert [image.shape[1] for image in second["image"]] == [3, 3, 6, 7]


def test_a_transform_draws_from_the_batch_alone(path):
    def noisy(sample, rng):
        sample["grid"] += rng.integers(999)
        return {"x": sample["grid"]}

    kind = Batches(batch_size=2, columns=["grid"], transform=noisy)
    inline, threaded = (
        [b["x"].tolist() for b in Loader(open_cache(path), kind, workers=n)] for n in (0, 3)
    )
    assert inline == threaded
    assert len(np.unique(inline)) == 10


def test_an_error_names_its_row_and_leaves_no_thread(path):
    def fail(sample, rng):
        return {"x": 1 // (int(sample["grid"][0, 0]) - 7)}

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError, match=r"Row 7, 'é7', from '7', of .*x_all\.h5"):
        list(Loader(open_cache(path), Batches(batch_size=2, transform=fail)))
    assert threading.active_count() == before


def test_balanced_weights(made):
    cache = open_cache(made(lambda n: {"label": min(n // 10, 1)}, count=2000))
    labels = np.hstack([batch["label"] for batch in Loader(cache, Batches(), weights="balanced")])
    assert 0.45 < labels.mean() < 0.55
    with pytest.raises(ValueError, match="not for each class"):
        Loader(cache, Batches(), weights={0: 1, 1: 2})


def test_zeros_and_ones_are_not_taken_for_rows(made):
    cache = open_cache(made(lambda n: {"label": n % 2}, count=20))
    with pytest.raises(ValueError, match="rows == 1"):
        cache.subset(cache.flat("label"))
    joined = open_cache([cache.subset([3]), cache])
    (batch,) = Loader(joined, Batches(train=False, columns=np.array(["label"])))
    assert batch["label"].tolist() == [1, *[0, 1] * 10]


def test_subsets_and_joined_caches(path, made):
    cache = open_cache([path, made(sample, 3, "y", ragged="rows", images="image")])
    chosen = cache.subset(slice(None, None, -1)).subset(np.arange(13) < 5).subset([0, -1, 0])
    for each in (chosen, pickle.loads(pickle.dumps(chosen))):
        assert [sample["name"] for sample in each] == ["é2", "é8", "é2"]
    assert chosen.flat("grid")[:, 0].tolist() == [2, 8, 2]
    assert chosen.manifest["columns"]["rows"]["shape"] == [12]
    assert len(cache.subset([])) == 0
    for rows, error in (([13], IndexError), ([0.5], ValueError), ([True], ValueError)):
        with pytest.raises(error):
            cache.subset(rows)
    with pytest.raises(DataError, match=r"'image' is image files in .*, and uint8"):
        open_cache([path, made(sample, name="z", ragged="rows")])
    with pytest.raises(DataError, match="different class names"):
        open_cache([path, made(sample, name="z", ragged="rows", images="image", class_names="a")])


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("train", [False, True])
def test_every_kind_takes_a_selection(request, name, train):
    cache = open_cache(path := request.getfixturevalue(name))
    count = len(cache)
    same = open_cache([path, path]).subset(np.arange(count) + np.arange(count) % 2 * count)
    expected, found = (list(Loader(c, replace(KINDS[name], train=train))) for c in (cache, same))
    np.testing.assert_equal(list(map(vars, found)), list(map(vars, expected)))


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [
        ("frames_path", np.reshape([104, 116, 122], (3, 1, 1)), 1),
        ("boxes_path", 100, 50),
        ("faces_path", 127.5, 127.5),
        ("pairs_path", 127.5, 127.5),
    ],
)
def test_bytes_are_the_same_pixels_before_normalising(request, name, mean, deviation):
    cache = open_cache(request.getfixturevalue(name))
    floats, raw = (
        next(iter(Loader(cache, replace(KINDS[name], dtype=t)))) for t in ("float32", "uint8")
    )
    assert raw.images.dtype == np.uint8
    np.testing.assert_allclose(
        raw.images, (floats.images * deviation + mean).clip(0, 255), atol=0.501
    )


@pytest.mark.parametrize("is_encoded", [False, True])
def test_crops_of_ones_own_columns(made, is_encoded):
    def pair(n):
        label = np.arange(8 * (8 + n if is_encoded else 8), dtype=np.uint8).reshape(-1, 8)
        arrays = {"image": np.dstack([label] * 3), "label": label}
        return {name: png.encode(a) for name, a in arrays.items()} if is_encoded else arrays

    path = made(pair, images=["image", "label"] if is_encoded else [])
    for train in (False, True):
        kind = prepare.CropBatches(train=train, batch_size=2, size=6, mean=(0, 0, 0))
        for batch in Loader(open_cache(path), kind):
            assert np.array_equal(
                np.where(batch.labels == 255, 0, batch.labels), batch.images[:, 0]
            )
    assert prepare.preview(path).size[0] > 1000


@pytest.mark.parametrize("train", [False, True])
def test_keeping_the_aspect(made, train):
    image = np.zeros((40, 80, 3), np.uint8)
    image[10:30, 20:40] = 255
    path = made(
        lambda _: {
            "image": image,
            "boxes": [[0.25, 0.25, 0.5, 0.75]],
            "classes": [3],
            "crowd": [True],
        }
    )
    kind = prepare.DetectionBatches(
        train=train, batch_size=10, size=160, keep_aspect=True, crop=False, jitter=False
    )
    (batch,) = Loader(open_cache(path), kind)
    for planes, ((x, y, width, height, label),) in zip(batch.images, batch.targets, strict=True):
        rows, columns = np.nonzero(planes[0] > 0.5)
        np.testing.assert_allclose(
            [x, y, width], [columns.min(), rows.min(), np.ptp(columns) + 1], atol=1
        )
        assert (abs(width - height) <= 0.5, label) == (True, 3)
    assert batch.crowd.all()
    assert train or batch.places[0].tolist() == [0, 0, 160, 80]


def test_padded_boxes_map_back_as_stretched_ones_do(boxes_path):
    def results(**settings):
        (batch,) = Loader(open_cache(boxes_path), prepare.DetectionBatches(train=False, **settings))
        classes = batch.targets[..., 4]
        return [
            each["bbox"] for each in batch.coco_results(batch.targets[..., :4], classes, classes)
        ]

    np.testing.assert_allclose(results(keep_aspect=True), results(), atol=1e-3)


def test_a_box_that_rounding_put_outside_is_cut_at_the_edge(made):
    sample = {"image": np.zeros((9, 9, 3), "u1"), "boxes": [[-0.005, 0, 1.005, 1]], "classes": [0]}
    kind = prepare.DetectionBatches(batch_size=1, size=10, train=False)
    exact = sample | {"boxes": [[0.0, 0, 1, 1]]}
    found, expected = (
        next(iter(prepare.Loader(prepare.open_cache(made(lambda _, own=own: own)), kind))).targets
        for own in (sample, exact)
    )
    np.testing.assert_array_equal(found, expected)


def test_boxes_in_pixels_are_refused(made):
    path = made(
        lambda _: {"image": np.zeros((9, 9, 3), "u1"), "boxes": [[1.0, 1, 5, 5]], "classes": [0]}
    )
    with pytest.raises(DataError, match="in fractions of the image"):
        list(Loader(open_cache(path), prepare.DetectionBatches(train=False)))


def test_a_class_share_and_jitter(made):
    label = np.zeros((8, 24), np.uint8)
    label[:, 12:] = 1
    cache = open_cache(
        made(lambda _: {"image": np.full((8, 24, 3), 100, "u1"), "label": label}, 200)
    )

    def crops(**settings):
        return next(
            iter(Loader(cache, prepare.CropBatches(batch_size=200, mean=(0, 0, 0), **settings)))
        )

    for settings, least, most in (({}, 0.1, 0.3), ({"max_class_share": 0.75}, 0.8, 1)):
        shares = crops(size=8, **settings).labels.mean(axis=(1, 2))
        assert least < (abs(shares - 0.5) < 0.25).mean() <= most
    batch = crops(size=(10, 24), jitter=(20, 0, 0.5, 36))
    assert not batch.images[:, :, 0].any()
    assert (batch.labels[:, 0] == 255).all()
    shades = batch.images[:, 0, 4, 4]
    assert (0.4 < np.isclose(shades, 100, atol=0.3).mean() < 0.6, 80 <= shades.min() < 83) == (
        True,
        True,
    )
