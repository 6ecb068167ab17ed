"""A binary PLY file for each cloud, with its true coordinates."""

from collections.abc import Iterator

import numpy as np

from prepare.cache.table import Arrays
from prepare.layouts import PLY
from prepare.layouts.cloud_folder import Files, FolderLayout, colour_bytes

_PROPERTIES = {  # By column: their type and names.
    "points": ("float", "x y z"),
    "colors": ("uchar", "red green blue"),
    "normals": ("float", "nx ny nz"),
    "intensity": ("float", "intensity"),
    "labels": ("int", "class"),
}
_TYPES = {"double": "<f8", "float": "<f4", "uchar": "u1", "int": "<i4"}
_PIECE_POINTS = 2**16


def _pieces(cloud: Arrays) -> Iterator[bytes]:
    count, has_origin = len(cloud["points"]), cloud["origin"].any()
    columns = {name: own for name, own in _PROPERTIES.items() if name in cloud}
    if has_origin:
        columns["points"] = "double", "x y z"
    lines = [f"property {kind} {n}" for kind, names in columns.values() for n in names.split()]
    head = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    yield "".join(f"{line}\n" for line in [*head, *lines, "end_header"]).encode()
    record = [
        (name, _TYPES[kind], (len(names.split()),)) for name, (kind, names) in columns.items()
    ]
    for start in range(0, count, _PIECE_POINTS):
        rows = np.empty(min(_PIECE_POINTS, count - start), record)
        for name in columns:
            values = cloud[name][start : start + len(rows)].reshape(len(rows), -1)
            rows[name] = colour_bytes(values) if name == "colors" else values
        if has_origin:
            rows["points"] += cloud["origin"]
        yield rows.tobytes()


class Ply(FolderLayout):
    name = PLY

    def files(self, name: str, cloud: Arrays) -> Files:
        yield f"{name}.ply", _pieces(cloud)
