"""Made-up packets, and a plain version of the `connection` rule and of the statistics."""

import ipaddress
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, pstdev

import prepare
from tests.captures import TCP, UDP, ethernet, ipv4, ipv6, pcap, tcp, udp

SECOND = 10**9
FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32}
SYN, ACK = FLAGS["syn"], FLAGS["ack"]
CLIENT, SERVER = ("10.0.0.1", 1000), ("10.0.0.2", 80)


@dataclass(frozen=True)
class Packet:
    time: int
    source: tuple = CLIENT
    target: tuple = SERVER
    protocol: int = TCP
    payload: bytes = b""
    flags: int = 0
    sequence: int = 1
    window: int = 0

    @property
    def ip(self):
        ports, body = (self.source[1], self.target[1]), self.payload
        if self.protocol == TCP:
            body = tcp(*ports, body, b"", self.flags, self.sequence, self.window)
        elif self.protocol == UDP:
            body = udp(*ports, body)
        wrap = ipv6 if ":" in self.source[0] else ipv4
        return wrap(body, self.protocol, self.source[0], self.target[0])

    @property
    def is_bare_syn(self):
        return self.flags & (SYN | ACK) == SYN


def write(path, packets):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames, times = [ethernet(p.ip) for p in packets], [p.time for p in packets]
    path.write_bytes(pcap(frames, times, nano=True))
    return path


def _joins(flow, packet, timeout):
    if packet.time - flow[-1].time > timeout:
        return False
    if not packet.is_bare_syn:
        return True
    own = [p for p in flow if p.source == packet.source]
    if any(p.is_bare_syn and p.sequence == packet.sequence for p in own):
        return True
    return not own and all(p.flags & SYN for p in flow)


def connections(captures, timeout):
    """Each flow's first capture and its packets."""
    flows, latest, last = [], {}, None
    for number, packets in enumerate(captures):
        if packets and last is not None and not 0 <= packets[0].time - last <= timeout:
            latest = {}
        for packet in packets:
            key, last = (packet.protocol, frozenset([packet.source, packet.target])), packet.time
            if key in latest and _joins(latest[key], packet, timeout):
                latest[key].append(replace(packet, time=max(last, latest[key][-1].time)))
            else:
                latest[key] = [packet]
                flows.append((number, latest[key]))
    return flows


def opener_first(flow):
    first = flow[0]
    is_answer = first.flags & SYN and first.flags & ACK
    return (first.target, first.source) if is_answer else (first.source, first.target)


def gaps(packets):
    return [later.time - earlier.time for earlier, later in pairwise(packets)]


def _spread(name, values, unit=""):
    functions = {"min": min, "max": max, "mean": fmean, "std": pstdev}
    return {f"{name}_{key}{unit}": f(values) if values else 0 for key, f in functions.items()}


def statistics(flow):
    found = _spread("gap", [gap / SECOND for gap in gaps(flow)], "_s")
    found["duration_s"] = (flow[-1].time - flow[0].time) / SECOND
    found["turns"] = len([a for a, b in pairwise(flow) if a.source != b.source])
    for name, bit in FLAGS.items():
        found[f"{name}_packets"] = len([p for p in flow if p.flags & bit])
    for side, end in zip(("forward", "back"), opener_first(flow), strict=True):
        own = [p for p in flow if p.source == end]
        found |= _spread("length", [len(p.ip) for p in own], f"_{side}") | {
            f"packets_{side}": len(own),
            f"bytes_{side}": sum(len(p.ip) for p in own),
            f"payload_{side}": sum(len(p.payload) for p in own),
            f"gap_mean_{side}_s": fmean(gaps(own) or [0]) / SECOND,
            f"window_{side}": own[0].window if own else 0,
        }
    return found


def address_text(packed):
    address = ipaddress.IPv6Address(bytes(packed))
    return str(address.ipv4_mapped or address)


def converted(source, **options):
    """Each split's cache."""
    result = prepare.pcap(source, **{"mode": "sequence", "workers": 1} | options)
    return [prepare.open_cache(output.path) for output in result.outputs]


def label_names(cache):
    return [cache.manifest["class_names"][label] for label in cache.flat("label")]
