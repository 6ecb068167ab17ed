"""Points as a table that may not name its columns: text, `.npy`, and KITTI's `.bin`."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from tokenize import TokenError
from typing import IO

import numpy as np

from prepare.errors import DataError
from prepare.formats.points.fields import plain_name
from prepare.formats.points.point_text import COMMENT, HEAD_BYTES, VALUE, WORD, separator_of
from prepare.formats.points.rows import TextRows, fields_of
from prepare.formats.points.scan import (
    PIECE_POINTS,
    Pieces,
    Scan,
    packed,
    record_scan,
    require_room,
)
from prepare.formats.source import Member

MAX_COLUMNS = 4096


def _is_row(line: bytes) -> bool:
    """A damaged row counts too. A title or a header is mostly other words."""
    words = WORD.findall(COMMENT.sub(b"", line))
    return len(words) > 1 and 2 * len(list(filter(VALUE.fullmatch, words))) > len(words)


def _names_in(line: bytes, separator: bytes) -> list[str] | None:
    """If the line is a header. Its separator need not be that of the rows."""
    text = line.strip(b"\r ").lstrip(b"#/ ").replace(b'"', b"")
    for each in (separator, b"\t", b",", b";", b" "):
        names = [name.decode(errors="replace") for name in fields_of(text, each)]
        if {"x", "y", "z"} <= set(map(plain_name, names)):
            return names
    return None


def text_scan(stream: IO[bytes], file: Member) -> Scan:
    head = stream.read(2 * HEAD_BYTES)
    if b"\0" in head[:HEAD_BYTES]:
        raise DataError(f"{file.name}, line 1: expected UTF-8 text, found UTF-16 or binary data")
    line_end = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    lines = head.removeprefix(BOM_UTF8).split(line_end)
    first = next((n for n, line in enumerate(lines) if _is_row(line)), None)
    if first is None:
        found = "only other text" if WORD.search(head) else "an empty file"
        raise DataError(f"{file.name}, line 1: expected rows of numbers, found {found}")
    row = lines[first].replace(b'"', b" ")
    separator = separator_of(lines[first].replace(b'"', b""))
    found_names = (_names_in(line, separator) for line in reversed(lines[:first]))
    names, cells = next(filter(None, found_names), None), fields_of(row, separator)
    if (
        separator == b","
        and cells == [b"%d" % n for n in range(len(cells))]
        and b"." in head
        and not names
    ):
        raise DataError(
            f"{file.name}, line {first + 1}: 0,1,2 could be a header or a point (delete the line, "
            "or write 0.0,1.0,2.0)"
        )
    counts = [n for n in range(first) if lines[n].strip(b" \t\r,;").isdigit()]
    start = counts[-1] if counts else first
    stream.seek(len(head) - len(line_end.join(lines[start:])))
    columns = len(names or cells)
    rows = TextRows(stream, file, columns, start + 1, separator, line_end)
    return Scan(names, [np.dtype(np.float64)] * columns, None, rows.read)


def npy_scan(stream: IO[bytes], file: Member) -> Scan:
    """Only the header is parsed, and nothing is ever unpickled."""
    try:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0
            if is_first_version
            else np.lib.format.read_array_header_2_0
        )
        shape, is_by_column, dtype = read_header(stream)
    except (ValueError, SyntaxError, TokenError) as error:
        raise DataError(f"{file.name}, byte 0: not a whole .npy file ({error})") from None
    if dtype.names and len(shape) == 1 and shape[0] >= 0 and not dtype.hasobject:
        return record_scan(stream, file, dtype.names, dtype, shape[0])
    if (
        len(shape) != 2
        or dtype.kind not in "iuf"
        or not (shape[0] >= 0 and 0 < shape[1] <= MAX_COLUMNS)
    ):
        raise DataError(
            f"{file.name}: expected numbers with a row for each point, or named fields, found "
            f"{dtype} of shape {shape}"
        )
    (count, columns), start = shape, stream.tell()
    if not is_by_column:
        return record_scan(stream, file, None, packed([dtype] * columns), count)
    require_room(file, start, count, columns * dtype.itemsize)

    def read(wanted: Sequence[int]) -> Pieces:
        table = np.frombuffer(stream.read(), dtype, count * columns).reshape(columns, count)
        for at in range(0, count, PIECE_POINTS):
            yield [table[index, at : at + PIECE_POINTS] for index in wanted]

    return Scan(None, [dtype] * columns, count, read)


def bin_scan(stream: IO[bytes], file: Member, columns: int) -> Scan:
    count, rest = divmod(file.size, 4 * columns)
    if rest:
        raise DataError(
            f"{file.name}, byte {file.size - rest:,}: the file ends within a point of {columns} "
            "float32 numbers. It is cut, or has other --columns"
        )
    return record_scan(stream, file, None, packed(["<f4"] * columns), count)
