"""Zeroes addresses and ports in place, with the checksums from which they could be worked out."""

import zlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.jit import bare_step, kernel
from prepare.kernels.packets import headers as h

_ICMP, _DCCP, _ICMPV6, _SCTP, _UDP_LITE = 1, 33, 58, 132, 136
_WITH_PORTS = (h.TCP, h.UDP, _DCCP, _SCTP, _UDP_LITE)
# The ICMP messages that quote the packet which caused them, from their eighth byte on.
_ERRORS = (3, 4, 5, 11, 12)
_ERRORS_V6 = (1, 2, 3, 4)
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])
_CRC_RESIDUE = 0xDEBB20E3  # What the register holds after a frame and its own checksum.


@bare_step
def _zero(data: Any, at: int, size: int, end: int) -> None:
    for i in range(at, min(at + size, end)):
        data[i] = 0


@bare_step
def _ends_in_checksum(data: Any, start: int, end: int) -> bool:
    """Recorders that keep Ethernet's checksum seldom say so, so it is recognised by its value."""
    register = 0xFFFFFFFF
    for i in range(start, end):
        register = _CRC_TABLE[(register ^ data[i]) & 255] ^ register >> 8
    return register == _CRC_RESIDUE


@bare_step
def _mask_link(data: Any, packet: Any, header: Any, end: int, mac: bool) -> None:
    start, link = packet["start"], packet["link"]
    has_room = end - (header["end"] if header["depth"] > h.LINK else header["network"]) >= 4
    if link == h.ETHERNET and has_room and _ends_in_checksum(data, start, end):
        _zero(data, end - 4, 4, end)
    if mac and link == h.ETHERNET:
        _zero(data, start, 12, end)
    elif mac and (link == h.COOKED or link == h.COOKED_V2):
        _zero(data, start + (6 if link == h.COOKED else 12), 8, end)


@bare_step
def _mask_arp(data: Any, at: int, end: int, mac: bool, ip: bool) -> None:
    if at + 8 <= end:
        mac_size, ip_size = int(data[at + 4]), int(data[at + 5])
        for party in (at + 8, at + 8 + mac_size + ip_size):
            _zero(data, party, mac_size * mac, end)
            _zero(data, party + mac_size, ip_size * ip, end)


@bare_step
def _mask_transport(data: Any, header: Any, ip: bool, port: bool) -> None:
    at, end, protocol = header["transport"], header["end"], np.int64(header["protocol"])
    if port and protocol in _WITH_PORTS:
        _zero(data, at, 4, end)
    if protocol == _SCTP:  # Its checksum leaves the addresses out.
        _zero(data, at + 8, 4 * port, end)
    elif protocol in _WITH_PORTS and (ip or port):
        _zero(data, at + (16 if protocol == h.TCP else 6), 2, end)
    elif protocol == _ICMPV6 and ip:
        _zero(data, at + 2, 2, end)


@bare_step
def _is_icmp_error(data: Any, header: Any) -> bool:
    if header["transport"] + 8 >= header["end"]:
        return False
    kind = np.int64(data[header["transport"]])
    if header["protocol"] == _ICMP:
        return kind in _ERRORS
    return bool(header["protocol"] == _ICMPV6 and kind in _ERRORS_V6)


@kernel
def _mask(
    data: NDArray[np.uint8], packets: Any, headers: Any, mac: bool, ip: bool, port: bool
) -> NDArray[np.bool_]:
    """Returns which packets quote another that needs masking too."""
    quoting = np.zeros(len(packets), np.bool_)
    for i in range(len(packets)):
        packet, header = packets[i], headers[i]
        at, end = header["network"], packet["start"] + packet["length"]
        _mask_link(data, packet, header, end, mac)
        if header["ether_type"] == h.ARP or header["ether_type"] == h.REVERSE_ARP:
            _mask_arp(data, at, end, mac, ip)
        elif ip and header["ether_type"] == h.IPV4:
            _zero(data, at + 10, 10, end)
        elif ip and header["ether_type"] == h.IPV6:
            _zero(data, at + 8, 32, end)
        if header["depth"] >= h.OTHER_PROTOCOL:
            _mask_transport(data, header, ip, port)
            if (ip or port) and _is_icmp_error(data, header):
                _zero(data, header["transport"] + 2, 2, end)
                quoting[i] = True
    return quoting


def mask(
    data: NDArray[np.uint8],
    packets: NDArray[np.void],
    headers: NDArray[np.void],
    fields: Collection[str],
) -> None:
    """`fields` are some of "mac", "ip" and "port"."""
    chosen = "mac" in fields, "ip" in fields, "port" in fields
    quoting = _mask(data, packets, headers, *chosen)
    if quoting.any():
        quotes, outer = packets[quoting], headers[quoting]
        quotes["start"], quotes["link"] = outer["transport"] + 8, h.RAW_IP
        quotes["length"] = outer["end"] - quotes["start"]
        _mask(data, quotes, h.dissect(data, quotes), *chosen)
