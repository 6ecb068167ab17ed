"""Points as text. The first lines tell where the rows start, their separator and any names."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from itertools import product
from typing import IO, NamedTuple

import numpy as np

from prepare.errors import DataError
from prepare.formats.points.fields import COUNTING_ROW, KNOWN_NAMES, plain_name
from prepare.formats.points.rows import TextRows, unquoted
from prepare.formats.points.scan import Scan
from prepare.formats.points.words import (
    COMMENT,
    HEAD_BYTES,
    HEADER_EXTRAS,
    WORD,
    count_numbers,
    fields_of,
    look_like_values,
    separator_of,
)
from prepare.formats.source import Member

_SEPARATORS = (b"\t", b",", b";", b"|", b" ")
_TELLING_NAMES = KNOWN_NAMES | {"id", "lat", "lon", "latitude", "longitude", "east", "north"}


class _Header(NamedTuple):
    line: int  # From 0.
    names: list[str]
    separator: bytes  # It need not be that of the rows.


def _words(line: bytes) -> list[bytes]:
    return WORD.findall(COMMENT.sub(b"", line))


def _is_row(line: bytes) -> bool:
    words = _words(line)
    return count_numbers(words) >= 3 or (len(words) > 1 and look_like_values(words))


def _is_count(line: bytes) -> bool:
    return line.strip(b" \t\r,;").isdigit()


def _header(lines: Sequence[bytes], row: bytes) -> _Header | None:
    """Among the lines above a row: the last with x, y and z, or else one that has a row's form."""
    headers = []
    for number, separator in product(reversed(range(len(lines))), _SEPARATORS):
        text = HEADER_EXTRAS.sub(b"", lines[number].strip(b"\r ").lstrip(b"#/ "))
        names = [name.decode(errors="replace") for name in fields_of(text, separator)]
        headers.append(_Header(number, names, separator))
    for header in headers:
        if {"x", "y", "z"} <= set(map(plain_name, header.names)):
            return header
    separator = _separator(row, None)
    columns = len(fields_of(unquoted(row, separator), separator))
    for header in headers:
        is_last_line = header.line == len(lines) - 1 and not COMMENT.match(lines[-1])
        has_cells = is_last_line and header.separator == separator != b" "
        is_telling = _TELLING_NAMES.intersection(map(plain_name, header.names))
        if len(header.names) == columns and (has_cells or is_telling):
            return header
    return None


def _separator(row: bytes, header: _Header | None) -> bytes:
    if header and header.separator != b" ":
        cells = unquoted(row, header.separator).split(header.separator)
        if len(cells) >= len(header.names):
            return header.separator
    return separator_of(row.replace(b'"', b""))


def head_lines(stream: IO[bytes], file: Member) -> tuple[list[bytes], bytes]:
    """A text file's first lines, and what ends them. The stream is left at the first."""
    head = stream.read(2 * HEAD_BYTES)
    if b"\0" in head[:HEAD_BYTES]:
        raise DataError(f"{file.name}, line 1: expected UTF-8 text, found UTF-16 or binary data")
    line_end = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    stream.seek(len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0)
    return head.removeprefix(BOM_UTF8).split(line_end), line_end


def text_scan(stream: IO[bytes], file: Member) -> Scan:
    lines, line_end = head_lines(stream, file)
    first = next((n for n, line in enumerate(lines) if _is_row(line)), None)
    if first is None:
        found = "only other text" if any(map(WORD.search, lines)) else "an empty file"
        raise DataError(f"{file.name}, line 1: expected rows of numbers, found {found}")
    header = _header(lines[:first], lines[first])
    separator = _separator(lines[first], header)
    cells = fields_of(unquoted(lines[first], separator), separator)
    if header:  # Below it, only a line of units is no row.
        below = range(header.line + 1, first)
        start = next((n for n in below if re.search(rb"\d", COMMENT.sub(b"", lines[n]))), first)
    else:
        start = max((n for n in range(first) if _is_count(lines[n])), default=first)
    stream.seek(stream.tell() + sum(len(line) + len(line_end) for line in lines[:start]))
    columns = len(header.names if header else cells)
    rows = TextRows(stream, file, columns, start + 1, separator, line_end)
    counted = [cell for cell in cells if cell]
    if not header and counted == [b"%d" % n for n in range(len(counted))]:  # As pandas writes.
        if (
            separator != b" "
            or b"\t" in lines[first]
            or any(b"." in line for line in lines[first:])
        ):
            raise DataError(
                f"{file.name}, line {first + 1}: 0,1,2 could be a header or a point (delete the "
                "line, or write 0.0,1.0,2.0)"
            )
        rows.notes.append(COUNTING_ROW)
    names = header.names if header else None
    return Scan(names, [np.dtype(np.float64)] * columns, None, rows.read, rows.notes)
