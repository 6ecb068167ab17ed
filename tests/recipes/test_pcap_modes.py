"""Every mode against a plain version of its rule, with very small reads and pages."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import prepare
from prepare.formats.packets import capture
from prepare.recipes.pcap import pages, stream
from tests.captures import ICMP, MACS, TCP, UDP, ethernet, ipv4, ipv6, pcap, tcp, udp


class Packet(NamedTuple):
    layers: dict  # Its bytes from each layer on, where it has that layer.
    key: tuple | None
    label: int
    gap: int


@st.composite
def packets(draw):
    protocol = draw(st.sampled_from([TCP, TCP, UDP, UDP, ICMP, None]))
    payload = bytes([draw(st.integers(1, 255))]) * draw(st.integers(0, 3) | st.integers(0, 150))
    label, gap = draw(st.integers(-1, 2)), draw(st.integers(0, 3))
    if protocol is None:
        return Packet(
            {"link": draw(st.sampled_from([b"", MACS + b"\1\1" + payload]))}, None, label, gap
        )
    wrap, prefix = draw(st.sampled_from([(ipv4, "0.0.0."), (ipv4, "0.0.0."), (ipv6, "::")]))
    a, b = draw(st.permutations([(f"{prefix}1", draw(st.integers(1, 2))), (f"{prefix}2", 1)]))
    segment = {TCP: tcp(a[1], b[1]), UDP: udp(a[1], b[1]), ICMP: b"\10" * 8}[protocol] + payload
    ip = wrap(segment, protocol, a[0], b[0])
    layers = {
        "link": ethernet(ip) + draw(st.sampled_from([b"", b"pad"])),
        "ip": ip,
        "transport": segment,
    }
    if protocol == ICMP:
        return Packet(layers, None, label, gap)
    return Packet(layers | {"payload": payload}, (protocol, frozenset([a, b])), label, gap)


def flows_of(numbered, times, timeout):
    flows, latest = [], {}
    for number, packet in numbered:
        if packet.key:
            flow = latest.get(packet.key)
            if not flow or (timeout and times[number] - times[flow[-1][0]] > timeout * 10**9):
                flows.append(flow := [])
            flow.append((number, packet))
            latest[packet.key] = flow
    return flows


def plain(traffic, times, mode, chunk, layer, timeout):
    """Each fragment as its bytes, its packets' numbers, and its flow."""

    def join(units):
        return b"".join(unit for _, unit in units), [n for n, unit in units for _ in unit]

    def cut(units, flow):
        data, owners = join(units)
        stops = range(chunk, len(data) + 1, chunk)
        return [(data[s - chunk : s], sorted(set(owners[s - chunk : s])), flow) for s in stops]

    def unit(segment):
        return segment[:64].ljust(32 if len(segment) <= 32 else 64, b"\0")

    numbered = list(enumerate(traffic, 1))
    flows = list(enumerate(flows_of(numbered, times, timeout)))
    if mode == "byte":
        return cut([(n, p.layers.get(layer, b"")) for n, p in numbered], None)
    if mode == "packet":
        kept = [(n, p.layers[layer]) for n, p in numbered if layer == "link" or p.layers.get(layer)]
        return [(data[:chunk].ljust(chunk, b"\0"), [n], None) for n, data in kept]
    if mode == "flow":
        flows.sort(key=lambda flow: flow[1][0][1].key[0])
        return [
            f
            for i, flow in flows
            for f in cut([(n, unit(p.layers["transport"])) for n, p in flow], i)
        ]
    joined = [(i, *join([(n, p.layers[layer]) for n, p in flow])) for i, flow in flows]
    return [(d[:chunk].ljust(chunk, b"\0"), sorted(set(o[:chunk])), i) for i, d, o in joined if d]


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(capture, "_READ_BYTES", 500)
    monkeypatch.setattr(stream, "PAGE_BYTES", 1500)
    monkeypatch.setattr(pages, "_HELD_BYTES", 600)


@pytest.mark.parametrize("mode", ["byte", "packet", "flow", "session"])
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(traffic=st.lists(packets(), min_size=4, max_size=40), data=st.data())
def test_matches_the_plain_rule(mode, traffic, data):
    chunk = data.draw(st.sampled_from([9, 25, 64, 100, 784]))
    layers = ["link"] if mode == "flow" else ["link", "ip", "transport", "payload"]
    layer, split_at = data.draw(st.sampled_from(layers)), data.draw(st.integers(0, len(traffic)))
    timeout = data.draw(st.sampled_from([None, 4])) if mode in ("flow", "session") else None
    times = [10**9 * (1 + sum(p.gap for p in traffic[:n])) for n in range(len(traffic) + 1)]
    expected = plain(traffic, times, mode, chunk, layer, timeout)

    with tempfile.TemporaryDirectory() as name:
        folder, frames = Path(name), [packet.layers["link"] for packet in traffic]
        (folder / "1").write_bytes(pcap(frames[:split_at], times[1:]))
        (folder / "2").write_bytes(pcap(frames[split_at:], times[1 + split_at :], order=">"))
        (folder / "labels").write_text("\n".join(str(packet.label) for packet in traffic))
        options = {"chunk": chunk, "layer": layer, "flow_timeout": timeout, "mode": mode}
        if not expected:
            with pytest.raises(prepare.DataError, match="No fragments: of"):
                prepare.pcap(folder, **options)
            return
        (output,) = prepare.pcap(folder, ground=folder / "labels", **options).outputs
        found = list(prepare.open_cache(output.path))

    assert len(found) == len(expected)
    for fragment, (content, numbers, flow) in zip(found, expected, strict=True):
        rows = [[number, traffic[number - 1].label] for number in numbers]
        assert fragment["data"].tobytes() == content
        assert fragment["packets"].tolist() == rows
        if mode == "session":
            whole = flows_of(enumerate(traffic, 1), times, timeout)[flow]
            assert fragment["label"] == max(packet.label for _, packet in whole)
        else:
            assert fragment["label"] == max(label for _, label in rows)
        assert (fragment["time_ns"], fragment.get("flow")) == (times[numbers[0]], flow)
    used = {number for _, numbers, _ in expected for number in numbers}
    lost = [str(p.label) for number, p in enumerate(traffic, 1) if number not in used]
    assert output.counts["packets"] == {
        "read": len(traffic),
        "used": len(used),
        "left_out": len(lost),
    }
    assert output.counts["left_out_by_label"] == {label: lost.count(label) for label in lost}
    assert sum(output.counts["left_out_by_reason"].values()) == len(lost)
