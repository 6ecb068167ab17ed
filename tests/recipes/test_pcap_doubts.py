"""Captures that are easy to misread: each gives the right result, or says why it may not."""

import bz2
import gzip
import lzma
import struct
import tarfile

import numpy as np
import pytest

import prepare
from prepare import DataError, open_cache
from prepare.formats.compression import zstd
from tests.captures import UDP, ethernet, ipv4, pcap, tcp, udp

SECOND = 10**9


def packet(port=1000, payload=b""):
    return ethernet(ipv4(tcp(port, 80, payload)))


@pytest.fixture
def convert(tmp_path):
    def convert(captures, **settings):
        for name, data in captures.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(data)
        if "rules" in settings:
            (tmp_path / "rules").write_text(settings["rules"])
            settings["rules"] = tmp_path / "rules"
        convert.result = prepare.pcap(tmp_path / "in", out=tmp_path / "out", **settings)
        return [open_cache(output.path) for output in convert.result.outputs]

    return convert


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_a_compressed_capture(convert, module):
    packets = [packet(payload=bytes([n]) * n) for n in range(50)]
    data = pcap(packets)
    packed = module.compress(data[:500]) + module.compress(data[500:])
    (cache,) = convert({"a.pcap": packed}, chunk=1)
    assert cache.flat().tobytes() == b"".join(packets)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_damaged_compressed_capture_is_skipped_for_good(convert, module, tmp_path):
    packed = bytearray(module.compress(pcap([packet(n) for n in range(500)])))
    packed[-7] ^= 0xFF
    captures = {"a.pcap": pcap([packet()]), "b.pcap": packed}
    with pytest.raises(DataError, match=r"b\.pcap"):
        convert(captures, chunk=1)
    convert({}, chunk=1, on_error="skip")
    convert({}, chunk=1, on_error="skip")
    assert convert.result.outputs[0].status == "up-to-date"


def test_captures_in_a_tar(convert, tmp_path):
    (expected,) = convert({"a.pcap": pcap([packet(1)]), "b.pcap": pcap([packet(2)])}, chunk=1)
    with tarfile.open(tmp_path / "day.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "in", "day")
    (output,) = prepare.pcap(tmp_path / "day.tar.xz", chunk=1).outputs
    np.testing.assert_equal(list(open_cache(output.path)), list(expected))


def test_a_modified_pcap(convert):
    data = pcap([packet()])
    data = struct.pack("<I", 0xA1B2CD34) + data[4:40] + b"12345678" + data[40:]
    assert convert({"a.pcap": data}, chunk=1)[0].flat().tobytes() == packet()


def test_an_attack_past_the_stored_bytes_is_warned_of(convert, caplog):
    captures = {"a.pcap": pcap([packet(payload=bytes(100))] * 4)}
    convert(captures, mode="session", chunk=1024, rules="4,4,,,,,1")
    assert "highest label" not in caplog.text
    convert(captures, mode="session", chunk=64, rules="4,4,,,,,1")
    assert "In 1 session, the highest label is only on packets outside" in caplog.text


@pytest.mark.parametrize("mode", ["packet", "flow", "session"])
def test_a_timeout_leaves_a_connection_on_one_side(convert, mode):
    captures = {"a.pcap": pcap([packet(1000 + n % 20) for n in range(200)])}
    settings = {"mode": mode, "chunk": 16, "layer": "transport", "flow_timeout": 5}
    caches = convert(captures, holdout="val=0.5", **settings)
    train, val = ({(sample["packets"][0, 0] - 1) % 20 for sample in cache} for cache in caches)
    assert len(train) == len(val) == 10
    assert not train & val


@pytest.mark.parametrize(("gap", "is_doubtful"), [(2, False), (10**7, True), (-(10**7), True)])
def test_a_flow_over_unrelated_captures_is_warned_of(convert, caplog, gap, is_doubtful):
    times = {"a.pcap": 10**8 * SECOND, "b.pcap": (10**8 + gap) * SECOND}
    captures = {name: pcap([packet()], [time]) for name, time in times.items()}
    convert(captures, mode="session")
    assert ("1 flow joined packets of captures" in caplog.text) == is_doubtful
    assert len(convert(captures, mode="session", flow_timeout=60)[0]) == (2 if is_doubtful else 1)


def test_a_split_that_lacks_a_class_is_warned_of(convert, caplog):
    captures = {"a.pcap": pcap([packet(1000 + n) for n in range(10)])}
    convert(captures, mode="session", holdout="val=0.3", rules=",,,,1004,,scan")
    assert "split has no sample of scan" in caplog.text


def test_runs_that_number_classes_otherwise_are_warned_of(convert, tmp_path, caplog):
    convert({f"{name}.pcap": pcap([packet()]) for name in "abc"}, chunk=4, label_by="file")
    (tmp_path / "in/b.pcap").unlink()
    convert({}, chunk=4, label_by="file", name="test")
    assert "'c' is 2 there, and 1 here" in caplog.text


def test_a_tunnel_that_cannot_be_masked_is_warned_of(convert, caplog):
    l2tp = ethernet(ipv4(udp(1701, 1701, bytes(60)), UDP))
    convert({"a.pcap": pcap([l2tp, packet()])}, chunk=4, mask="ip")
    assert "1 packet may hold a kind of tunnel" in caplog.text


def test_many_rules_and_labels(convert):
    rules = "".join(f",,,,{port},,{port}\n" for port in range(1300, 999, -1)) + ",,,,,tcp,5\n"
    ports = list(range(990, 1310))
    (cache,) = convert({"a.pcap": pcap(list(map(packet, ports)))}, mode="packet", rules=rules)
    assert cache.flat("label").tolist() == [p if 1000 <= p <= 1300 else 5 for p in ports]
    assert len(convert.result.summary) < 40
