"""One of two ranks under a real trainer: `ranks.py TRAINER RANK CACHE FOLDER`."""

import json
import os
import sys
from datetime import timedelta
from itertools import islice
from pathlib import Path

import torch

import prepare

trainer_name, rank, path, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4])
cache = prepare.open_cache(path)


def make(train):
    """Epochs of these differ in length."""
    kind = prepare.PointBatches(batch_size=3, layers=1, neighbor_limits=[4], train=train)
    return prepare.Loader(cache, kind)


whole, cut, resumed, alone, evaluation = (make(train) for train in [True] * 4 + [False])
os.environ |= {
    "RANK": str(rank),
    "LOCAL_RANK": str(rank),
    "WORLD_SIZE": "2",
    "LOCAL_WORLD_SIZE": "2",
}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}
torch.distributed.init_process_group(
    "gloo", (folder / "group").as_uri(), timedelta(seconds=90), 2, rank
)


def under_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.epochs, self.validated = torch.nn.Parameter(torch.ones(1)), {}, {}

        def training_step(self, batch):
            assert batch.features.dtype == self.weight.dtype == torch.bfloat16
            self.epochs.setdefault(self.current_epoch, []).append(batch.indices.tolist())
            return self.weight.sum()

        def on_train_batch_end(self, outputs, batch, step):
            if (self.current_epoch, step) == (1, 1) and self.trainer.train_dataloader is whole:
                self.trainer.save_checkpoint(folder / "half")
            if (self.current_epoch, step) == (1, 5) and self.trainer.train_dataloader is alone:
                self.trainer.save_checkpoint(folder / f"alone{rank}")

        def validation_step(self, batch):
            self.validated.setdefault(self.current_epoch, []).extend(batch.indices.tolist())
            self.log("row", batch.indices.float().mean(), on_step=True, sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(*loaders, resume=None, **settings):
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_checkpointing"), False)
        usual = {"accelerator": "cpu", "devices": 2, "precision": "bf16-true", "max_epochs": 3}
        trainer = lightning.Trainer(num_sanity_val_steps=0, **quiet, **usual | settings)
        trainer.fit(model := Model(), *loaders, ckpt_path=resume)
        return model

    model = fit(whole, evaluation)
    assert model.validated[0] == model.validated[1] == model.validated[2]
    assert abs(model.trainer.callback_metrics["row_epoch"] - (len(cache) - 1) / 2) < 0.01
    wrapped = fit(make(True).torch(), make(False).torch())
    assert (wrapped.epochs, wrapped.validated) == (model.epochs, model.validated)

    # One device takes over in mid-epoch while the group lives on, and then the other way round.
    fewer = fit(make(True), make(False), resume=folder / "half", devices=1, max_epochs=2)
    assert fewer.epochs[1] == fit(alone, devices=1, max_epochs=2).epochs[1][4:]
    assert fewer.validated[1] == list(range(len(cache)))
    more = fit(make(True), make(False), resume=folder / f"alone{rank}", max_epochs=2)
    assert more.epochs[1] == model.epochs[1][3:]
    assert more.validated[1] == model.validated[1]
    return {
        "whole": [*model.epochs.values()],
        "cut": [*fit(cut, limit_train_batches=3).epochs.values()],
        "resumed": [*fit(resumed, resume=folder / "half").epochs.values()],
        "evaluated": model.validated[0],
    }


def under_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loaders = accelerator.prepare(*(each.torch() for each in (whole, cut, resumed, evaluation)))

    def rows(batches):
        return [batch.indices.tolist() for batch in batches]

    loaders[2].set_epoch(1)
    rest = rows(accelerator.skip_first_batches(loaders[2], 2))
    following = rows(loaders[2])

    saved, loaded = make(True), make(True)
    running = iter(accelerator.prepare(saved.torch(num_workers=1)))
    first = rows(islice(running, 4))
    loaded.load_state_dict(saved.state_dict())
    last = rows(running)
    assert last == rows(accelerator.prepare(loaded.torch())) != []
    assert first + last == rows(make(True))
    gathered = [
        row for b in loaders[3] for row in accelerator.gather_for_metrics(b.indices).tolist()
    ]
    return {
        "whole": [rows(loaders[0]) for _ in range(3)],
        "cut": [rows(islice(loaders[1], 3)) for _ in range(3)],
        "resumed": [rest, following],
        "evaluated": gathered if rank == 0 else [],
    }


found = under_lightning() if trainer_name == "lightning" else under_accelerate()
(folder / f"{rank}.json").write_text(json.dumps(found))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
