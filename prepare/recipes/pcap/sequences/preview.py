"""Draws each flow's first packets as bars: up from its opener, and down towards it."""

import cv2
import numpy as np

from prepare.cache.samples import Cache
from prepare.formats.images.photo import Picture
from prepare.formats.packets.protocols import PROTOCOLS
from prepare.kernels.arrays import Integers
from prepare.recipes.pcap.preview import caption, shown_rows
from prepare.recipes.sheet import PAPER, Sheet

_WIDTH_PIXELS, _HALF_PIXELS, _MARGIN_PIXELS = 224, 70, 10
_FULL_BYTES = 1500  # Ethernet's usual limit. Longer packets are drawn as long as that.
_MOST_BARS = 56
_FORWARD = (40, 110, 200)
_BACK = (230, 130, 30)
_AXIS = (170, 170, 170)
_KEYWORDS = {number: name for name, number in PROTOCOLS.items()}


def _draw(lengths: Integers, directions: Integers) -> Picture:
    picture = np.full(
        (2 * _HALF_PIXELS + 1, _WIDTH_PIXELS + 2 * _MARGIN_PIXELS, 3), PAPER, np.uint8
    )
    picture[_HALF_PIXELS, _MARGIN_PIXELS:-_MARGIN_PIXELS] = _AXIS
    step = _WIDTH_PIXELS // min(len(lengths), _MOST_BARS)
    # By the square root, so that a bare ACK still shows.
    heights = np.sqrt(lengths.clip(0, _FULL_BYTES) / _FULL_BYTES) * _HALF_PIXELS
    for place in np.flatnonzero(directions[:_MOST_BARS]).tolist():
        left = _MARGIN_PIXELS + place * step
        is_forward = directions[place] > 0
        tip = round(_HALF_PIXELS - heights[place] if is_forward else _HALF_PIXELS + heights[place])
        colour = _FORWARD if is_forward else _BACK
        cv2.rectangle(picture, (left, _HALF_PIXELS), (left + step - 3, tip), colour, cv2.FILLED)
    return picture


def _tile(cache: Cache, row: int) -> tuple[Picture, str, str]:
    flow, detail = cache[row], f"#{row:,}"
    if "protocol" in flow and "ports" in flow:
        protocol, port = int(flow["protocol"]), int(flow["ports"][1])
        detail += f": {_KEYWORDS.get(protocol, protocol)}" + (f" to port {port}" if port else "")
    return _draw(flow["lengths"], flow["directions"]), caption(cache, flow), detail


def sheet(cache: Cache) -> Sheet:
    tiles = [_tile(cache, row) for row in shown_rows(cache)]
    return Sheet(tiles, [(_FORWARD, "from the opener"), (_BACK, "back")])
