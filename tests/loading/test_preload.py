import multiprocessing
import os
import pickle

import psutil
import pytest

import prepare
from prepare import DataError, memory, open_cache
from prepare.cache import preloaded
from prepare.engine import preload


@pytest.fixture
def encoded(frames_path, out):
    options = {"store": "encoded", "instances": True, "out": out}
    return prepare.cityscapes(frames_path.parent, **options).outputs[0].path


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr(preloaded, "_STEP_BYTES", 1)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)


def values(cache):
    return [pickle.dumps(sample) for sample in cache]


def erase(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


@pytest.mark.parametrize(
    "name", ["clouds_path", "fragments_path", "frames_path", "encoded", "boxes_path", "pairs_path"]
)
def test_it_no_longer_reads_the_file(request, tmp_path, name, two_workers):
    (path := tmp_path / "copy.h5").write_bytes(request.getfixturevalue(name).read_bytes())
    expected, cache = values(open_cache(path)), open_cache(path, preload=True)
    assert values(pickle.loads(pickle.dumps(cache))) == expected
    erase(path)
    assert values(cache) == expected


def test_workers_decode_and_leave_nothing_behind(encoded, two_workers, monkeypatch):
    def own_load(self, name, rows, load=preload.Preloaded.load):
        assert name == "name"
        return load(self, name, rows)

    monkeypatch.setattr(preload.Preloaded, "load", own_load)
    cache = open_cache(encoded, preload=True)
    assert values(cache) == values(open_cache(encoded))
    assert os.fstat(cache._memory._descriptor).st_nlink == 0
    assert not multiprocessing.active_children()


def test_a_worker_reports_damage(encoded, two_workers):
    head, _, tail = encoded.read_bytes().rpartition(b"IDAT")
    encoded.write_bytes(head + b"IDAT" + bytes(4) + tail[4:])
    with pytest.raises(DataError, match=r"sample 10, column .* not a whole PNG"):
        open_cache(encoded, preload=True)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_process_shares_the_memory(encoded, method):
    cache = open_cache(encoded, preload=True)
    cache._writable["label"][3] = 0
    child = multiprocessing.get_context(method).Process(
        target=preload.Preloaded.load, args=(cache, "label", range(3, 4))
    )
    child.start()
    child.join()
    assert values(cache) == values(open_cache(encoded))


def test_refuses_what_cannot_fit(encoded, monkeypatch, tmp_path):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks := psutil.virtual_memory().total // 100_000))
    with pytest.raises(
        MemoryError, match=f"238.0 kB for each of {ranks} ranks.*--scale, or open it without"
    ):
        open_cache(encoded, preload=True)
    monkeypatch.delenv("LOCAL_WORLD_SIZE")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("3:cpu:/\n0::/job/step\n")
    (tmp_path / "job/memory.max").write_text("1000000\n")
    (tmp_path / "job/memory.stat").write_text("anon 300000\nfile 900000\nshmem 500000\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    with pytest.raises(MemoryError, match=r"200\.0 kB of memory is available"):
        open_cache(encoded, preload=True)
