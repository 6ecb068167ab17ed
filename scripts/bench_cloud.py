"""Measures sources and caches in a bucket, with 30 ms added to each request.

It starts SeaweedFS on loopback, so `weed` must be on the path or in DSPREP_WEED.
"""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

from measure import DSPREP, Run, arguments, clear, in_turns, report, run, run_sections

sys.path.append(str(Path(__file__).parents[1]))
from tests.storage import servers

DELAY_SECONDS = 0.03
SMALL_IMAGES = """
import pathlib, sys
from prepare.recipes.masks.sample import write_sample
write_sample(pathlib.Path(sys.argv[1]), int(sys.argv[2]), size=(128, 128))
"""
LARGE_CACHE = """
import sys, numpy as np, prepare
def noise(item, rng):
    return {"x": rng.integers(0, 256, 2**20, np.uint8)}
prepare.convert(range(int(sys.argv[2])), noise, out=sys.argv[1], name="large", workers=1)
"""
OPEN = "import sys, prepare; prepare.open_cache(sys.argv[1])"
PLAIN_DOWNLOAD = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from obstore.store import S3Store
store, step = S3Store("data", client_options={"allow_http": True}), 2**23
size, file = store.head(sys.argv[1])["size"], os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT)
def fetch(start):
    os.pwrite(file, store.get_range(sys.argv[1], start=start, end=min(size, start + step)), start)
with ThreadPoolExecutor(12) as pool:
    list(pool.map(fetch, range(0, size, step)))
"""
JPEG_SETS = """
import io, pathlib, sys, litdata, numpy as np, prepare
from PIL import Image
def jpeg(number):
    coarse = np.random.default_rng(number).integers(0, 256, (48, 48, 3), np.uint8)
    Image.fromarray(coarse).resize((256, 256)).save(file := io.BytesIO(), "JPEG", quality=90)
    return {"image": file.getvalue(), "label": number % 10}
if __name__ == "__main__":
    folder, items = pathlib.Path(sys.argv[1]), list(range(int(sys.argv[2])))
    prepare.convert(items, jpeg, images=["image"], out=folder, name="photos", workers=1)
    writer = litdata.streaming.Cache(str(folder / "litdata"), chunk_bytes="64MB")
    for number in items:
        writer[number] = jpeg(number)
    writer.done(), writer.merge()
"""
OUR_EPOCH = """
import sys, time, prepare
from prepare import Batches, Loader, open_cache
started = time.perf_counter()
for batch in Loader(open_cache(sys.argv[1]), Batches(batch_size=64), workers=2):
    pass
print(time.perf_counter() - started)
"""
LITDATA_EPOCH = """
import sys, time, litdata, simplejpeg
litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no setting.
class Photos(litdata.StreamingDataset):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        return simplejpeg.decode_jpeg(sample["image"]), sample["label"]
started = time.perf_counter()
photos = Photos(sys.argv[1], cache_dir=sys.argv[2], shuffle=True)
for batch in litdata.StreamingDataLoader(photos, batch_size=64, num_workers=2):
    pass
print(time.perf_counter() - started)
"""


@cache
def made(program: str, name: str, count: int) -> Path:
    count = round(count * arguments().size)
    if not (folder := arguments().folder / f"{name}-{count}").exists():
        run(sys.executable, "-c", program, draft := folder.with_suffix(".draft"), count)
        draft.rename(folder)
    return folder


def uploaded(client: Any, folder: Path) -> str:
    def put(path: Path) -> None:
        client.upload_file(str(path), "data", path.relative_to(folder.parent).as_posix())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, filter(Path.is_file, folder.rglob("*"))))
    return f"s3://data/{folder.name}"


def from_nothing(*command: object) -> Run:
    clear(Path(os.environ["DSPREP_CACHE"]))
    clear(arguments().folder / "out")
    return run(*command)


def bench_source(client: Any, proxy: servers.Proxy) -> None:
    source = made(SMALL_IMAGES, "small-masks", 2500)
    convert = partial(from_nothing, DSPREP, "masks", "-o", arguments().folder / "out", "-q")
    url, proxy.replays = uploaded(client, source), {}
    convert(url)  # The server shares our CPUs, so its answers are recorded first.
    print(f"{len(proxy.requests):,} requests")
    runs = in_turns({"bucket": partial(convert, url), "disk": partial(convert, source)}, source)
    report("cloud: small images", runs["bucket"].seconds, "a local disk", runs["disk"].seconds)
    proxy.replays = None


def bench_open(client: Any, proxy: servers.Proxy) -> None:
    url = f"{uploaded(client, made(LARGE_CACHE, 'large', 1907))}/large_all.h5"
    python, key = partial(from_nothing, sys.executable, "-c"), url.split("/", 3)[3]
    plain = partial(python, PLAIN_DOWNLOAD, key, arguments().folder / "out/copy")
    runs = in_turns({"open_cache": partial(python, OPEN, url), "plain": plain})
    report("cloud: first open", runs["open_cache"].seconds, "a download", runs["plain"].seconds)


def bench_epoch(client: Any, proxy: servers.Proxy) -> None:
    def epoch(*command: object) -> Run:
        """Imports do not count, since PyTorch's would decide the result."""
        done = from_nothing(sys.executable, "-c", *command)
        return done._replace(seconds=float(done.stdout.split()[-1]))

    url = uploaded(client, made(JPEG_SETS, "jpegs", 10_000))
    theirs = partial(epoch, LITDATA_EPOCH, f"{url}/litdata", arguments().folder / "out")
    runs = in_turns(
        {"dsprep": partial(epoch, OUR_EPOCH, f"{url}/photos_all.h5"), "LitData": theirs}
    )
    report("cloud: first epoch", runs["dsprep"].seconds, "LitData", runs["LitData"].seconds)


def main() -> None:
    if not servers.WEED:
        sys.exit("This benchmark needs SeaweedFS.")
    with tempfile.TemporaryDirectory(dir=arguments().folder) as data, servers.seaweed(data) as port:
        proxy, client = servers.Proxy(port), servers.client_of(f"http://127.0.0.1:{port}")
        proxy.delay = DELAY_SECONDS
        os.environ.update(servers.variables(proxy.url), LITDATA_DISABLE_VERSION_CHECK="1")
        os.environ["DSPREP_CACHE"] = str(copies := arguments().folder / "copies")
        sections = {"source": bench_source, "open": bench_open, "epoch": bench_epoch}
        run_sections({name: partial(own, client, proxy) for name, own in sections.items()})
        shutil.rmtree(copies)


if __name__ == "__main__":
    main()
