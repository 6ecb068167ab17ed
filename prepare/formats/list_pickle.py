"""Writes a pickle of two lists of arrays piece by piece, holding only a few arrays at a time.

`pickle.dump` needs all of the first list before the second. Here both stay in the memo and grow in
turns, so the file is written while later clouds are still being converted.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FIRST, _SECOND, _NDARRAY, _BYTEARRAY = b"\0", b"\1", b"\2", b"\3"  # Slots of the memo.

START = b"".join((
    pickle.PROTO, b"\4",
    pickle.GLOBAL, b"numpy\nndarray\n", pickle.BINPUT, _NDARRAY, pickle.POP,
    pickle.GLOBAL, b"builtins\nbytearray\n", pickle.BINPUT, _BYTEARRAY, pickle.POP,
    pickle.EMPTY_LIST, pickle.BINPUT, _FIRST,
    pickle.EMPTY_LIST, pickle.BINPUT, _SECOND,
))  # fmt: skip
END_AS_TRIPLE = pickle.TUPLE3 + pickle.STOP  # After one more `array`.
END_AS_LIST = b"".join((
    pickle.POP, pickle.POP,
    pickle.MARK, pickle.BINGET, _FIRST, pickle.BINGET, _SECOND, pickle.LIST, pickle.STOP,
))  # fmt: skip


def array(values: NDArray[Any]) -> Iterator[bytes | memoryview]:
    """Opcodes for `numpy.ndarray(shape, dtype, bytearray(data))`.

    NumPy 2's own pickles name `numpy._core`, which 1.26.0 and older lack. This call loads on all
    of them, and gives a writable array.
    """
    shape = b"".join(pickle.BININT + struct.pack("<i", side) for side in values.shape)
    dtype = values.dtype.str.encode()
    yield b"".join((
        pickle.BINGET, _NDARRAY,
        pickle.MARK, shape, pickle.TUPLE,
        pickle.SHORT_BINUNICODE, bytes([len(dtype)]), dtype,
        pickle.BINGET, _BYTEARRAY,
        pickle.BINBYTES, struct.pack("<I", values.nbytes),
    ))  # fmt: skip
    yield values.data
    yield pickle.TUPLE1 + pickle.REDUCE + pickle.TUPLE3 + pickle.REDUCE


def extend(
    first: Iterable[NDArray[Any]], second: Iterable[NDArray[Any]]
) -> Iterator[bytes | memoryview]:
    for slot, arrays in ((_FIRST, first), (_SECOND, second)):
        for values in arrays:
            yield pickle.BINGET + slot
            yield from array(values)
            yield pickle.APPEND + pickle.POP
