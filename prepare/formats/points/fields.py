"""Which of a file's fields make which column. They go by name, and never by position."""

import re
from collections.abc import Sequence
from functools import lru_cache

from prepare.errors import DataError, Unsettled

POINTS, COLORS, NORMALS, INTENSITY, LABELS = "points", "colors", "normals", "intensity", "labels"
NO_LABEL, SKIP = "none", "_"
# What reading a scan may note: a LAS scale that suits degrees, and a mended row of S3DIS.
FINE_SCALE, STRAY_BYTE = "fine_scale", "stray_bytes"

_SPELLINGS = {  # The first that a file has counts.
    POINTS: ("x y z", "easting northing elevation", "easting northing height"),
    COLORS: ("red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue", "rf gf bf"),
    NORMALS: ("nx ny nz", "normal_x normal_y normal_z", "normalx normaly normalz"),
    INTENSITY: ("intensity", "reflectance", "remission", "strength"),
}
LABEL_NAMES = ("label", "labels", "class", "classification", "semantic", "sem_class", "segment")
KNOWN_NAMES = {*LABEL_NAMES, *" ".join(s for each in _SPELLINGS.values() for s in each).split()}


@lru_cache(4096)
def plain_name(name: str) -> str:
    return re.sub(r"\s+", "_", name.strip().lower()).removeprefix("scalar_")


def columns_of(names: Sequence[str], label: str | None, file: str) -> dict[str, list[int]]:
    """Each column's fields. `label` is the field that the user chose, if any."""
    plain, found = list(map(plain_name, names)), {}
    for column, spellings in _SPELLINGS.items():
        for spelling in map(str.split, spellings):
            if column not in found and set(spelling) <= set(plain):
                found[column] = [plain.index(name) for name in spelling]
    if POINTS not in found:
        raise DataError(
            f"{file}: expected the fields x, y and z, found {', '.join(names)[:200]}. "
            "--columns renames those of a text file"
        )
    if label is None:
        labels = [index for index, name in enumerate(plain) if name in LABEL_NAMES]
    else:
        same = [index for index, name in enumerate(names) if name == label]
        labels = same or [index for index, name in enumerate(plain) if name == plain_name(label)]
    if len(labels) > 1:
        raise Unsettled(
            f"{file}: both {names[labels[0]]} and {names[labels[1]]} could be the labels. Choose "
            f"one with --label, or pass --label {NO_LABEL}."
        )
    return found | ({LABELS: labels} if labels and label != NO_LABEL else {})
