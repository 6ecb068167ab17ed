"""Dissecting and masking, on packets whose parts are known."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepare.kernels.packets import headers as h
from prepare.kernels.packets.masks import mask
from prepare.kernels.packets.records import PACKET
from tests.captures import (
    ICMP,
    LINKS,
    MACS,
    TCP,
    UDP,
    address,
    ether_type,
    ethernet,
    ipv4,
    ipv6,
    tcp,
    udp,
)

ALL = ("mac", "ip", "port")
SOURCES = {ipv4: ("10.0.0.1", "10.0.0.2"), ipv6: ("2001:db8::1", "2001:db8::2")}


def batch(packet, link):
    return np.frombuffer(bytearray(packet), np.uint8), np.array(
        [(0, 0, len(packet), link, len(packet))], PACKET
    )


def dissect(packet, link=1):
    return h.dissect(*batch(packet, link))[0]


def masked(packet, fields, link=1):
    data, packets = batch(packet, link)
    mask(data, packets, h.dissect(data, packets), fields)
    return data.tobytes()


def without(packet, *secrets):
    for secret in secrets:
        packet = packet.replace(secret, bytes(len(secret)))
    return packet


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("wrap", [ipv4, ipv6])
@pytest.mark.parametrize(
    ("protocol", "head"), [(TCP, tcp(options=b"\1" * 8)), (UDP, udp(1000, 80))]
)
def test_every_link_leads_to_the_payload(link, wrap, protocol, head):
    ip, (number, link_head) = wrap(head + b"hello", protocol), LINKS[link]
    packet = link_head(ip) + ip + b"pad"
    found = dissect(packet, number)
    starts = [packet[found[layer] : found["end"]] for layer in ("network", "transport", "payload")]
    assert starts == [ip, head + b"hello", b"hello"]
    assert (found["source_port"], found["target_port"], found["protocol"]) == (1000, 80, protocol)
    source = int(found["source_high"]) << 64 | int(found["source_low"])
    assert source == int.from_bytes(address(SOURCES[wrap][0]), "big")

    secrets = {
        "mac": [MACS[:6], MACS[6:]],
        "ip": [*map(address, SOURCES[wrap]), b"\xc4\xc4", b"\xc5\xc5"],
        "port": [head[:4], b"\xc5\xc5"],
    }
    for field, values in secrets.items():
        assert masked(packet, [field], number) == without(packet, *values)


EXTENSIONS = bytes([43, 0, *[0] * 6, 51, 1, *[0] * 14, 44, 1, *[0] * 10, TCP, 9, 0, 1, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("ip", "depth"),
    [
        (ipv4(tcp(payload=b"x"), options=bytes(8)), h.SEGMENT),
        (ipv4(tcp(payload=b"x"), fragment=0x2000), h.SEGMENT),
        (b"\x45\0\0\0" + ipv4(tcp(payload=b"x"))[4:], h.SEGMENT),
        (ipv6(EXTENSIONS + tcp(payload=b"x"), 0), h.SEGMENT),
        (ipv4(tcp(), fragment=1), h.LATER_FRAGMENT),
        (ipv6(bytes([TCP, 0, 0, 8, 0, 0, 0, 0]) + tcp(), 44), h.LATER_FRAGMENT),
        (ipv4(tcp()[:19]) + b"pad", h.SHORT_SEGMENT),
        (ipv4(udp()[:7], UDP), h.SHORT_SEGMENT),
        (ipv4(ipv4(tcp()), 4), h.OTHER_PROTOCOL),
        (b"\x44" + ipv4(tcp())[1:], h.BROKEN_IP),
        (ipv6(EXTENSIONS[:12], 0), h.BROKEN_IP),
        (ipv4(tcp())[:19], h.LINK),
    ],
)
def test_how_deep_a_packet_goes(ip, depth):
    found = dissect(ip, 101)
    assert found["depth"] == depth
    assert depth != h.SEGMENT or ip[found["payload"] : found["end"]] == b"x"


def test_masks_arp():
    ips = address("10.0.0.1"), address("10.0.0.2")
    arp = MACS + bytes.fromhex("0806 0001 0800 06 04 0001") + MACS[6:] + ips[0] + MACS[:6] + ips[1]
    assert masked(arp, ["mac"]) == without(arp, MACS[:6], MACS[6:])
    assert masked(arp, ["ip"]) == without(arp, *ips)


@pytest.mark.parametrize(("wrap", "icmp", "kind"), [(ipv4, ICMP, b"\3"), (ipv6, 58, b"\1")])
def test_masks_the_packet_that_an_icmp_error_quotes(wrap, icmp, kind):
    packet = ethernet(wrap(kind + b"\3\xc5\xc5\0\0\0\0" + wrap(udp(), UDP), icmp))
    secrets = MACS, *map(address, SOURCES[wrap]), udp()[:4], b"\xc4\xc4", b"\xc5\xc5"
    assert masked(packet, ALL) == without(packet, *secrets)


def test_masks_a_frame_checksum_but_not_padding():
    frame = ethernet(ipv4(tcp())) + b"pad123"
    checksum = zlib.crc32(frame).to_bytes(4, "little")
    assert masked(frame + checksum, ["mac"]) == without(frame, MACS) + bytes(4)


def test_masks_what_a_snap_length_left_of_a_header():
    packet = ethernet(ipv4(tcp()))
    for size in range(len(packet)):
        assert masked(packet[:size], ALL) == masked(packet, ALL)[:size]


@settings(max_examples=1500)
@given(
    st.sampled_from(list(LINKS.values())),
    st.sampled_from(
        [ipv4(tcp()), ipv6(EXTENSIONS + tcp(), 0), ipv4(b"\3" * 8 + ipv4(udp()), ICMP)]
    ),
    st.dictionaries(st.integers(0, 100), st.integers(0, 255), max_size=5),
    st.integers(0, 140),
)
def test_a_corrupt_packet_is_never_followed_past_its_end(link, ip, changes, size):
    whole = link[1](ip) + ip
    packet = bytes(changes.get(at, byte) for at, byte in enumerate(whole))[:size]
    found = dissect(packet, link[0])
    offsets = [found[name] for name in ("network", "transport", "payload")]
    assert max(offsets) <= found["end"] <= len(packet)
    assert all(
        new in (old, 0) for old, new in zip(packet, masked(packet, ALL, link[0]), strict=True)
    )


TUNNELS = {
    "ip in ip": lambda ip: ipv4(ip, 41 if ip[0] >> 4 == 6 else 4),
    "gre": lambda ip: ipv4(b"\0\0" + ether_type(ip) + ip, 47),
    "gre with a key": lambda ip: ipv6(b"\x20\0\x65\x58key!" + ethernet(ip), 47),
    "vxlan": lambda ip: ipv4(udp(9, 4789, b"\x08" + bytes(7) + ethernet(ip)), UDP),
    "geneve": lambda ip: ipv4(udp(9, 6081, b"\1\0\x65\x58" + bytes(8) + ethernet(ip)), UDP),
    "gtp": lambda ip: ipv4(udp(9, 2152, b"\x32\xff" + bytes(10) + ip), UDP),
}


@pytest.mark.parametrize("outer", TUNNELS)
@pytest.mark.parametrize("inner", TUNNELS)
@pytest.mark.parametrize("wrap", [ipv4, ipv6])
def test_masks_reach_into_tunnels(outer, inner, wrap):
    ends = ("192.168.77.1", "192.168.77.2") if wrap is ipv4 else ("fd77::1", "fd77::2")
    packet = wrap(tcp(0x7171, 0x7272, b"kept"), TCP, *ends)
    packet = ethernet(TUNNELS[outer](TUNNELS[inner](packet)))
    found = masked(packet, ALL)
    secrets = [*map(address, [*ends, *SOURCES[ipv4]]), MACS[:6], b"qqrr", b"\xc5\xc5"]
    assert [secret for secret in secrets if secret in found] == []
    assert found.endswith(b"kept")
    for length in range(len(packet)):
        assert len(masked(packet[:length], ALL)) == length


HOP = address("65.66.67.68")
HOP_6 = address("4142:4344::1")


@pytest.mark.parametrize(
    "ip",
    [
        ipv4(tcp(payload=b"kept"), options=b"\1\7\7\4" + HOP),  # A recorded route.
        ipv6(bytes([TCP, 2, 0, 1, 0, 0, 0, 0]) + HOP_6 + tcp(payload=b"kept"), 43),
        ipv6(b"\x87" + bytes(7) + HOP_6, 58),  # A neighbour solicitation.
        ipv4(b"\5\1\0\0" + HOP + ipv4(udp(), UDP), ICMP),  # A redirect.
        ipv4(b"\x16\0\0\0" + HOP, 2),  # IGMP
    ],
)
def test_masks_the_addresses_in_options_and_control_messages(ip):
    found = masked(ethernet(ip), ["ip"])
    assert HOP not in found
    assert found.endswith(b"kept") == ip.endswith(b"kept")
