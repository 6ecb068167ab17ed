"""Which batches each way of looping gets, on one rank and on several."""

import json
from itertools import islice

import numpy as np
import pytest

from prepare import Batches, Loader, PointBatches


def rows(batches):
    return [batch.indices.tolist() for batch in batches]


def joined(ranks):
    return [row for batches in ranks for batch in batches for row in batch]


@pytest.fixture
def make(numbers):
    def make(count=120, batch_size=4, train=True, **options):
        kind = Batches(batch_size=batch_size, train=train)
        return Loader(numbers.subset(slice(count)), kind, workers=0, **options)

    return make


@pytest.fixture
def epochs(make):
    loader = make()
    return [rows(loader) for _ in range(4)]


def test_a_loop_that_is_left_early_moves_on(make, epochs):
    loader = make()
    assert [rows(islice(loader, 2)) for _ in epochs] == [epoch[:2] for epoch in epochs]
    loader.set_epoch(3)
    assert rows(loader) == epochs[3]


def test_only_the_first_of_many_looks_is_repeated(make, epochs):
    loader = make()
    looks = rows(next(iter(loader)) for _ in range(5))
    assert looks == [epochs[number][0] for number in (0, 0, 1, 2, 3)]


def test_a_look_before_each_epoch_keeps_a_rank_in_step(make, epochs):
    loader = make()
    for epoch in epochs:
        next(iter(loader))
        assert rows(loader) == epoch


def test_a_look_from_inside_a_loop_leaves_its_state_alone(make, epochs):
    loader, resumed = make(), make()
    for step, _ in enumerate(loader):
        if step == 4:
            next(iter(loader))
        if step in (4, 9):
            resumed.load_state_dict(loader.state_dict())
            assert rows(resumed) == epochs[0][step + 1 :]
    resumed.load_state_dict(loader.state_dict())
    assert rows(resumed) == rows(loader) == epochs[1]


def test_looks_from_inside_a_loop_move_on(make, epochs):
    loader = make()
    looks = rows(next(iter(loader)) for _ in islice(loader, 4))
    assert looks == [epochs[number][0] for number in (1, 1, 2, 3)]


def test_two_loops_at_once_get_two_epochs(make, epochs):
    loader = make()
    assert list(map(rows, zip(*zip(loader, loader, strict=True), strict=True))) == epochs[:2]
    assert rows(loader) == epochs[2]


def test_the_length_is_that_of_the_coming_pass(clouds):
    loader = Loader(clouds, PointBatches(batch_size=3, layers=1, neighbor_limits=[4]))
    lengths = []
    for _ in range(8):
        list(islice(loader, 2))
        lengths.append(len(loader))
        assert sum(1 for _ in loader) == lengths[-1]
    assert len(set(lengths)) > 1


@pytest.mark.parametrize("batch_size", [1, 2, 5, 32])
@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_evaluation_takes_equal_steps_and_each_sample_once(make, batch_size, ranks):
    for count in range(ranks, 25):
        loaders = [make(count, batch_size, False, rank=r, world_size=ranks) for r in range(ranks)]
        found = list(map(rows, loaders))
        assert len({*map(len, found), *map(len, loaders)}) == 1
        assert joined(zip(*found, strict=True)) == list(range(count))
        sizes = [len(batch) for batches in found for batch in batches]
        assert 1 <= min(sizes) <= max(sizes) <= max(batch_size, 2)


def test_batches_that_are_cut_stay_within_the_point_limit(clouds):
    kind = PointBatches(train=False, layers=1, neighbor_limits=[4], point_limit=900)
    found = [list(Loader(clouds, kind, rank=rank, world_size=9)) for rank in range(9)]
    assert len(Loader(clouds, kind)) % 9
    assert len(set(map(len, found))) == 1
    assert sorted(joined(map(rows, found))) == list(range(len(clouds)))
    assert max(len(batch.points[0]) for batches in found for batch in batches) <= 900


def test_says_once_that_batches_of_one_are_joined(make, caplog):
    rows(make(6, 1, False, world_size=2))
    loader = make(5, 1, False, world_size=2)
    assert rows(loader) == rows(loader) == [[0, 1], [3]]
    assert caplog.text.count("joined in pairs") == 1


def test_more_ranks_than_samples_are_refused(make):
    with pytest.raises(ValueError, match=r"3 ranks cannot share 2 samples.* world_size=1"):
        len(make(2, train=False, world_size=3))


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("sizes", [(2, 3), (3, 2), (1, 4), (4, 1), (2, 2), (3, 5, 2)])
def test_a_state_resumes_on_other_numbers_of_ranks(make, train, sizes):
    state, given = {"epoch": 2, "step": 0}, []
    for run, ranks in enumerate(sizes, 1):
        loaders = [make(118, 4, train, rank=rank, world_size=ranks) for rank in range(ranks)]
        for loader in loaders:
            loader.load_state_dict(state)
            loader.set_epoch(2)
        found = [rows(islice(loader, 3 if run < len(sizes) else None)) for loader in loaders]
        assert len(set(map(len, found))) == 1
        given += joined(zip(*found, strict=True))
        state = json.loads(json.dumps(loaders[-1].state_dict()))
    whole = make(118, 4, train)
    whole.set_epoch(2)
    expected = np.concatenate(rows(whole)).tolist()
    assert given == expected[: len(given)]
    assert len(expected) - len(given) <= (4 * (sizes[-1] - 1) if train else 0)
    assert (state["epoch"], state["step"]) == (3, 0)


@pytest.mark.parametrize("train", [True, False])
def test_every_kind_resumes_on_more_ranks(each_kind, train):
    before, whole = each_kind(train), rows(each_kind(train))
    given = rows(islice(before, 1))
    after = [each_kind(train, rank=rank, world_size=2) for rank in range(2)]
    for loader in after:
        loader.load_state_dict(before.state_dict())
    if train and len(whole) % 2 == 0:
        whole.pop()  # The two ranks cannot share it.
    assert joined([given, *zip(*map(rows, after), strict=True)]) == joined([whole])


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_every_kind_is_evaluated_in_equal_steps(each_kind, ranks):
    found = [rows(each_kind(False, rank=rank, world_size=ranks)) for rank in range(ranks)]
    assert all(batch for batches in found for batch in batches)
    assert joined(zip(*found, strict=True)) == joined([rows(each_kind(False))])


def test_a_state_without_a_count_of_samples_resumes_by_its_ranks(make, epochs):
    loader = make()
    loader.load_state_dict({"epoch": 1, "step": 3, "world_size": 2})
    assert rows(loader) == epochs[1][6:]
