"""The real Accelerate, in one process."""

from itertools import chain, islice

import pytest

from prepare import Batches, Loader

accelerate = pytest.importorskip("accelerate")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def rows(batches):
    return [batch.indices.tolist() for batch in batches]


@pytest.fixture
def start(numbers):
    def start(train=True, **options):
        loader = Loader(numbers, Batches(batch_size=20, train=train))
        return loader, accelerate.Accelerator(cpu=True).prepare(loader.torch(**options))

    return start


@pytest.fixture
def epochs(start):
    loader, _ = start()
    return [rows(loader) for _ in range(4)]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]
)
def test_the_state_follows_every_step(start, epochs, options):
    loader, prepared = start(**options)
    assert rows(prepared) == epochs[0]
    states = [loader.state_dict(), *(loader.state_dict() for _ in prepared)]
    assert len(states) == 7
    for step, state in enumerate(states):
        loader, prepared = start()
        loader.load_state_dict(state)
        given = rows(prepared) + rows(prepared)
        assert given == (epochs[1] + epochs[2] + epochs[3])[step : 12 if step < 6 else 18]


@pytest.mark.parametrize("train", [True, False])
def test_every_kind_gives_the_loaders_samples(each_kind, train):
    plain = each_kind(train)
    prepared = accelerate.Accelerator(cpu=True).prepare(each_kind(train).torch())
    for _ in range(2):
        assert len(prepared) == len(found := rows(prepared))
        assert list(chain(*found)) == list(chain(*rows(plain)))


def test_evaluation_resumes(start):
    loader, prepared = start(train=False)
    whole = rows(loader)
    states = [loader.state_dict() for _ in islice(prepared, 2)]
    loader.load_state_dict(states[-1])
    assert [rows(prepared), rows(prepared)] == [whole[2:], whole]
    loader.load_state_dict([loader.state_dict() for _ in loader][-1])
    assert [rows(prepared), rows(prepared)] == [[], whole]


def test_loops_that_are_left_early_move_on(start, epochs):
    _, prepared = start()
    assert rows(next(iter(prepared)) for _ in range(3)) == [epochs[n][0] for n in (0, 0, 1)]
    assert [rows(islice(prepared, 2)) for _ in range(2)] == [epochs[2][:2], epochs[3][:2]]


def test_set_epoch_is_obeyed(start, epochs):
    loader, prepared = start()
    for epoch, named_on in ((2, prepared), (2, prepared), (0, prepared), (3, loader)):
        named_on.set_epoch(epoch)
        assert rows(islice(prepared, 4)) == epochs[epoch][:4]


def test_skipped_batches_count_as_given(start, epochs):
    loader, prepared = start()
    prepared.set_epoch(1)
    rest = iter(accelerate.skip_first_batches(prepared, 2))
    assert rows([next(rest)]) == epochs[1][2:3]
    assert loader.state_dict()["step"] == 3
    assert rows(rest) + rows(prepared) == epochs[1][3:] + epochs[2]
