"""KPConv's or PointNet++'s pickle as a cache. Its manifest follows, where `pickle.load` stops.

    pickle | manifest | the pickle's length (u64), its checksum (16 hex digits), "\\ndsprep\\n"

NumPy is imported only for the data, since an up-to-date run needs just the manifest.
"""

from __future__ import annotations

import mmap
import os
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import xxhash

from prepare.cache.manifest import (
    FOREIGN,
    KPCONV,
    OFFSETS,
    Manifest,
    damaged,
    decode,
    in_layout,
    seal,
    stream_checksum,
)
from prepare.errors import DataError
from prepare.formats import kpconv, pointnet

if TYPE_CHECKING:
    from prepare.cache.table import Table

_FOOTER = struct.Struct("<Q16s8s")
_MAGIC = b"\ndsprep\n"
_COLUMNS = ("label", "points", "points" + OFFSETS, "normals", "normals" + OFFSETS)
_CHUNK_BYTES = 2**20  # Large enough to write cheaply, small enough to stay in the CPU's cache.


def write(
    format: str, path: Path, tables: Iterable[Table], manifest: Callable[[], Manifest]
) -> None:
    batches = ((t.rows("points"), t.rows("normals"), t.arrays["label"]) for t in tables)
    digest = xxhash.xxh3_64()
    with path.open("wb", buffering=_CHUNK_BYTES) as file:
        for piece in (kpconv.encode if format == KPCONV else pointnet.encode)(batches):
            digest.update(piece)
            file.write(piece)
        footer = _FOOTER.pack(file.tell(), digest.hexdigest().encode(), _MAGIC)
        file.write(seal(in_layout(manifest(), format, _COLUMNS)) + footer)


def _footer(file: IO[bytes]) -> tuple[int, int, bytes] | None:
    """Where the manifest starts and ends, and the pickle's checksum."""
    end = file.seek(0, os.SEEK_END) - _FOOTER.size
    if end < 0:
        return None
    file.seek(end)
    start, digest, magic = _FOOTER.unpack(file.read())
    return (min(start, end), end, digest) if magic == _MAGIC else None


def read_manifest(file: IO[bytes]) -> Manifest | None:
    """None if the pickle has no manifest."""
    if not (footer := _footer(file)):
        return None
    start, end, _ = footer
    file.seek(start)
    return decode(file.read(end - start), Path(file.name))


def is_intact(file: IO[bytes]) -> bool:
    """Whether the pickle matches its checksum. It is not loaded."""
    if not (footer := _footer(file)):
        return False
    length, _, expected = footer
    file.seek(0)
    return stream_checksum(file, length).encode() == expected


def read(file: IO[bytes], manifest: Manifest | None) -> tuple[Manifest, Table]:
    from prepare.cache.table import Table, ragged

    path, is_kpconv = Path(file.name), not manifest or manifest["format"] == KPCONV
    try:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            points, normals, labels = (kpconv.decode if is_kpconv else pointnet.decode)(data)
    except ValueError as error:
        tool = "KPConv" if is_kpconv else "PointNet++"
        raise DataError(f"{path}: not a whole {tool} pickle ({error}).") from None
    arrays = {"label": labels.astype("int64"), **ragged("points", points)}
    points.clear()  # Frees them before the normals are copied.
    table = Table(arrays | ragged("normals", normals))
    if manifest and table.columns() != manifest["columns"]:
        raise damaged(path, "the pickle's arrays are not the ones its manifest lists")
    return manifest or _foreign_manifest(path, table), table


def _foreign_manifest(path: Path, table: Table) -> Manifest:
    known = kpconv.describe(path.name)
    names = dict(enumerate(known["class_names"]))
    classes = Counter(names.get(label, str(label)) for label in table.arrays["label"].tolist())
    manifest = {
        "format_version": FOREIGN,
        "recipe_version": FOREIGN,
        **known,
        "format": KPCONV,
        "source": {"method": "none", "files": 0, "bytes": 0, "digest": ""},
        "samples": len(table),
        "counts": {"classes": dict(classes)},
        "details": {},
        "notes": {},
        "skipped": [],
        "columns": table.columns(),
        "encoded": {},
        "blocks": [],
    }
    return cast(Manifest, manifest)
