import shutil
from collections import Counter

import numpy as np
import pytest

import prepare
from prepare import DataError
from prepare.errors import StorageError
from prepare.recipes import RECIPES, recipe_module
from prepare.storage import faults
from prepare.storage.fetching import fetching
from prepare.storage.urls import as_path
from tests.commands.test_one_product import SMALL
from tests.running import dsprep
from tests.storage.servers import SECRET, Proxy, answer

pytestmark = pytest.mark.xdist_group("storage")


def sample(folder, recipe="masks", count=8):
    recipe_module(recipe, "sample").write_sample(folder, count, **SMALL.get(recipe, {}))
    return folder


def columns(result):
    manifests = {o.path.name: prepare.open_cache(o.path).manifest for o in result.outputs}
    return {name: (own["class_names"], own["blocks"]) for name, own in manifests.items()}


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_columns_are_those_of_a_local_copy(recipe, bucket, proxy, tmp_path):
    url = bucket.upload(source := sample(tmp_path / "my set+1%é", recipe))

    def convert(source, out):
        return getattr(prepare, recipe)(source, out=tmp_path / out, format="hdf5", workers=1)

    assert columns(convert(url, "remote")) == columns(convert(source, "local"))
    assert set(Counter(proxy.reads()).values()) == {1}
    assert not (tmp_path / "copies/fetched").exists()
    proxy.requests.clear()
    assert {output.status for output in convert(url, "remote").outputs} == {"up-to-date"}
    assert not proxy.reads()
    assert len(proxy.requests) <= 3


def test_a_rerun_fetches_only_what_changed(bucket, proxy, tmp_path, monkeypatch):
    url = bucket.upload(source := sample(tmp_path / "set", "boxes"))
    monkeypatch.chdir(tmp_path)
    assert prepare.boxes(url).outputs[0].path.absolute() == tmp_path / "set_train.h5"
    label = min(source.glob("labels/train/*")).relative_to(tmp_path).as_posix()
    bucket.put(label, b"1 0.5 0.5 0.1 0.1")
    proxy.requests.clear()
    assert prepare.boxes(url).outputs[0].converted == 1
    assert sorted(key.rpartition(".")[2] for key in proxy.reads()) == ["jpg", "txt"]


def test_files_and_archives(bucket, tmp_path):
    url = bucket.upload(source := sample(tmp_path / "set", "coco"))
    for kind in ("zip", "gztar"):
        packed = shutil.make_archive(tmp_path / "set", kind, source)
        bucket.put(name := packed.rpartition("/")[2], (tmp_path / name).read_bytes())
    bucket.put("classes.txt", b"star\ndisc\nslab\ndiamond")
    (classes := tmp_path / "classes.txt").write_bytes(bucket.get("classes.txt"))
    local = columns(prepare.coco(source, out=tmp_path / "0", classes=classes))
    files = [f"{url}/annotations/instances_{split}2017.json" for split in ("train", "val")]
    for number, sources in enumerate([bucket / "set.zip", bucket / "set.tar.gz", files], 1):
        result = prepare.coco(sources, out=tmp_path / str(number), classes=bucket / "classes.txt")
        assert columns(result) == local
    with pytest.raises(DataError, match=f"{url}s: no such folder"):
        prepare.coco(f"{url}s")


def test_folders_that_a_console_made(bucket, tmp_path, out):
    url, first = bucket.upload(source := sample(tmp_path / "set", "boxes")), "images/val"
    for name in ("", "images/", "nobody/"):
        bucket.put(f"set/{name}", b"")
    bucket.put("set/_SUCCESS", b""), (source / "_SUCCESS").touch(), (source / "nobody").mkdir()
    with fetching():
        assert as_path(url).is_dir()
        found = {path.name: path.is_dir() for path in as_path(url).iterdir()}
    assert found == {path.name: path.is_dir() for path in source.iterdir()}
    remote = prepare.boxes(url, out=out, exclude=f"{url}/{first}")
    assert [output.split for output in remote.outputs] == ["train"]
    assert columns(remote) == columns(prepare.boxes(source, exclude=str(source / first)))


def test_a_signed_link_is_shown_nowhere(bucket, proxy, tmp_path, out):
    packed = shutil.make_archive(tmp_path / "set", "zip", sample(tmp_path / "set"))
    bucket.put("set.zip", (tmp_path / "set.zip").read_bytes())
    place = {"Bucket": "data", "Key": f"{bucket.key}/set.zip"}
    link = bucket.client.generate_presigned_url("get_object", place)
    said = dsprep("masks", link, "-o", out)
    assert columns(prepare.masks(link, out=out)) == columns(prepare.masks(packed, out=tmp_path))
    refused = dsprep("masks", link.replace("Signature=", "Signature=x"), "-o", out, code=1)
    assert "set.zip: access is denied" in refused.stderr
    texts = [
        said.stdout,
        said.stderr,
        refused.stderr,
        *(str(f.read_bytes()) for f in out.iterdir()),
    ]
    assert not any("Signature=" in text or "dummy" in text for text in texts)


def length_and_folder(item):
    path, label = item
    return {"size": np.int64(len(path.read_bytes())), "folder": path.parent.name, "label": label}


@pytest.mark.parametrize("workers", [1, 2])
def test_items(bucket, proxy, out, workers):
    for number in range(6):
        bucket.put(f"{number % 2}/{number}.txt", b"x" * number)
    items = [(bucket / f"{number % 2}/{number}.txt", number) for number in range(6)]
    (output,) = prepare.convert(items, length_and_folder, out=out, workers=workers).outputs
    cache = prepare.open_cache(output.path)
    assert cache.flat("size").tolist() == list(range(6))
    assert (cache[3]["folder"], cache.source(3)) == ("1", "1/3.txt")
    bucket.put("1/3.txt", b"y")
    (output,) = prepare.convert(items, length_and_folder, out=out, workers=workers).outputs
    assert (output.converted, prepare.open_cache(output.path)[3]["size"]) == (1, 1)


def names_in(folder):
    return {"names": " ".join(sorted(path.name for path in folder.iterdir()))}


def test_a_folder_as_an_item_has_its_hidden_files_and_not_the_output(bucket):
    bucket.put("a/.zarray", b"1"), bucket.put("a/0", b"")
    for status in ("written", "up-to-date"):
        (output,) = prepare.convert([bucket / "a"], names_in, out=bucket / "a", workers=1).outputs
        assert (output.status, prepare.open_cache(output.path)[0]["names"]) == (status, ".zarray 0")


def test_items_need_no_right_to_list(bucket, proxy, out):
    bucket.put("a/1.txt", b"abc")
    proxy.interfere = lambda request: answer(403) if "list-type" in request.target else None
    result = prepare.convert([(bucket / "a/1.txt", 0)], length_and_folder, out=out, workers=1)
    assert prepare.open_cache(result.outputs[0].path)[0]["size"] == 3


def test_many_folders_are_not_listed_one_by_one(bucket, proxy, out, monkeypatch):
    monkeypatch.setattr("prepare.storage.listings._FEW_FOLDERS", 2)
    for number in range(8):
        bucket.put(f"{number}/a.txt", b"x")
    items = [(bucket / f"{number}/a.txt", number) for number in range(8)]
    assert prepare.convert(items, length_and_folder, out=out, workers=1).outputs[0].samples == 8
    assert sum("list-type" in request.target for request in proxy.requests) == 3


def test_a_source_that_does_not_fit_is_not_fetched(bucket, proxy, tmp_path, out, monkeypatch):
    url, usage = bucket.upload(sample(tmp_path / "set")), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(StorageError, match="The source needs"):
        prepare.masks(url, out=out)
    assert not [key for key in proxy.reads() if key.endswith(".png")]


def test_a_function_never_takes_an_unfetched_file_for_missing(bucket, out):
    bucket.put("a.jpg", b"1"), bucket.put("a.txt", b"2")

    def has_label(path):
        return {"has_label": path.with_suffix(".txt").exists()}

    with pytest.raises(ValueError, match=r"looked for .*a\.txt"):
        prepare.convert([bucket / "a.jpg"], has_label, out=out, workers=1)


def test_a_web_address_in_a_record_stays_text(stub, out):
    (output,) = prepare.convert([{"url": f"{stub.url}/a.jpg"}], dict, out=out, workers=1).outputs
    assert prepare.open_cache(output.path)[0]["url"] == f"{stub.url}/a.jpg"
    assert not stub.requests


@pytest.mark.parametrize("fault", [answer(503), Proxy.CUT])
def test_faults_that_pass_are_retried(bucket, proxy, tmp_path, fault):
    url, seen = bucket.upload(source := sample(tmp_path / "set")), set()

    def first_time(request):
        is_new = request not in seen
        seen.add(request)
        return fault if is_new else None

    proxy.interfere = first_time
    assert columns(prepare.masks(url, out=tmp_path / "out")) == columns(prepare.masks(source))


@pytest.mark.parametrize(
    ("status", "words"), [(503, "has failed for"), (403, "denied"), (404, "changed while")]
)
def test_a_network_fault_is_no_bad_sample(bucket, proxy, tmp_path, monkeypatch, status, words):
    monkeypatch.setattr(faults, "RETRY_SECONDS", 0.2)
    url, reply = bucket.upload(sample(tmp_path / "set", "coco")), answer(status, SECRET.encode())
    proxy.interfere = lambda request: reply if request.target.endswith("2.jpg") else None
    with pytest.raises(StorageError, match=words) as caught:
        prepare.coco(url, out=tmp_path / "out", on_error="skip")
    assert SECRET not in str(caught.getrepr(style="short"))
    assert not list(tmp_path.glob("out/*.h5"))


def test_an_object_that_changes_after_the_listing_is_not_used(bucket, proxy, tmp_path):
    url = bucket.upload(sample(tmp_path / "set", "coco"))
    name = "set/train2017/000000000002.jpg"
    other = bucket.get(name)[::-1]
    proxy.interfere = lambda request: bucket.put(name, other) if name in request.target else None
    with pytest.raises(StorageError, match="changed while it was read"):
        prepare.coco(url, out=tmp_path / "out")


def test_wrong_credentials_and_a_missing_bucket(proxy, monkeypatch, out):
    with pytest.raises(StorageError, match="there is no bucket absent"):
        prepare.masks("s3://absent/set", out=out)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match=r"denied \(403 SignatureDoesNotMatch"):
        prepare.masks("s3://data/set", out=out)
    assert len(proxy.requests) <= 4
