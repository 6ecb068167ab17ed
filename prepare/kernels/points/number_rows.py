"""Reads rows of any number of decimal columns to float64, eight digits at a time.

The kernel stops at any line that is not a plain row, and leaves that line to the caller.
"""

import numpy as np
from numba import int64 as i64
from numba import uint64 as u64

from prepare.kernels.arrays import Bytes, Doubles, Flags
from prepare.kernels.jit import bare_step, kernel
from prepare.kernels.points.decimals import POWERS, decimal, estimate
from prepare.kernels.points.fixed_text import word_at
from prepare.kernels.vectors import lowest_bit

SPARE_BYTES = 16  # They follow the text, for a word to overshoot into.

_TAB, _NEWLINE, _RETURN, _SPACE, _MINUS, _POINT, _E, _N, _A = b"\t\n\r -.ena"
_LOWER_CASE = 0x20
_EACH_BYTE = 0x0101010101010101
_TENS = 10 ** np.arange(9, dtype=np.uint64)
_MOST_DIGITS = 18  # They fit int64.


@bare_step
def _digits(text: Bytes, at: int) -> tuple[int, int]:
    """How many of the next eight bytes are digits, and their value."""
    word = word_at(text, at) ^ u64(0x30 * _EACH_BYTE)
    others = ((word + u64(0x76 * _EACH_BYTE)) | word) & u64(0x80 * _EACH_BYTE)
    count = lowest_bit(others) >> u64(3)
    half = u64(32) - u64(4) * count  # One shift by 64 would be undefined.
    word = (word << half) << half
    word = (word * u64(10 * 2**8 + 1)) >> u64(8) & u64(0x00FF00FF00FF00FF)
    word = (word * u64(100 * 2**16 + 1)) >> u64(16) & u64(0x0000FFFF0000FFFF)
    return count, (word * u64(10_000 * 2**32 + 1)) >> u64(32)


@bare_step
def _any_number(text: Bytes, start: int) -> tuple[int, float]:
    """Its end and its value. The end is 0 if it is no number that can be read here."""
    at, sign, mantissa, exponent = decimal(text, i64(start), _POINT)
    if sign and abs(exponent) < len(POWERS):
        return u64(at), sign * estimate(mantissa, exponent)
    for expected in (_N, _A, _N):
        if sign or text[at] | _LOWER_CASE != expected:
            return u64(0), 0.0
        at += 1
    return u64(at), np.nan


@bare_step
def _number(text: Bytes, start: int) -> tuple[int, float]:
    is_negative = text[start] == _MINUS
    at = start + u64(1) if is_negative else start
    whole, mantissa = _digits(text, at)
    at, decimals = at + whole, u64(0)
    if text[at] == _POINT:
        at, count = at + u64(1), u64(8)
        while count == 8:
            count, value = _digits(text, at)
            at, decimals, mantissa = at + count, decimals + count, mantissa * _TENS[count] + value
    if not 0 < whole < 8 or whole + decimals > _MOST_DIGITS or text[at] | _LOWER_CASE == _E:
        return _any_number(text, start)
    size = np.int64(mantissa) / POWERS[decimals]
    return at, -size if is_negative else size


@bare_step
def _after_blanks(text: Bytes, at: int, also: int) -> int:
    while text[at] == _SPACE or text[at] == _TAB or text[at] == _RETURN or text[at] == also:
        at += u64(1)
    return at


@bare_step
def _after_word(text: Bytes, at: int, separator: int) -> int:
    while text[at] != separator and text[at] != _NEWLINE and text[at] != _TAB:
        at += u64(1)
    return at


@kernel
def read_rows(
    text: Bytes, start: int, separator: int, is_wanted: Flags, out: Doubles, rows: int
) -> tuple[int, int]:
    """Read lines from `text[start]` into `out[rows:]`. Returns where it stopped, and the rows.

    text: ends in a newline and SPARE_BYTES. separator: a space means any blanks.
    is_wanted: (columns). The others may hold anything. out: (most rows, columns).
    """
    at, end, columns = u64(start), u64(len(text) - SPARE_BYTES), len(is_wanted)
    while at < end and rows < len(out):
        line, row = at, out[u64(rows)]
        for column in range(columns):
            if text[at] <= _SPACE:
                at = _after_blanks(text, at, _SPACE)
            if is_wanted[column]:
                at, row[column] = _number(text, at)
            elif text[at] == _NEWLINE or text[at] == ord("#"):
                at = u64(0)
            else:
                at = _after_word(text, at, separator)
            if at == 0:
                return i64(line), rows
            if column == columns - 1:
                break
            if text[at] != separator:
                gap, at = at, _after_blanks(text, at, _SPACE)
                if separator == _SPACE and at != gap:
                    continue
                if text[at] != separator:
                    return i64(line), rows
            at += u64(1)
        if text[at] != _NEWLINE:
            at = _after_blanks(text, at, separator)
            if text[at] != _NEWLINE:
                return i64(line), rows
        at, rows = at + u64(1), rows + 1
    return i64(at), rows
