"""A point cloud as text: `x,y,z` or `x,y,z,nx,ny,nz` a line, however it was saved.

The first lines give the dialect. The kernels then read the rows, and hand back any line they are
not sure of; `_read_line` is the plain definition of a row, and words every error.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prepare.errors import DataError
from prepare.formats.points.fields import KNOWN_NAMES
from prepare.formats.points.words import (
    COMMENT,
    ENDING_LINES,
    HEAD_BYTES,
    NUMBER,
    WORD,
    fields_of,
    header_text,
    is_cut_in_a_number,
    is_prose,
    look_like_values,
    separator_of,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_BYTES = 2**31  # Some 35 million points; an official cloud is 0.6 MB.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # The least value that rounds to infinity.

_DECIMAL_MARK = re.compile(rb"([.,])\d")
_ORDER = b"x y z nx ny nz".split()
# The fields that `dsprep clouds` knows to be neither coordinates nor normals, without underscores.
_OTHER_FIELDS = {
    name.replace("_", "").encode() for name in KNOWN_NAMES if not name.startswith("normal")
} - set(_ORDER)
_QUOTED = re.compile(rb'"[^"]*"')


@dataclass(frozen=True)
class _Rows:
    """A file's text from its first row on, with plain line ends and no quotes."""

    file: str
    header: list[bytes]
    text: bytes
    separator: bytes  # A space stands for any run of blanks.

    def error(self, at: int, problem: str) -> DataError:
        line = len(self.header) + self.text.count(b"\n", 0, at) + 1
        return DataError(f"{self.file}, line {line}: {problem}")

    def line(self, at: int) -> bytes:
        return _line_at(self.text, at)

    def fields(self, line: bytes) -> list[bytes]:
        return fields_of(line, self.separator)

    def columns(self) -> int:
        found = len(self.fields(self.line(0)))
        if found not in (3, 6):
            raise self.error(0, f"expected 6 numbers (x,y,z,nx,ny,nz) or 3, found {found}")
        return found


def _line_at(text: bytes, at: int) -> bytes:
    end = text.find(b"\n", at, at + HEAD_BYTES)
    return text[at : end if end >= 0 else at + HEAD_BYTES]


def _is_row(line: bytes) -> bool:
    words = WORD.findall(COMMENT.sub(b"", line))
    are_pandas_names = words == b"0 1 2 3 4 5".split()
    return look_like_values(words) and not are_pandas_names


def _unquote(text: bytes) -> bytes:
    pieces = text.split(b'"')
    if separator_of(_QUOTED.sub(b"0", _line_at(text, 0))) == b",":
        # A quoted comma is a decimal mark, so the separating ones must become something else.
        pieces[::2] = [piece.replace(b",", b";") for piece in pieces[::2]]
    return b" ".join(pieces)


def _find_rows(text: bytes, file: str) -> _Rows:
    text = text.removeprefix(BOM_UTF8)
    if text.find(b"\0", 0, HEAD_BYTES) >= 0:
        raise DataError(f"{file}, line 1: expected UTF-8 text, found UTF-16 or binary data")
    if b"\r" in text:
        text = text.replace(b"\r", b"" if b"\n" in text else b"\n")
    header: list[bytes] = []
    at = 0
    while not _is_row(line := _line_at(text, at)) or line.strip(b" \t,;").isdigit():
        header.append(line)
        at += len(line) + 1
        if at >= min(len(text), HEAD_BYTES):
            found = "only other text" if WORD.search(text) else "an empty file"
            raise DataError(f"{file}, line 1: expected rows of numbers, found {found}")
    text = text[at:]
    if b'"' in text:
        text = _unquote(text)
    return _Rows(file, header, text, separator_of(_line_at(text, 0)))


def _read_line(rows: _Rows, at: int, columns: int, mark: bytes) -> list[float]:
    """The numbers on one line; none if it is empty or a comment."""
    line = rows.line(at)
    if len(line) >= HEAD_BYTES:
        raise rows.error(at, f"the line is longer than the limit of {HEAD_BYTES:,} bytes")
    fields = rows.fields(line)
    if fields and len(fields) != columns:
        raise rows.error(at, f"expected {columns} numbers, found {len(fields)}")
    values = []
    for field in fields:
        shown = repr(field[:40].decode(errors="replace")) if field else "an empty field"
        plain = field.replace(mark, b".")
        if not NUMBER.fullmatch(plain) or abs(float(plain)) >= _FLOAT32_OVERFLOW:
            raise rows.error(at, f"expected a finite float32 number, found {shown}")
        if mark == b"," and b"." in field:
            raise rows.error(at, f"expected a decimal comma like the ones before it, found {shown}")
        values.append(float(plain))
    return values


def _check_ending(rows: _Rows) -> None:
    last_rows = list(map(rows.fields, rows.text.rsplit(b"\n", ENDING_LINES)[-ENDING_LINES:]))
    if is_cut_in_a_number(last_rows):
        fields = last_rows[-1]
        raise rows.error(
            len(rows.text),
            f"the file ends in the middle of a number, {fields[-1].decode()!r} "
            "(if that is the whole number, end the line)",
        )


def _read_any_spelling(rows: _Rows, columns: int) -> NDArray[np.float32]:
    import numpy as np

    from prepare.kernels.points.number_rows import SPARE_BYTES, read_rows

    if columns == 3 and rows.fields(rows.line(0)) == [b"0", b"1", b"2"]:
        raise rows.error(
            0, "0,1,2 could be a header or a point (delete the line, or write 0.0,1.0,2.0)"
        )
    first_mark = None if rows.separator == b"," else _DECIMAL_MARK.search(rows.text)
    mark = first_mark[1] if first_mark else b"."
    text = np.frombuffer(rows.text + (b"\n" + bytes(SPARE_BYTES)), np.uint8)
    out = np.empty((len(text) // (2 * columns), columns), np.float32)
    dialect = (ord(rows.separator), ord(mark), np.ones(columns, bool))
    at = 0
    count = 0
    while at < len(rows.text):
        at, count, _ = read_rows(text, at, *dialect, out, count)
        if values := _read_line(rows, at, columns, mark):
            out[count] = values
            count += 1
        at += len(rows.line(at)) + 1
    if not rows.text.endswith(b"\n"):
        _check_ending(rows)
    # Seen as one value, a triple is copied at once.
    triples = np.ascontiguousarray(out[:count].view("V12").T)
    return triples.view(np.float32).reshape(columns // 3, count, 3)


def _apply_header(rows: _Rows, triples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Honour what a header states: the number of points, and the order of the columns."""
    groups, count, _ = triples.shape
    for number, line in enumerate(rows.header, 1):
        words = WORD.findall(header_text(line.lower()))
        if line.strip(b" \t,;").isdigit() and words[0].lstrip(b"0") != b"%d" % count:
            raise DataError(
                f"{rows.file}, line {number}: expected a row or the number of points, {count}, "
                f"found {words[0][:40].decode()}"
            )
        names = [word.replace(b"normal", b"n").replace(b"_", b"") for word in words]
        if is_prose(line, [word.decode(errors="replace") for word in words]):
            continue
        if len(names) == 3 * groups and {b"x", b"y", b"z"} <= set(names):
            if others := [n for n in names if n.removeprefix(b"scalar") in _OTHER_FIELDS]:
                raise DataError(
                    f"{rows.file}, line {number}: the header names {b', '.join(others).decode()}, "
                    "where ModelNet has normals. `dsprep clouds` reads colours and other fields"
                )
            order = [names.index(name) for name in _ORDER if name in names]
            order += [column for column in range(len(names)) if column not in order]
            table = triples.swapaxes(0, 1).reshape(count, -1)[:, order]
            return table.reshape(count, groups, 3).swapaxes(0, 1)
        if len(names) == 3 * groups and {b"x", b"y"} <= set(names):
            raise DataError(f"{rows.file}, line {number}: the header names x and y, but no z")
    return triples


def has_normals(head: bytes, file: str) -> bool:
    """Whether a cloud has six columns, judging by its first `2 * HEAD_BYTES`."""
    return _find_rows(head, file).columns() == 6


def parse_cloud(text: bytes, file: str) -> NDArray[np.float32]:
    """The points, and the normals if there are any, as float32 (1 or 2, rows, 3).

    The values have the same bits as those of `numpy.loadtxt(dtype=float32)`.
    """
    from prepare.kernels.points.fixed_text import read_fixed

    if (official := read_fixed(text, b",", 2)) is not None:
        return official
    rows = _find_rows(text, file)
    columns = rows.columns()
    triples = read_fixed(rows.text, rows.separator, columns // 3)
    if triples is None:
        triples = _read_any_spelling(rows, columns)
    return _apply_header(rows, triples)
