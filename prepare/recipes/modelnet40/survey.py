"""Tells what is usual in a set from a few of its clouds. A look at all would cost too much."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.points.modelnet import CLOUD_POINTS
from prepare.formats.points.text import text_scan
from prepare.recipes.modelnet40.find import Cloud

_PROBED_CLOUDS = 9  # Enough that a few odd files cannot decide for the set.
_PROBED_BYTES = 2**21  # Enough for 10,000 rows in any usual spelling.


class Decisions(NamedTuple):
    is_meshes: bool
    has_normals: bool = True
    is_official: bool = False  # Whether its classes and sizes are ModelNet's.


def decide(clouds: Sequence[Cloud], has_official_classes: bool) -> Decisions:
    columns, sizes = [], []
    for cloud in clouds[:: max(1, len(clouds) // _PROBED_CLOUDS)]:
        with suppress(DataError), cloud.files[0].open() as stream:  # Converting it will report it.
            columns.append(len(text_scan(stream, cloud.files[0]).types))
            sizes.append(stream.read(_PROBED_BYTES).strip().count(b"\n") + 1)
    return Decisions(
        is_meshes=False,
        has_normals=columns.count(6) >= columns.count(3),
        is_official=has_official_classes and 2 * sizes.count(CLOUD_POINTS) > len(sizes),
    )
