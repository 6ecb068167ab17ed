"""Finds the first row of an attack schedule that each packet matches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.jit import bare_step, kernel
from prepare.kernels.packets.headers import BROKEN_IP, IPV6, SEGMENT

ANY = -1
# An address matches when its masked bits are the host's. Version 0 matches any packet.
HOST = np.dtype(
    [("version", "i8"), ("high", "u8"), ("low", "u8"), ("high_mask", "u8"), ("low_mask", "u8")]
)
RULE = np.dtype(
    [(name, "i8") for name in ("start", "end", "first_port", "last_port", "protocol")]
    + [("host_a", HOST), ("host_b", HOST)]
)


@bare_step
def _is_host(host: Any, header: Any, high: Any, low: Any) -> bool:
    if host["version"] == 0:
        return True
    return bool(
        header["depth"] >= BROKEN_IP
        and (host["version"] == 6) == (header["ether_type"] == IPV6)
        and high & host["high_mask"] == host["high"]
        and low & host["low_mask"] == host["low"]
    )


@bare_step
def _goes(source: Any, target: Any, header: Any) -> bool:
    return _is_host(source, header, header["source_high"], header["source_low"]) and _is_host(
        target, header, header["target_high"], header["target_low"]
    )


@bare_step
def _has_port(rule: Any, header: Any) -> bool:
    first, last = rule["first_port"], rule["last_port"]
    return bool(
        header["depth"] == SEGMENT
        and (first <= header["source_port"] <= last or first <= header["target_port"] <= last)
    )


@bare_step
def _matches(rule: Any, time: int, header: Any) -> bool:
    if not rule["start"] <= time <= rule["end"]:
        return False
    has_protocol = header["depth"] >= BROKEN_IP and header["protocol"] == rule["protocol"]
    return (
        (rule["protocol"] == ANY or has_protocol)
        and (rule["first_port"] == ANY or _has_port(rule, header))
        and (
            _goes(rule["host_a"], rule["host_b"], header)
            or _goes(rule["host_b"], rule["host_a"], header)
        )
    )


@kernel
def first_matches(
    packets: NDArray[np.void], headers: NDArray[np.void], rules: NDArray[np.void]
) -> NDArray[np.int64]:
    """Each packet's row in `rules`, or their number if it matches none."""
    rows = np.full(len(packets), len(rules))
    for i in range(len(packets)):
        for row in range(len(rules)):
            if _matches(rules[row], packets[i]["time"], headers[i]):
                rows[i] = row
                break
    return rows
