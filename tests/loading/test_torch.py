import pickle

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


def test_ranks_come_from_the_process_group(fragments):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    whole = [batch.indices.tolist() for batch in Loader(fragments, WindowBatches(train=False))]
    torch.distributed.init_process_group("fake", rank=1, world_size=3, store=FakeStore())
    try:
        own = Loader(fragments, WindowBatches(train=False))
    finally:
        torch.distributed.destroy_process_group()
    assert [batch.indices.tolist() for batch in own] == whole[1::3]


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
