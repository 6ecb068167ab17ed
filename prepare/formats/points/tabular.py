"""Points as a table that may not name its columns: `.npy`, and KITTI's `.bin`."""

from collections.abc import Sequence
from tokenize import TokenError
from typing import IO

import numpy as np

from prepare.errors import DataError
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
    count, columns = shape
    start = stream.tell()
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
