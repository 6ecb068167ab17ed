"""Reads LAS and LAZ files, through laspy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import laspy
import numpy as np

from prepare.errors import DataError
from prepare.formats.points.fields import IN_DEGREES, plain_name
from prepare.formats.points.scan import PIECE_POINTS, Pieces, Scan, require_room
from prepare.formats.source import Member

_DEGREE_SCALE = 1e-7
_VLR_BYTES = 54  # At least.


@contextmanager
def _explaining(place: str) -> Iterator[None]:
    """A damaged file can raise nearly anything, and in lazrs a panic, which is no Exception."""
    try:
        yield
    except BaseException as error:
        is_damage = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not is_damage or getattr(error, "errno", None):
            raise
        raise DataError(f"{place}: not a whole LAS or LAZ file ({error})") from None


def las_scan(stream: IO[bytes], file: Member) -> Scan:
    head = stream.read(104)
    stream.seek(0)
    start, records = (int.from_bytes(head[at : at + 4], "little") for at in (96, 100))
    if head.startswith(b"LASF") and max(start, records * _VLR_BYTES) > file.size:
        raise DataError(f"{file.name}, byte {file.size:,}: the file ends within its header")
    with _explaining(f"{file.name}, byte 0"):
        reader = laspy.open(
            stream, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False
        )
    header, notes = reader.header, list[str]()
    count, layout = header.point_count, header.point_format
    if not header.are_points_compressed:
        require_room(file, header.offset_to_point_data, count, layout.size)
    standard = set(map(plain_name, layout.standard_dimension_names))
    fields = [d for d in layout.dimensions if d.is_standard or plain_name(d.name) not in standard]
    names = ["x", "y", "z", *(field.name for field in fields[3:])]
    types = [np.dtype(np.float64)] * 3 + [np.dtype(field.dtype or np.uint8) for field in fields[3:]]

    def read(wanted: Sequence[int]) -> Pieces:
        for done in range(0, count, PIECE_POINTS):
            with _explaining(f"{file.name}, after point {done:,} of {count:,}"):
                points = reader.read_points(PIECE_POINTS)
                if len(points) != min(PIECE_POINTS, count - done):
                    raise EOFError("it ends too soon")
                piece = [np.asarray(points[names[index]]) for index in wanted]
            if not done and max(header.scales[:2]) <= _DEGREE_SCALE:
                is_on_the_globe = (
                    abs(np.asarray(points.x)).max() <= 180 and abs(np.asarray(points.y)).max() <= 90
                )
                if is_on_the_globe:
                    notes.append(IN_DEGREES)
            yield piece

    return Scan(names, types, None if header.are_points_compressed else count, read, notes)
