"""Makes any outline into the one polygon within the image that a row of YOLO's can hold."""

from collections.abc import Sequence

import cv2
import numpy as np

from prepare.cache.table import Array
from prepare.kernels.arrays import Flags

_LEAST_POINTS = 3
_POINTS_COMPARED = 256  # Of each polygon, in seeking a short bridge between two.


def traced(mask: Flags) -> tuple[list[Array], bool]:
    """A polygon through the centres of each part's outer pixels, and whether there are holes.

    YOLO's rule paints these very pixels again.
    """
    pixels = np.ascontiguousarray(mask, np.uint8)
    parts, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    edges, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [np.resize(part[:, 0], (max(_LEAST_POINTS, len(part)), 2)) + 0.5 for part in parts]
    return polygons, len(edges) > len(parts)


def joined(polygons: Sequence[Array]) -> Array:
    """Each further one hangs on a bridge that is walked there and back, and so has no area."""
    whole = polygons[0]
    for part in polygons[1:]:
        steps = [len(points) // _POINTS_COMPARED + 1 for points in (whole, part)]
        distances = np.square(whole[:: steps[0], None] - part[:: steps[1]]).sum(axis=2)
        start, end = np.multiply(np.unravel_index(distances.argmin(), distances.shape), steps)
        whole = np.vstack([whole[: start + 1], part[end:], part[: end + 1], whole[start:]])
    return whole


def within_image(polygon: Array) -> Array:
    """In fractions. What lies outside is folded onto the edge, which keeps the shape and the box.

    For that, each side first gets a corner where it crosses an edge.
    """
    if polygon.min() >= 0 and polygon.max() <= 1:
        return polygon
    corners = []
    for start, end in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = (np.array([[0], [1]]) - start) / (end - start)
        crossings = np.sort(shares[(shares > 0) & (shares < 1)])
        corners += [start, *(start + crossings[:, None] * (end - start))]
    return np.clip(corners, 0, 1)
