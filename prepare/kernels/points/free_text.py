"""Reads rows of decimal numbers in any spelling, to the float32 that NumPy would give.

A number is estimated in float64 to within a few units in the last place. If everything that close
rounds to one float32, that is the answer. If not, or if a line is anything but a plain row, the
kernel stops at that line and leaves it to the caller.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.kernels.arrays import Bytes
from prepare.kernels.jit import bare_step, kernel
from prepare.kernels.points.decimals import POWERS, decimal, estimate

_MARGIN = 2.0**-48  # Relative; eight times the most by which an estimate can be off.
_TAB, _NEWLINE, _SPACE = b"\t\n "


@bare_step
def _skip(text: Bytes, at: int, also: int) -> int:
    """Pass over blanks, and over the byte `also`."""
    while text[at] == _SPACE or text[at] == _TAB or text[at] == also:
        at += 1
    return at


@bare_step
def _number(text: Bytes, at: int, point: int) -> tuple[int, np.float32]:
    """Returns the number's end and its value, which is NaN unless it is certain."""
    at, sign, mantissa, exponent = decimal(text, at, point)
    unsure = np.float32(np.nan)
    if not sign or abs(exponent) >= len(POWERS):
        return at, unsure
    value = estimate(mantissa, exponent)
    low, high = np.float32(value * (1 - _MARGIN)), np.float32(value * (1 + _MARGIN))
    return at, (low * np.float32(sign) if low == high and high < np.inf else unsure)


@kernel
def read_free(
    text: NDArray[np.uint8], at: int, separator: int, point: int, out: Any, rows: int
) -> tuple[int, int]:
    """Read lines from `text[at]` into `out[:, rows:]`. Returns where it stopped, and the rows.

    text: ends in a newline, which stops every scan within it.
    separator, point: the byte between numbers (a space means any blanks), and the decimal mark.
    out: float32 (triples, at least the lines of `text`, 3).
    """
    columns = 3 * len(out)
    while at < len(text):
        line = at
        if text[_skip(text, at, separator)] != _NEWLINE:
            for column in range(columns):
                gap = at
                at = _skip(text, at, _SPACE)
                if column and separator != _SPACE:
                    if text[at] != separator:
                        return line, rows
                    at = _skip(text, at + 1, _SPACE)
                elif column and at == gap:
                    return line, rows
                at, value = _number(text, at, point)
                if np.isnan(value):
                    return line, rows
                out[column // 3, rows, column % 3] = value
            if text[_skip(text, at, separator)] != _NEWLINE:
                return line, rows
            rows += 1
        at = _skip(text, at, separator) + 1
    return at, rows
