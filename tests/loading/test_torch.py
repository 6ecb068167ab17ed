import os
import pickle
import subprocess
import sys
import threading
from contextlib import nullcontext

import numpy as np
import pytest

import prepare
from prepare import Loader, PointBatches, WindowBatches

torch = pytest.importorskip("torch")

POINTS = PointBatches(layers=2, neighbor_limits=(9, 9))


def test_tensors_are_not_copies(clouds):
    batch = next(iter(Loader(clouds, POINTS)))
    arrays, unstacked = [*batch.neighbors, batch.features], pickle.dumps(batch.unstack_pools())
    assert batch.to("cpu") is batch
    assert [t.data_ptr() for t in (*batch.neighbors, batch.features)] == [
        a.ctypes.data for a in arrays
    ]
    assert pickle.dumps(batch.unstack_pools()) == unstacked
    batch.to("meta")
    assert batch.points[1].device.type == batch.labels.device.type == "meta"


@pytest.mark.parametrize("option", ["tensors", "pin_memory"])
def test_the_loader_can_give_tensors(fragments, option):
    batch = next(iter(Loader(fragments, WindowBatches(), **{option: True})))
    assert (batch.inputs.dtype, batch.packets) == (torch.float32, None)
    assert batch.inputs.is_pinned() == (option == "pin_memory" and torch.cuda.is_available())


def test_ranks_follow_the_process_group(numbers_path):
    code = f"""
import prepare, torch
from torch.testing._internal.distributed.fake_pg import FakeStore

cache = prepare.open_cache({str(numbers_path)!r})
used, unused = (prepare.Loader(cache, prepare.Batches(batch_size=1, train=False)) for _ in "ab")
print(len(used))
torch.distributed.init_process_group("fake", rank=1, world_size=3, store=FakeStore())
print(len(used), next(iter(used)).indices[0])
torch.distributed.destroy_process_group()
print(len(list(used)), len(list(unused.torch())))"""
    torchrun = os.environ | {"RANK": "0", "WORLD_SIZE": "2"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=torchrun, text=True)
    assert printed.split() == ["60", "40", "1", "120", "120"]


@pytest.mark.parametrize("workers", [0, 2])
def test_pins_for_the_gpu_that_the_loop_has_chosen(numbers, monkeypatch, workers):
    loader, chosen = Loader(numbers, prepare.Batches(), pin_memory=True, workers=workers), []
    thread = threading.local()
    thread.gpu = 3
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(thread, "gpu", 0))
    monkeypatch.setattr(torch.cuda, "device", lambda gpu: nullcontext(chosen.append(gpu)))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    assert len(list(loader)) == 3
    assert chosen == [3, 3, 3]


@pytest.mark.parametrize("option", [{"batch_size": 3}, {"collate_fn": list}, {"in_order": False}])
def test_a_real_dataloader_refuses_other_batching(numbers, option):
    with pytest.raises(ValueError, match=f"takes no {next(iter(option))}"):
        Loader(numbers, prepare.Batches()).torch(**option)


def test_pinning_reaches_every_field(clouds, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: "pinned")
    batch = next(iter(Loader(clouds, POINTS))).pin_memory()
    assert all(value in ("pinned", ["pinned"] * 2) for value in vars(batch).values())


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_cache_is_a_map_style_dataset(frames_path, method, preload):
    cache = prepare.open_cache(frames_path, preload)
    loader = torch.utils.data.DataLoader(cache, 4, num_workers=1, multiprocessing_context=method)
    images = torch.cat([batch["image"] for batch in loader])
    assert np.array_equal(images.flatten(1), cache.flat("image"))


def test_only_floats_are_cast(fragments):
    for arguments in ([torch.bfloat16], ["cpu", torch.bfloat16]):
        batch = next(iter(Loader(fragments, WindowBatches()))).to(*arguments)
        types = batch.inputs.dtype, batch.indices.dtype, batch.labels.dtype
        assert types == (torch.bfloat16, torch.int64, torch.int64)


def test_text_stays_text(frames):
    batch = next(iter(Loader(frames, prepare.Batches(train=False), tensors=True)))
    assert (batch["image"].dtype, batch["name"][0]) == (torch.uint8, frames[0]["name"])


def test_a_real_dataloader_has_the_same_batches(clouds):
    wrapped, plain = Loader(clouds, POINTS).torch(), Loader(clouds, POINTS)
    assert isinstance(wrapped, torch.utils.data.DataLoader)
    for _ in range(2):
        assert len(wrapped) == len(plain)
        for found, expected in zip(wrapped, plain, strict=True):
            assert torch.equal(found.points[1], expected.to("cpu").points[1])
