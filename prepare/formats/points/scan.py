"""What every kind of point file is read as: named fields, whose values come in pieces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from prepare.errors import DataError
from prepare.formats.source import Member

MAX_HEADER_BYTES = 2**20
PIECE_POINTS = 2**15  # So many stay in the CPU's cache.

Values = NDArray[Any]
Pieces = Iterator[list[Values]]  # Each has a column of values for every field that was asked for.


@dataclass(frozen=True)
class Scan:
    names: Sequence[str] | None  # None if the file does not name its fields.
    types: Sequence[np.dtype[Any]]
    count: int | None  # Only if it has been checked against the file's size.
    read: Callable[[Sequence[int]], Pieces]  # It may be called once. A piece lasts until the next.
    notes: list[str] = field(default_factory=list)  # Kinds of doubt. Reading may add to them.


def header_lines(stream: IO[bytes], file: Member, last: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and words, up to the one that starts with `last`."""
    for number in range(1, MAX_HEADER_BYTES):
        line = stream.readline(MAX_HEADER_BYTES)
        if not line or stream.tell() > MAX_HEADER_BYTES:
            break
        if number == 1 and (b"\0" in line[:4] or b"\r" in line[:200].rstrip(b"\r\n")):
            raise DataError(
                f"{file.name}, line 1: expected UTF-8 text whose lines end in LF or CRLF, found "
                "UTF-16, binary data, or lines that end in CR"
            )
        words = line.decode("utf-8-sig", errors="replace").split()
        yield number, words
        if words and words[0].lower() == last.lower():
            return
    raise DataError(f"{file.name}, byte {stream.tell():,}: the header has no line {last}")


def require_room(file: Member, start: int, count: int, point_bytes: int) -> None:
    if start + count * point_bytes > file.size:
        raise DataError(
            f"{file.name}, byte {file.size:,}: the file ends here, and its header promises "
            f"{count:,} rows, which need at least {start + count * point_bytes:,} bytes"
        )


def record_scan(
    stream: IO[bytes],
    file: Member,
    names: Sequence[str] | None,
    record: np.dtype[np.void],
    count: int,
) -> Scan:
    """For binary records of one size, which start where the stream is."""
    require_room(file, stream.tell(), count, record.itemsize)
    fields = record.names or ()

    def read(wanted: Sequence[int]) -> Pieces:
        for start in range(0, count, PIECE_POINTS):
            size = min(PIECE_POINTS, count - start)
            records = np.frombuffer(stream.read(size * record.itemsize), record, size)
            yield [records[fields[index]] for index in wanted]

    return Scan(names, [record[name] for name in fields], count, read)


def packed(types: Sequence[Any]) -> np.dtype[np.void]:
    return np.dtype([(f"f{index}", kind) for index, kind in enumerate(types)])
