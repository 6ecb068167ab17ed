"""The columns and statistics that every cache of images and label maps has."""

import math
from collections.abc import Sequence
from typing import Any

from prepare.cache.manifest import Counts
from prepare.messages import count_text, log, size_text

RAW, ENCODED = "raw", "encoded"
STRAY_COLOURS = "stray_colours"  # A kind of note, and a group of counts.
PART_PIXELS = 2**23  # Four frames of Cityscapes: 0.3 s of work.
PART_FRAMES = 64


def announce_size(stem: str, store: str, size: int, samples: int, noun: str) -> None:
    about = "" if store == RAW else "about "
    log.info(
        "%s.h5 will take %s%s, for %s.", stem, about, size_text(size), count_text(samples, noun)
    )


def picture_details(counts: Counts, palette: Sequence[Sequence[int]]) -> dict[str, Any]:
    """It takes the sums out of `counts`."""
    sums, squares = counts.pop("sums"), counts.pop("squares")
    count = sum(counts["pixels"].values())
    return {
        "mean": [sums[c] / count for c in sums],
        "deviation": [math.sqrt(max(0, squares[c] * count - sums[c] ** 2)) / count for c in sums],
        "palette": list(map(list, palette)),
    }
