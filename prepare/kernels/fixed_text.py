"""Reads rows of `-?d.dddddd` numbers, the shape of every number in ModelNet40's text.

Without its sign such a number is exactly one 64-bit word. A first loop finds a row's separators
with one vector comparison and collects the words; a second, which the compiler vectorises,
checks and converts them. Neither branches on the data.

Seven digits fit a float32 exactly, so one float32 division by 1e6 rounds correctly, and gives
the same bits as parsing to float64 first. A test checks all ten million values.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import uint32 as u32
from numba import uint64 as u64
from numba.extending import intrinsic
from numpy.typing import NDArray

from prepare.kernels.jit import kernel, step

NUMBER_BYTES = 9  # At least: the word and what follows it.
_WINDOW_BYTES = 64  # One comparison covers the longest row, of 60 bytes.
_REACH_BYTES = 80  # No read from a row's start goes further, whatever the text holds.
_BATCH_ROWS = 256  # The collected words stay in the L1 cache.
_MINUS, _NEWLINE = ord("-"), ord("\n")
_LITTLE_ENDIAN = sys.byteorder == "little"


def _load(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.load(builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer()), align=1)


def _word_at(typing_context: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `text[at]` as one word."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, signature, args, ir.IntType(64))

    return u64(text, at), build


def _gaps_at(typing_context: Any, text: Any, at: Any) -> Any:
    """A bit for each of 64 bytes that is a comma, a blank or a line end, or is not ASCII."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        window = ir.VectorType(ir.IntType(8), _WINDOW_BYTES)
        minus = ir.Constant(window, [_MINUS] * _WINDOW_BYTES)
        below = builder.icmp_signed("<", _load(context, builder, signature, args, window), minus)
        return builder.bitcast(below, ir.IntType(64))

    return u64(text, at), build


def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest set bit, or 64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return u64(u64), build


word_at, gaps_at, lowest_bit = intrinsic(_word_at), intrinsic(_gaps_at), intrinsic(_lowest_bit)


@step
def _collect_triple(
    text: Any, row: int, at: int, gaps: int, separator: int, closer: int, words: Any, slot: int
) -> tuple[int, int, int]:
    """Store three words, each with its sign in the top bit. Returns at, gaps and fault bits."""
    fault = u64(0)
    for axis in range(3):
        end = row + lowest_bit(gaps)
        gaps &= gaps - u64(1)
        negative = u64(text[at] == _MINUS)
        words[slot + u64(axis)] = word_at(text, at + negative) | (negative << u64(63))
        fault |= (at + negative + u64(8)) ^ end
        fault |= u64(text[end]) ^ u64(closer if axis == 2 else separator)
        at = end + u64(1)
    return at, gaps, fault


@step
def _four_digits(digits: int) -> Any:
    """The number whose digits are these four bytes, the lowest byte first."""
    pairs = u32(u32(digits * u32(10 * 2**8 + 1)) >> u32(8)) & u32(0x00FF00FF)
    return u32(u32(pairs * u32(100 * 2**16 + 1)) >> u32(16))


@step
def _convert(halves: Any, values: Any) -> Any:
    """Turn words, seen as uint32 halves, into `values`. Returns fault bits."""
    fault = u32(0)
    for i in range(len(values)):
        head = u32(halves[2 * i] ^ u32(0x30302E30))  # "0.00"
        tail = u32((halves[2 * i + 1] ^ u32(0x30303030)) & u32(0x7FFFFFFF))
        # A byte's top bit is set by these sums if it is above 9, or above 0 for the point.
        fault = u32(fault | u32(head + u32(0x76767F76)) | u32(tail + u32(0x76767676)))
        head = u32(head + (head & u32(0xFF)) * u32(0xFF))  # The units take the point's place.
        millionths = np.int32(_four_digits(head) * u32(10_000) + _four_digits(tail))
        negative = halves[2 * i + 1] >= u32(0x80000000)
        values[i] = np.float32(millionths) / (np.float32(-1e6) if negative else np.float32(1e6))
    return fault & u32(0x80808080)


@kernel
def _read_before(
    text: NDArray[np.uint8], stop: int, separator: int, out: NDArray[np.float32], rows: int
) -> tuple[int, int]:
    """Read the rows that start before `stop`, from row `rows` on. Returns (end, rows or -1)."""
    words = np.empty(2 * 3 * _BATCH_ROWS, np.uint64)
    halves = words.view(np.uint32)
    triples = len(out)
    closer = separator if triples == 2 else _NEWLINE
    at = u64(0)
    while at < u64(stop):
        slot = fault = u64(0)
        while at < u64(stop) and slot < u64(3 * _BATCH_ROWS):
            row, gaps = at, gaps_at(text, at)
            at, gaps, bad = _collect_triple(text, row, at, gaps, separator, closer, words, slot)
            fault |= bad
            if triples == 2:
                second = slot + u64(3 * _BATCH_ROWS)
                at, _, bad = _collect_triple(
                    text, row, at, gaps, separator, _NEWLINE, words, second
                )
                fault |= bad
            slot += u64(3)
        start, count = 3 * rows, int(np.int64(slot))
        if fault:
            return 0, -1
        for triple in range(triples):
            if _convert(halves[6 * _BATCH_ROWS * triple :], out[triple, start : start + count]):
                return 0, -1
        rows += count // 3
    return int(np.int64(at)), rows


def read_fixed(text: bytes, separator: bytes, triples: int) -> NDArray[np.float32] | None:
    """Parse `text` to float32 (triples, rows, 3), or give None if any row has another shape.

    A row is one or two triples, with one separator byte between numbers and a newline at its end.
    """
    if not _LITTLE_ENDIAN:
        return None
    # Only rows of the right shape are stored, so they cannot outnumber this.
    out = np.empty((triples, 3 * (len(text) // (3 * triples * NUMBER_BYTES))), np.float32)
    safe = max(0, len(text) - _REACH_BYTES)
    at, rows = _read_before(np.frombuffer(text, np.uint8), safe, ord(separator), out, 0)
    if rows >= 0:
        # The last rows are read from a padded copy, so that no load passes the end of the text.
        tail = np.frombuffer(text[at:] + bytes(_REACH_BYTES), np.uint8)
        at, rows = _read_before(tail, len(text) - at, ord(separator), out, rows)
    return None if rows < 0 else out[:, : 3 * rows].reshape(triples, rows, 3)
