"""Clouds whose numbers are sound, but may not be what the user thinks they are."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Iterator
from itertools import starmap
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import examples_text
from prepare.errors import DataError
from prepare.formats.points.modelnet import CLOUD_POINTS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from prepare.cache.manifest import Manifest, Note

_NOT_UNIT = "normals_not_unit"
_OTHER_SIZE = "not_10000_points"
_NORMALS_PROBED = 25
_UNIT_TOLERANCE = 0.05  # Far more than rounding the text could explain.
_NO_NORMAL = ([0, 0, 0], [1, 1, 1])  # The official files have the second.


def _are_mostly_unit(normals: list[list[float]]) -> bool:
    lengths = sorted(starmap(math.hypot, normals))
    unit = bisect(lengths, 1 + _UNIT_TOLERANCE) - bisect(lengths, 1 - _UNIT_TOLERANCE)
    return 2 * unit >= len(normals)


def of_cloud(columns: NDArray[Any], file: str, is_official: bool) -> Iterator[str]:
    """The kinds of oddity in a cloud of shape (1 or 2, rows, 3). One that is wrong is refused."""
    rows = columns.shape[1]
    # A file cut between two rows is valid text. Only its size, among regular clouds, gives it away.
    if rows < CLOUD_POINTS and is_official:
        raise DataError(
            f"{file}: it has {rows:,} points, and ModelNet's clouds have {CLOUD_POINTS:,}, as the "
            "others here do. It was cut short"
        )
    if rows != CLOUD_POINTS:
        yield _OTHER_SIZE
    if len(columns) == 2:
        normals = columns[1, :: max(1, rows // _NORMALS_PROBED)].tolist()
        if not _are_mostly_unit(normals):
            stated = [normal for normal in normals if normal not in _NO_NORMAL]
            if not _are_mostly_unit(stated) and columns[1].min() >= 0:
                raise DataError(
                    f"{file}: its last three columns are never negative and not of unit length, "
                    "so they are colours or the like, and no normals. Use `dsprep clouds`, "
                    "which can name them"
                )
            yield _NOT_UNIT


def _clouds(manifest: Manifest) -> int:
    """Of the split, of which the file may be one shard."""
    return int(manifest["details"].get("split_samples", manifest["samples"]))


def _which(manifest: Manifest, note: Note) -> str:
    return (
        f"{note['count']:,} of {_clouds(manifest):,} {manifest['split']} clouds "
        f"({examples_text(note)})"
    )


def warnings(manifest: Manifest) -> Iterator[str]:
    if note := manifest["notes"].get(_NOT_UNIT):
        yield (
            f"In {_which(manifest, note)}, most normals are far from unit length. "
            "They are kept as the files have them."
        )
    if (note := manifest["notes"].get(_OTHER_SIZE)) and 2 * note["count"] < _clouds(manifest):
        yield (
            f"In {_which(manifest, note)}, the number of points is not the {CLOUD_POINTS:,} of "
            "the rest."
        )
