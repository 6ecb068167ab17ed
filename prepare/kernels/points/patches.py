"""Finds the points around a centre in a large cloud, and spreads such centres over it.

The cloud is ordered along a curve and cut into patches, each with its bounding box. A search looks
only into the patches that reach its sphere.
"""

from typing import NamedTuple

import numpy as np

from prepare.kernels.arrays import Doubles, Floats, Integers, Integers32
from prepare.kernels.jit import bare_step, flat_view, kernel
from prepare.kernels.points.candidates import point_at
from prepare.kernels.points.curve import along_the_curve

_PATCH_POINTS = 128


class Patches(NamedTuple):
    xyz: Floats  # Flat (3 * n), in the cloud's own order.
    order: Integers32
    boxes: Floats  # (patches, 6): the lows, then the highs.


@kernel
def _boxes(xyz: Floats, order: Integers32) -> Floats:
    boxes = np.empty((-(-len(order) // _PATCH_POINTS), 6), np.float32)
    boxes[:, :3], boxes[:, 3:] = np.inf, -np.inf
    for at, index in enumerate(order):
        box = boxes[at // _PATCH_POINTS]
        for axis, value in enumerate(point_at(xyz, index)):
            box[axis], box[3 + axis] = min(box[axis], value), max(box[3 + axis], value)
    return boxes


def patches_of(points: Floats) -> Patches:
    """They must be finite, and not empty."""
    order = along_the_curve(xyz := flat_view(points)).astype(np.int32)
    return Patches(xyz, order, _boxes(xyz, order))


@bare_step
def _to_box(boxes: Floats, patch: int, centre: Floats) -> float:
    total = 0.0
    for axis in range(3):
        inside = min(max(centre[axis], boxes[patch, axis]), boxes[patch, 3 + axis])
        total += (np.float64(inside) - centre[axis]) ** 2
    return total


@bare_step
def _to_point(xyz: Floats, index: int, centre: Floats) -> float:
    x, y, z = point_at(xyz, index)
    x, y, z = np.float64(x) - centre[0], np.float64(y) - centre[1], np.float64(z) - centre[2]
    return float(x * x + y * y + z * z)


@bare_step
def _members(order: Integers32, patch: int) -> range:
    return range(patch * _PATCH_POINTS, min(len(order), (patch + 1) * _PATCH_POINTS))


@kernel
def within(patches: Patches, centre: Floats, radius: float) -> Integers:
    """The indices of the points within a radius, along the curve."""
    xyz, order, boxes = patches
    near = [p for p in range(len(boxes)) if _to_box(boxes, p, centre) <= radius * radius]
    found, count = np.empty(len(near) * _PATCH_POINTS, np.int64), 0
    for patch in near:
        for at in _members(order, patch):
            found[count] = order[at]
            count += 1 if _to_point(xyz, order[at], centre) <= radius * radius else 0
    return found[:count]


@kernel
def _reach(boxes: Floats, centre: Floats) -> Doubles:
    """How far each patch's farthest corner is."""
    reach = np.zeros(len(boxes))
    for patch in range(len(boxes)):
        for axis in range(3):
            low, high = np.float64(boxes[patch, axis]), np.float64(boxes[patch, 3 + axis])
            reach[patch] += max(centre[axis] - low, high - centre[axis]) ** 2
    return np.sqrt(reach)


def nearest_few(patches: Patches, centre: Floats, count: int) -> Integers:
    """The indices of the `count` nearest points, or of all, from the nearest on."""
    reach = _reach(patches.boxes, centre)
    enough = min(len(reach) - 1, -(-count // _PATCH_POINTS))  # The last patch may not be full.
    found = within(patches, centre, float(np.partition(reach, enough)[enough]) * (1 + 1e-9))
    gaps = patches.xyz.reshape(-1, 3)[found] - centre
    bits = np.einsum("na,na->n", gaps, gaps).view(np.int32).astype(np.int64)
    return np.asarray(np.sort(bits << 32 | found)[:count] & 0xFFFFFFFF)


@kernel
def spread_centres(
    patches: Patches, potentials: Doubles, shifts: Floats, radius: float
) -> tuple[Integers, Floats]:
    """As KPConv does: each centre is the point of lowest potential, plus its row of `shifts`.

    The points around it then gain potential. `potentials` is in the order of the curve.
    """
    xyz, order, boxes = patches
    chosen, centres = np.empty(len(shifts), np.int64), shifts.copy()
    lowest = np.array(
        [potentials[p * _PATCH_POINTS :][:_PATCH_POINTS].min() for p in range(len(boxes))]
    )
    for turn in range(len(shifts)):
        first = lowest.argmin() * _PATCH_POINTS
        index = chosen[turn] = order[first + potentials[first:][:_PATCH_POINTS].argmin()]
        centre = centres[turn]
        for axis in range(3):
            centre[axis] += xyz[3 * index + axis]
        for patch in range(len(boxes)):
            if _to_box(boxes, patch, centre) < radius * radius:
                lowest[patch] = np.inf
                for at in _members(order, patch):
                    closeness = 1 - _to_point(xyz, order[at], centre) / (radius * radius)
                    potentials[at] += max(0.0, closeness) ** 2
                    lowest[patch] = min(lowest[patch], potentials[at])
    return chosen, centres
