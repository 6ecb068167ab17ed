"""What needs no S3 server, or cannot be shown with a real one."""

import pickle
import re
from pathlib import Path

import pytest

import prepare
from prepare.errors import StorageError
from prepare.storage import clients, downloads
from prepare.storage.urls import absolute, as_path
from tests.running import dsprep
from tests.storage.servers import answer


def test_a_url_works_as_a_path(stub):
    url = as_path("s3://bucket/a b/c#d%20.zip/")
    assert (str(url), url.name) == ("s3://bucket/a b/c#d%20.zip", "c#d%20.zip")
    assert url == as_path(Path(str(url))) == pickle.loads(pickle.dumps(url))
    assert str(absolute(url / "../../../x")) == "s3://bucket/x"
    assert str(url.parent.parent.parent) == "s3://bucket"


@pytest.mark.parametrize("url", ["ftp://host/a", "s3://", "s3://b/../a", "s3://me:secret@b/a"])
def test_bad_urls(stub, url):
    said = dsprep("masks", url, code=2).stderr
    assert "A URL must" in said
    assert "secret" not in said


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(clients, "find_spec", lambda name: None)
    with pytest.raises(StorageError, match=re.escape("dsprep[cloud]")):
        prepare.open_cache("s3://bucket/a.h5")


def test_missing_credentials(stub, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    stub.interfere = lambda request: answer(404)
    with pytest.raises(StorageError, match="needs credentials"):
        prepare.masks("s3://bucket/set")
    assert not stub.requests


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_missing_credentials_of_other_clouds(stub, monkeypatch, tmp_path, scheme):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GOOGLE_BASE_URL", stub.url)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "dummy")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", stub.url)
    stub.interfere = lambda request: answer(503)
    with pytest.raises(StorageError, match="needs credentials"):
        prepare.masks(f"{scheme}://bucket/set")


def test_a_key_that_climbs_is_refused(stub, out):
    entry = (
        "<Key>set/../../x.png</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    )
    listing = answer(
        200, f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>".encode()
    )
    stub.interfere = lambda request: listing if request.method == "GET" else answer(404)
    with pytest.raises(StorageError, match="cannot be listed"):
        prepare.masks("s3://bucket/set", out=out)


def size_of(path):
    return {"size": len(path.read_bytes()), "last": path.read_bytes()[-1]}


def web_server(stub, data, has_ranges=True):
    def reply(request):
        if not (has_ranges and request.range):
            return answer(200, data, ETag='"1"')
        first, last = map(int, re.findall(r"\d+", request.range))
        stated = f"bytes {first}-{last}/{len(data)}"
        return answer(206, data[first : last + 1], ETag='"1"', Content_Range=stated)

    stub.interfere = reply
    return reply


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_large_file_on_a_web_server(stub, out, has_ranges):
    web_server(stub, data := bytes(downloads.RANGE_BYTES) + b"ab", has_ranges)
    links = [f"{stub.url}/get?id={number}&token=secret" for number in (1, 2)]
    (output,) = prepare.convert(links, size_of, out=out, workers=1).outputs
    assert prepare.open_cache(output.path)[1] == {"size": len(data), "last": ord("b")}
    assert {request.target for request in stub.requests} == {
        link[len(stub.url) :] for link in links
    }
    assert b"secret" not in output.path.read_bytes()


def test_a_download_resumes(stub, out):
    reply = web_server(stub, bytes(2 * downloads.RANGE_BYTES) + b"z")
    last = f"bytes={2 * downloads.RANGE_BYTES}-"
    stub.interfere = lambda request: answer(403) if last in request.range else reply(request)
    with pytest.raises(StorageError, match="denied"):
        prepare.convert([f"{stub.url}/a.bin"], size_of, out=out, workers=1)
    stub.requests, stub.interfere = [], reply
    (output,) = prepare.convert([f"{stub.url}/a.bin"], size_of, out=out, workers=1).outputs
    assert prepare.open_cache(output.path)[0]["last"] == ord("z")
    assert [request.range.partition("-")[0] for request in stub.requests] == ["bytes=0", last[:-1]]
