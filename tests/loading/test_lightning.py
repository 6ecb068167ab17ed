"""The real Lightning, in one process. Each test runs on the loader and on `loader.torch()`."""

from dataclasses import replace

import numpy as np
import pytest

import prepare
from prepare import Batches, Loader

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

PYRAMID = {"layers": 1, "neighbor_limits": [4]}


class Model(lightning.LightningModule):
    """It notes the rows of its last training loader, and can save a checkpoint at each step."""

    def __init__(self, folder=None):
        super().__init__()
        self.weight, self.folder = torch.nn.Parameter(torch.ones(1)), folder
        self.rows, self.validated = [], set()

    def training_step(self, batch):
        batch = batch[-1] if isinstance(batch, list) else batch
        self.rows.append(tuple(batch.indices.tolist()))
        return self.weight.sum()

    def on_train_batch_end(self, *_):
        if self.folder:
            self.trainer.save_checkpoint(self.folder / f"{self.global_step}.ckpt")

    def validation_step(self, batch):
        self.validated.add(self.current_epoch)
        self.log("row", batch.indices.float().mean())

    test_step = validation_step

    def predict_step(self, batch):
        return batch.indices

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(**settings):
    quiet = "logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"
    return lightning.Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **settings)


def fit(*loaders, folder=None, resume=None, **settings):
    trainer(**settings).fit(model := Model(folder), *loaders, ckpt_path=resume)
    return model


@pytest.fixture(params=["plain", "torch"])
def given(request):
    return lambda loader: loader.torch() if request.param == "torch" else loader


@pytest.fixture
def make(numbers, given):
    def make(count, train=True):
        return given(Loader(numbers.subset(slice(count)), Batches(batch_size=8, train=train)))

    return make


def test_a_logged_mean_is_weighed_by_the_true_batch_size(given, each_kind):
    loader = each_kind(train=False)
    batches = [batch.indices for batch in loader]
    mean = pytest.approx(np.concatenate(batches).mean(), rel=1e-5)
    assert np.mean([rows.mean() for rows in batches]) != mean
    assert trainer().validate(Model(), given(loader), verbose=False) == [{"row": mean}]
    assert trainer().test(Model(), given(loader), verbose=False) == [{"row": mean}]


def test_predicts_each_row_once(make):
    class FromAHook(Model):
        def predict_dataloader(self):
            return make(20, train=False)

    for found in (trainer().predict(Model(), make(20, False)), trainer().predict(FromAHook())):
        assert torch.cat(found).tolist() == list(range(20))


@pytest.mark.parametrize(("share", "steps"), [(1, 1), (3, 3), (0.5, 2)])
def test_overfits_on_the_same_batches(make, share, steps):
    rows = fit(make(32), make(20, train=False), overfit_batches=share, max_epochs=3).rows
    assert len(set(rows)) == steps
    assert rows == rows[:steps] * 3


def test_a_cycled_loader_never_repeats_and_resumes(make, tmp_path):
    rows = fit([make(40), make(16)], max_epochs=3, folder=tmp_path).rows
    assert len(set(rows)) == len(rows) == 15
    for step in (2, 5, 8, 9):
        resumed = fit([make(40), make(16)], max_epochs=3, resume=tmp_path / f"{step}.ckpt")
        assert resumed.rows == rows[step:]


def test_every_epoch_is_validated_though_their_lengths_differ(clouds, given):
    kind = prepare.PointBatches(batch_size=3, **PYRAMID)
    held_out = given(Loader(clouds.subset([0]), replace(kind, train=False)))

    def is_shorter_later(seed):
        loader = Loader(clouds, kind, seed=seed)
        first = len(loader)
        loader.set_epoch(1)
        return len(loader) < first

    loader = Loader(clouds, kind, seed=next(filter(is_shorter_later, range(999))))
    assert fit(given(loader), held_out, max_epochs=3, num_sanity_val_steps=0).validated == {0, 1, 2}


@pytest.mark.parametrize("settings", [{"val_check_interval": 3}, {"limit_train_batches": 1}])
def test_resumes_from_every_step(make, tmp_path, settings):
    rows = fit(make(32), make(8, False), max_epochs=2, folder=tmp_path, **settings).rows
    assert len(set(rows)) == len(rows)
    for step in range(1, len(rows)):
        resume = tmp_path / f"{step}.ckpt"
        resumed = fit(make(32), make(8, False), max_epochs=2, resume=resume, **settings)
        assert resumed.rows == rows[step:]
