"""Builds packets and capture files from their parts, so that a test knows what is in them."""

import ipaddress
import struct

TCP, UDP, ICMP = 6, 17, 1
MACS = bytes(range(0xA0, 0xAC))


def tcp(source=1000, target=80, payload=b"", options=b"", flags=0, sequence=1, window=9):
    offset = (5 + len(options) // 4) << 12
    fields = source, target, sequence, 2, offset | flags, window, 0xC5C5, 0
    return struct.pack(">HHIIHHHH", *fields) + options + payload


def udp(source=1000, target=53, payload=b""):
    return struct.pack(">HHHH", source, target, 8 + len(payload), 0xC5C5) + payload


def ipv4(body, protocol=TCP, source="10.0.0.1", target="10.0.0.2", fragment=0, options=b""):
    size = 20 + len(options)
    head = struct.pack(
        ">BBHHHBBH", 64 + size // 4, 0, size + len(body), 7, fragment, 64, protocol, 0xC4C4
    )
    return head + address(source) + address(target) + options + body


def ipv6(body, protocol=TCP, source="2001:db8::1", target="2001:db8::2"):
    head = struct.pack(">IHBB", 6 << 28, len(body), protocol, 64)
    return head + address(source) + address(target) + body


def address(text):
    return ipaddress.ip_address(text).packed


def _by_version(ip, four, six):
    return bytes.fromhex(six if ip[0] >> 4 == 6 else four)


def ether_type(ip):
    return _by_version(ip, "0800", "86dd")


def ethernet(ip):
    return MACS + ether_type(ip) + ip


COOKED = b"\0\0\0\1\0\6" + MACS[:6] + b"\0\0"
LINKS = {  # A link type, and its header before an IP packet.
    "ethernet": (1, lambda ip: MACS + ether_type(ip)),
    "vlans": (1, lambda ip: MACS + bytes.fromhex("88a80001 91000002 81000003") + ether_type(ip)),
    "mpls": (1, lambda ip: MACS + bytes.fromhex("8847 00001040 00002140")),
    "pppoe": (
        1,
        lambda ip: MACS + bytes.fromhex("8864 110000010000") + _by_version(ip, "0021", "0057"),
    ),
    "cooked": (113, lambda ip: COOKED + ether_type(ip)),
    "cooked vlan": (113, lambda ip: COOKED + b"\x81\0\0\1" + ether_type(ip)),
    "cooked v2": (276, lambda ip: ether_type(ip) + b"\0\0\0\0\0\2\0\1\0\6" + MACS[:6] + b"\0\0"),
    **{f"raw {link}": (link, lambda ip: b"") for link in (101, 12, 14, 228, 229)},
    "null": (0, lambda ip: _by_version(ip, "02000000", "1e000000")),
    "loop": (108, lambda ip: _by_version(ip, "00000002", "00000018")),
}


def pcap(packets, times=None, link=1, order="<", nano=False):
    """Times are nanoseconds; by default, packet n is at n seconds."""
    magic = 0xA1B23C4D if nano else 0xA1B2C3D4
    data = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, 65535, link)]
    for number, packet in enumerate(packets):
        seconds, rest = divmod(times[number], 10**9) if times else (number + 1, 0)
        sizes = len(packet), len(packet)
        data += struct.pack(order + "IIII", seconds, rest if nano else rest // 1000, *sizes), packet
    return b"".join(data)


class Pcapng:
    def __init__(self, order="<"):
        self.order = order

    def block(self, kind, layout, *fields, rest=b""):
        body = struct.pack(self.order + layout, *fields) + rest + bytes(-len(rest) % 4)
        length = struct.pack(self.order + "I", len(body) + 12)
        return struct.pack(self.order + "I", kind) + length + body + length

    def section(self, version=1):
        return self.block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, version, 0, -1)

    def interface(self, link=1, snap=0, resolution=6, seconds=0):
        options = 2, 3, b"eth", 9, 1, resolution, 14, 8, seconds, 0
        return self.block(1, "HxxI HH3sx HHBxxx HHq I", link, snap, *options)

    def packet(self, data, ticks=0, interface=0):
        return self.block(
            6, "5I", interface, *divmod(ticks, 2**32), len(data), len(data), rest=data
        )

    def old_packet(self, data, ticks=0, interface=0):
        fields = interface, 5, *divmod(ticks, 2**32), len(data), len(data)
        return self.block(2, "HH4I", *fields, rest=data)

    def simple_packet(self, data, wire=None):
        return self.block(3, "I", wire or len(data), rest=data)

    def file(self, packets):
        return self.section() + self.interface() + b"".join(map(self.packet, packets))
