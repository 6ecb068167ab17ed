"""A Dask worker that cannot open any file in the command's folders."""

import pytest
from distributed import Client

import prepare
from tests.engine.test_cluster import dask, scheduler
from tests.running import contents
from tests.storage.test_sources import length_and_folder, sample

pytestmark = pytest.mark.xdist_group("storage")
BLINDFOLD = """
import sys
def refuse(event, arguments):
    if event in ("open", "os.mkdir", "os.scandir") and str(arguments[0]).startswith({!r}):
        raise FileNotFoundError(2, "No such file or directory")
sys.addaudithook(refuse)
"""


def test_workers_need_no_shared_disk(bucket, proxy, tmp_path, tmp_path_factory):
    own = tmp_path_factory.mktemp("worker")
    (own / "blindfold.py").write_text(BLINDFOLD.format(f"{tmp_path}/"))
    options = "worker", "--no-nanny", "--nthreads=1", f"--preload={own}/blindfold.py"
    with (
        scheduler(own),
        dask(own, *options, DSPREP_CACHE=str(own / "copies")),
        Client(scheduler_file=str(own / "file"), set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        for recipe, more in (("coco", {}), ("masks", {}), ("pcap", {"mode": "sequence"})):
            convert, url = (
                getattr(prepare, recipe),
                bucket.upload(sample(tmp_path / recipe, recipe)),
            )
            convert(url, out=bucket / f"{recipe}-out", scheduler=client, **more)
            convert(url, out=(local := tmp_path / f"{recipe}-out"), **more)
            found = {name: bucket.get(f"{local.name}/{name}") for name in bucket.names(local.name)}
            assert found == contents(local)
        assert (own / "copies/copies").exists()
        items = [(bucket / "coco/val2017/000000000008.jpg", 1)]
        result = prepare.convert(items, length_and_folder, out=bucket / "own", scheduler=client)
        assert prepare.open_cache(result.outputs[0].path)[0]["folder"] == "val2017"
