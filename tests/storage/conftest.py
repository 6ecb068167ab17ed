import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.storage import servers


class Folder:
    """A prefix of its own in the bucket. The test's own requests do not pass the proxy."""

    def __init__(self, client):
        self.client, self.key = client, uuid.uuid4().hex[:8]

    def __truediv__(self, name):
        return f"s3://data/{self.key}/{name}"

    def put(self, name, data):
        self.client.put_object(Bucket="data", Key=f"{self.key}/{name}", Body=data)

    def get(self, name):
        return self.client.get_object(Bucket="data", Key=f"{self.key}/{name}")["Body"].read()

    def upload(self, folder):
        def put(path):
            self.put(path.relative_to(folder.parent).as_posix(), path.read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, [path for path in folder.rglob("*") if path.is_file()]))
        return self / folder.name

    def names(self, prefix):
        start = f"{self.key}/{prefix}/"
        listed = self.client.list_objects_v2(Bucket="data", Prefix=start).get("Contents", [])
        return [each["Key"].removeprefix(start) for each in listed]

    def unfinished(self):
        found = self.client.list_multipart_uploads(Bucket="data", Prefix=self.key)
        return found.get("Uploads", [])


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    with servers.seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield servers.client_of(f"http://127.0.0.1:{port}"), servers.Proxy(port)


@pytest.fixture(scope="session")
def _stub():
    return servers.Proxy(upstream_port=None)


def _reached(proxy, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name, value in servers.variables(proxy.url).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("DSPREP_CACHE", str(tmp_path / "copies"))
    monkeypatch.delenv("DSPREP_CACHE_LIMIT", raising=False)
    proxy.requests, proxy.interfere = [], lambda request: None
    return proxy


@pytest.fixture
def proxy(_servers, monkeypatch, tmp_path):
    return _reached(_servers[1], monkeypatch, tmp_path)


@pytest.fixture
def stub(_stub, monkeypatch, tmp_path):
    """A server whose answers all come from the test. It needs no SeaweedFS."""
    return _reached(_stub, monkeypatch, tmp_path)


@pytest.fixture
def bucket(_servers, proxy):
    return Folder(_servers[0])
