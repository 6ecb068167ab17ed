"""Finds the packet within a packet: a tunnel's, or the one that an ICMP error quotes."""

import numpy as np
from numba import int64 as i64

from prepare.kernels.arrays import Bytes, Record
from prepare.kernels.jit import bare_step
from prepare.kernels.packets import headers as h
from prepare.kernels.packets.headers import number_at

# In place of a link type: there is no packet within, or there is one that cannot be followed.
NONE, UNKNOWN = -1, -2

ICMP, GRE, ICMPV6 = 1, 47, 58
_IP_IN_IP, _AUTHENTICATION, _ETHER_IP, _L2TP, _MPLS_IN_IP = (4, 41), 51, 97, 115, 137
# The ICMP messages that quote the packet which caused them, from their eighth byte on.
_ERRORS, _ERRORS_V6 = (3, 4, 5, 11, 12), (1, 2, 3, 4)
_VXLAN_PORTS, _GTP_PORT, _GENEVE_PORT = (4789, 8472), 2152, 6081
# L2TP, Teredo, LISP, GRE in UDP, VXLAN-GPE, CAPWAP, MPLS in UDP, and TZSP.
_OTHER_TUNNEL_PORTS = np.array([1701, 3544, 4341, 4754, 4790, 5247, 6635, 37008])
_OTHER_TUNNEL_TYPES = (0x88E7, 0x894F)  # Provider backbone bridging, and service headers.
_BRIDGED, _ERSPAN, _ERSPAN_3 = 0x6558, 0x88BE, 0x22EB
_GTP_DATA = 0xFF


@bare_step
def _link_of(ether_type: int) -> int:
    if ether_type == h.IPV4 or ether_type == h.IPV6:
        return h.RAW_IP
    return h.ETHERNET if ether_type == _BRIDGED else UNKNOWN


@bare_step
def _in_gre(data: Bytes, at: int, end: int) -> tuple[int, int]:
    if at + 4 > end:
        return NONE, end
    flags, ether_type = number_at(data, at, 2), number_at(data, at + 2, 2)
    if flags & 0x4007:  # Source routing, or PPTP's version.
        return UNKNOWN, end
    at += 4
    for has_field in (flags & 0x8000, flags & 0x2000, flags & 0x1000):  # Checksum, key, number.
        if has_field:
            at += 4
    if ether_type == _ERSPAN:  # Its first type has no sequence number, and no header.
        return h.ETHERNET, at + 8 if flags & 0x1000 else at
    if ether_type == _ERSPAN_3 and at + 12 <= end:
        return h.ETHERNET, at + 20 if number_at(data, at + 11, 1) & 1 else at + 12
    return _link_of(ether_type), at


@bare_step
def _in_gtp(data: Bytes, at: int, end: int) -> tuple[int, int]:
    flags = number_at(data, at, 1)
    if flags >> 4 != 3 or number_at(data, at + 1, 1) != _GTP_DATA:
        return NONE, end
    at += 12 if flags & 7 else 8
    if flags & 4:  # Each extension begins with its length, and ends with the next one's kind.
        while at < end and number_at(data, at - 1, 1):
            at += 4 * max(1, number_at(data, at, 1))
    return h.RAW_IP, at


@bare_step
def _in_udp(data: Bytes, header: Record) -> tuple[int, int]:
    at, end = i64(header["payload"]), i64(header["end"])
    source, target = i64(header["source_port"]), i64(header["target_port"])
    if at + 8 >= end:
        return NONE, end
    first = number_at(data, at, 1)
    if target in _VXLAN_PORTS and first & 8:
        return h.ETHERNET, at + 8
    if target == _GENEVE_PORT and first >> 6 == 0:
        return _link_of(number_at(data, at + 2, 2)), at + 8 + 4 * first
    if source == _GTP_PORT or target == _GTP_PORT:
        return _in_gtp(data, at, end)
    for port in _OTHER_TUNNEL_PORTS:
        if source == port or target == port:
            return UNKNOWN, end
    return NONE, end


@bare_step
def packet_within(data: Bytes, header: Record) -> tuple[int, int]:
    """Its link type and its start, which may lie past the end of a packet that is cut."""
    at, end, protocol = i64(header["transport"]), i64(header["end"]), i64(header["protocol"])
    if header["depth"] < h.OTHER_PROTOCOL:
        return UNKNOWN if i64(header["ether_type"]) in _OTHER_TUNNEL_TYPES else NONE, end
    if protocol == h.UDP and header["depth"] == h.SEGMENT:
        return _in_udp(data, header)
    if protocol == GRE:
        return _in_gre(data, at, end)
    if protocol in _IP_IN_IP:
        return h.RAW_IP, at
    if protocol == _ETHER_IP:
        return h.ETHERNET, at + 2
    if protocol in (_AUTHENTICATION, _L2TP, _MPLS_IN_IP):
        return UNKNOWN, end
    if at + 8 < end:
        kind = number_at(data, at, 1)
        if (protocol == ICMP and kind in _ERRORS) or (protocol == ICMPV6 and kind in _ERRORS_V6):
            return h.RAW_IP, at + 8
    return NONE, end
