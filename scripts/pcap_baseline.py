"""The plain ways, with dpkt: `pcap_baseline.py bytes|flows CAPTURE PACKETS [OUT]`.

`bytes` writes one HDF5 group a fragment, as pcapAE does. `flows` only decodes the packets and
groups them. Each reads the first PACKETS, and prints its seconds without start-up,
and what it made.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import dpkt
import h5py
import numpy as np

SIDE = 32
CHUNK = SIDE * SIDE


def write_bytes(packets: Iterable[bytes], out: str) -> int:
    tail, rows, count = b"", [], 0
    with h5py.File(out, "w", libver="latest") as file:
        for number, packet in enumerate(packets, 1):
            tail += packet
            rows.append((number, -1))
            while len(tail) >= CHUNK:
                group = file.create_group(str(count))
                group["data"] = np.frombuffer(tail, np.uint8, CHUNK).reshape(1, SIDE, SIDE)
                group["label"] = np.array(rows, np.int32)
                tail, count = tail[CHUNK:], count + 1
                rows = rows[-1:] if tail else []
    return count


def group_flows(packets: Iterable[bytes]) -> int:
    flows = defaultdict(list)
    for number, packet in enumerate(packets, 1):
        ip = dpkt.ethernet.Ethernet(packet).data
        if isinstance(ip, dpkt.ip.IP) and isinstance(ip.data, dpkt.tcp.TCP | dpkt.udp.UDP):
            a, b = (ip.src, ip.data.sport), (ip.dst, ip.data.dport)
            flows[(ip.p, a, b) if a < b else (ip.p, b, a)].append(number)
    return len(flows)


def main(job: str, capture: str, count: str, *out: str) -> None:
    started = time.perf_counter()
    with open(capture, "rb") as file:
        packets = (packet for _, packet in islice(dpkt.pcap.Reader(file), int(count)))
        made = write_bytes(packets, *out) if job == "bytes" else group_flows(packets)
    print(time.perf_counter() - started, made)


if __name__ == "__main__":
    main(*sys.argv[1:])
