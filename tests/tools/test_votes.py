import shutil
from dataclasses import replace

import laspy
import numpy as np
import pytest

import prepare
from prepare import DataError, Loader, Votes
from tests.scans import write_aerial_tiles

KINDS = {
    "spheres": prepare.SphereBatches(train=False, dl=0.1, radius=1, layers=1),
    "dense": prepare.DenseBatches(train=False, points=150, batch_size=5),
    "voxels": prepare.VoxelBatches(train=False, grid=1e-4, batch_size=2),
}
VOXELS = KINDS["voxels"]
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The labels are 0, 1, 3 and -1, and one point of each cloud is dropped."""
    folder = tmp_path_factory.mktemp("scans")
    for number in range(3):
        random = np.random.default_rng(number)
        points = random.uniform(0, 2, (100 + 200 * number, 3))
        points[7] = np.nan
        np.save(folder / f"{number}.npy", np.c_[points, random.choice([0, 1, 3, -1], len(points))])
    return folder


def converted(source, out, **settings):
    result = prepare.clouds(source, columns="x,y,z,label", out=out, workers=1, **settings)
    return prepare.open_cache(result.outputs[0].path)


@pytest.fixture(scope="module")
def cache(source, tmp_path_factory):
    return converted(source, tmp_path_factory.mktemp("cache"))


def truth(batch, classes=4):
    labels = batch.segment if isinstance(batch, prepare.VoxelBatch) else batch.labels
    return np.eye(classes)[np.asarray(labels).clip(0)]


def voted(cache, kind, scores=truth, **options):
    votes = Votes(cache)
    for batch in Loader(cache, kind, **options):
        votes.add(batch, scores(batch))
    return votes


@every_kind
@pytest.mark.parametrize("view", ["whole", "subset", "joined"])
def test_the_truth_scores_one(cache, kind, view):
    if view != "whole":
        cache = cache.subset([2, 0]) if view == "subset" else prepare.open_cache([cache, cache])
    votes = voted(cache, kind)
    score, labels = votes.score(), np.concatenate([cloud["labels"] for cloud in cache])
    np.testing.assert_equal(score.iou, [1, 1, np.nan, 1])
    assert score.mean_iou == score["accuracy"] == 1
    assert np.array_equal(score.confusion, np.diag(np.bincount(labels[labels >= 0])))
    assert np.array_equal(votes.predicted(-1), cache[-1]["labels"].clip(0))


@pytest.mark.parametrize("name", ["spheres", "dense"])
def test_votes_add_up(cache, name):
    random, votes, sums = np.random.default_rng(0), Votes(cache), np.zeros((3, 500, 4))
    for batch in Loader(cache, KINDS[name]):
        scores = random.integers(-99, 99, (*batch.input_inds.shape, 4))
        votes.add(batch, scores)
        clouds = batch.indices.repeat(batch.lengths[0] if name == "spheres" else 150)
        np.add.at(sums, (clouds, batch.input_inds.ravel()), scores.reshape(-1, 4))
    for row, cloud in enumerate(cache):
        assert np.array_equal(
            votes.predicted(row), sums[row, : len(cloud["points"])].argmax(axis=1)
        )


def test_a_reprojected_cache_is_scored_on_the_files_points(source, tmp_path):
    metrics = pytest.importorskip("sklearn.metrics")
    cache = converted(source, tmp_path, dl=0.3, reproject=True)
    (batch,) = Loader(cache, prepare.VoxelBatches(train=False, grid=0.5))
    (votes := Votes(cache)).add(batch, truth(batch))
    sizes = np.cumsum([len(cloud["points"]) for cloud in cache])
    own = np.split(batch.segment.clip(0)[batch.inverse], sizes[:-1])
    called = np.concatenate([each[c["nearest"]] for each, c in zip(own, cache, strict=True)])
    labels = np.concatenate([cloud["raw_labels"] for cloud in cache])
    pair, score = (labels[labels >= 0], called[labels >= 0]), votes.score()
    assert np.array_equal(score.confusion, metrics.confusion_matrix(*pair, labels=range(4)))
    assert score.mean_iou == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
    assert 0.3 < score.accuracy == metrics.accuracy_score(*pair) < 0.9


@every_kind
def test_tensors_will_do(cache, kind):
    torch = pytest.importorskip("torch")

    def scores(batch):
        return torch.tensor(truth(batch), dtype=torch.bfloat16, requires_grad=True).log()

    assert voted(cache, kind, scores, tensors=True).score().accuracy == 1


def test_points_without_a_vote_are_refused(cache):
    with pytest.raises(DataError, match="897 of 897 points"):
        Votes(cache).score()
    with pytest.raises(DataError, match="747 of 897 points"):
        voted(cache, replace(VOXELS, train=True, batch_size=3, max_points=50)).score()
    with pytest.raises(DataError, match="world_size=1"):
        voted(cache, VOXELS, rank=0, world_size=2).score()


@every_kind
def test_a_batch_of_another_cache_is_refused(cache, kind):
    batch = next(iter(Loader(cache.subset([1, 0, 2]), kind)))
    with pytest.raises(ValueError, match="same cache or subset"):
        Votes(cache).add(batch, truth(batch))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda scores: scores.swapaxes(1, 2), r"shape \(5, 150, classes\)"),
        (lambda scores: scores.argmax(axis=2), r"shape \(5, 150, classes\)"),
        (lambda scores: scores[..., :3], "3 classes, and had 4 before"),
        (lambda scores: np.where(scores, np.nan, 0), "NaN"),
    ],
)
def test_wrong_scores_are_refused_and_change_nothing(cache, spoil, words):
    votes, batch = voted(cache, VOXELS), next(iter(Loader(cache, KINDS["dense"])))
    with pytest.raises(ValueError, match=words):
        votes.add(batch, spoil(9 * truth(batch)[..., ::-1]))
    assert votes.score().accuracy == 1


def test_each_label_needs_a_column(cache, source, tmp_path):
    with pytest.raises(ValueError, match="the label 3, and the scores have only 3"):
        voted(cache, VOXELS, lambda batch: truth(batch)[:, :3]).score()
    (table := tmp_path / "classes.csv").write_text("value,name\n0,road\n1,tree\n3,roof\n")
    with pytest.raises(ValueError, match="each of the cache's 3 classes, got 4"):
        voted(converted(source, tmp_path, classes=table), VOXELS)


def test_a_cache_without_labels_has_predictions_and_no_score(source, tmp_path):
    votes = voted(converted(source, tmp_path, label="none"), VOXELS, lambda b: b.coord)
    assert np.array_equal(
        votes.predicted(0), np.delete(np.load(source / "0.npy"), 7, 0)[:, :3].argmax(1)
    )
    with pytest.raises(DataError, match="no labels"):
        votes.score()


def test_votes_that_the_disk_cannot_hold_are_refused(cache, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(OSError, match="TMPDIR"):
        voted(cache, VOXELS)


def assert_the_truth_comes_back(source, out, kind, codes):
    (table := out / "classes.csv").write_text(
        "value,name\n" + "".join(f"{c},c{c}\n" for c in codes)
    )
    result = prepare.clouds(source, classes=table, tile=20, out=out, workers=1)
    cache = prepare.open_cache(result.outputs[0].path)
    with pytest.raises(DataError, match="no vote"):
        Votes(cache).write(source, out / "predicted")
    assert not (out / "predicted").exists()
    votes = voted(cache, kind, lambda batch: truth(batch, len(codes)))
    assert votes.score().iou.tolist() == [1] * len(codes)
    paths = votes.write(source, out / "predicted")
    assert sorted(path.name for path in paths) == sorted(path.name for path in source.iterdir())
    for path in paths:
        before, after = laspy.read(source / path.name), laspy.read(path)
        assert np.array_equal(after.xyz, before.xyz)
        assert np.array_equal(after.PredictedClassification, before.classification)


@every_kind
def test_the_truth_is_written_back_in_the_files_own_values(tmp_path, kind):
    write_aerial_tiles(tmp_path / "tiles")
    kind = replace(kind, radius=15) if isinstance(kind, prepare.SphereBatches) else kind
    assert_the_truth_comes_back(tmp_path / "tiles", tmp_path, kind, [6, 2, 5, 1])


def test_the_truth_of_real_tiles_is_written_back(samples, tmp_path):
    assert_the_truth_comes_back(samples / "tiles/laz", tmp_path, VOXELS, [1, 2, 3, 4, 5, 6, 64])
