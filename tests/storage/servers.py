"""Servers on loopback: SeaweedFS as S3, and a proxy before it that watches, delays and fails."""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

KEY, SECRET = "dummy", "dummy-secret"
WEED = os.environ.get("DSPREP_WEED") or shutil.which("weed")


def variables(endpoint):
    """With these, no client can reach any other server, nor a real metadata service."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": endpoint,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "GCE_METADATA_HOST": endpoint.partition("//")[2],
        "GCE_METADATA_IP": endpoint.partition("//")[2],
        "AZURE_MSI_ENDPOINT": endpoint,
        "NO_PROXY": "127.0.0.1",
    }


def client_of(endpoint):
    import boto3
    import botocore.config

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    # On a busy machine, a server that has just started may fail a write.
    config = botocore.config.Config(max_pool_connections=16, retries={"total_max_attempts": 5})
    return boto3.Session(**keys).client("s3", endpoint_url=endpoint, config=config)


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def seaweed(folder):
    """Gives its port, once it stores objects in the bucket `data`."""
    names = [
        f"-{own}.port{end}" for own in ("s3", "master", "volume", "filer") for end in ("", ".grpc")
    ]
    ports = _free_ports(len(names))
    command = [WEED, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none"]
    command += ["-master.volumeSizeLimitMB=1024", "-volume.max=50"]
    command += [f"{name}={port}" for name, port in zip(names, ports, strict=True)]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    environment = os.environ | variables(endpoint)
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            client, deadline = client_of(endpoint), time.monotonic() + 90
            while True:
                with suppress(Exception):
                    client.put_object(Bucket="data", Key="ready", Body=b"1" * 2000)
                    break
                assert time.monotonic() < deadline, "SeaweedFS did not start"
                time.sleep(0.2)
            yield ports[0]
        finally:
            process.kill()


class Request(NamedTuple):
    method: str
    target: str
    range: str


def answer(status, body=b"", **headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


def _headers(head):
    lines = head.decode("latin-1").split("\r\n")[1:]
    return {name.lower(): value.strip() for name, _, value in (x.partition(":") for x in lines)}


async def _body(reader, headers):
    if headers.get("transfer-encoding") != "chunked":
        return await reader.readexactly(int(headers.get("content-length", 0)))
    pieces, size = [], 1
    while size:
        size = int((line := await reader.readline()).partition(b";")[0], 16)
        pieces += line, await reader.readexactly(size + 2)
    return b"".join(pieces)


class Proxy:
    """`interfere(request)` may give an answer of its own, or CUT for half of the server's.

    With `replays`, it answers each read from memory after the first time.
    """

    CUT = b"cut"

    def __init__(self, upstream_port):
        self.requests, self.interfere = [], lambda request: None
        self.delay, self.replays = 0, None
        self._upstream, self._loop = upstream_port, asyncio.new_event_loop()
        starting = asyncio.start_server(self._serve, "127.0.0.1", 0, limit=2**22, backlog=512)
        self._server = self._loop.run_until_complete(starting)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def reads(self):
        """The keys whose bytes were asked for."""
        gets = (each for each in self.requests if each.method == "GET" and "?" not in each.target)
        return [each.target.split("/", 2)[2] for each in gets]

    async def _forward(self, request, head, body):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._upstream, limit=2**22)
        try:
            writer.write(head + body)
            while (reply := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100"):
                pass
            is_bare = request.method == "HEAD"
            return reply + (b"" if is_bare else await _body(reader, _headers(reply)))
        finally:
            writer.close()

    async def _answer(self, reader, writer):
        headers = _headers(head := await reader.readuntil(b"\r\n\r\n"))
        request = Request(*head.decode().split(" ", 2)[:2], headers.get("range", ""))
        if "expect" in headers:
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await _body(reader, headers)
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        if (own := self.interfere(request)) not in (None, self.CUT):
            writer.write(own)
            return
        reply = (self.replays or {}).get(request) or await self._forward(request, head, body)
        if self.replays is not None and request.method in ("GET", "HEAD"):
            self.replays[request] = reply
        writer.write(
            reply[: len(reply) - len(reply.partition(b"\r\n\r\n")[2]) // 2] if own else reply
        )
        await writer.drain()
        if own:
            raise ConnectionError

    async def _serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await self._answer(reader, writer)
        writer.close()
