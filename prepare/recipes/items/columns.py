"""Checks the values that a user's function gives, and gathers them into a table."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from prepare.cache.manifest import OFFSETS, ORIENTATION
from prepare.cache.table import Arrays, Table, files
from prepare.errors import DataError
from prepare.recipes.items.settings import Settings

_MAX_TEXT_BYTES = 2**14  # Every sample takes as much room as the longest.
_EXACT_IN_FLOAT64 = 2**53
_BYTES, _TEXT = "bytes", "text"


class _Numbers(NamedTuple):
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]  # Of a ragged column, without its first axis.
    is_ragged: bool

    def __str__(self) -> str:
        sides = list(map(str, ("n", *self.shape) if self.is_ragged else self.shape))
        return f"{self.dtype.name} ({', '.join(sides)})" if sides else self.dtype.name


class Value(NamedTuple):
    form: _Numbers | str  # It must be the same in all samples, unless it has no rows.
    data: bytes  # A copy, since a function may fill the same array again.
    rows: int = 1


def _text(value: str) -> Value:
    if "\0" in value:
        raise ValueError("text cannot hold a NUL. Return it as bytes")
    if len(data := value.encode()) > _MAX_TEXT_BYTES:
        raise ValueError(
            f"text of {len(data):,} bytes is over the limit of {_MAX_TEXT_BYTES:,}. "
            "Return it as bytes"
        )
    return Value(_TEXT, data)


def _numbers(value: object, is_ragged: bool) -> Value:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or hasattr(value, "filled"):  # A mask would be lost.
        found = f"{type(value).__name__} of {array.dtype}" if array.ndim else repr(value)[:80]
        raise ValueError(f"expected an array of numbers, a number, a string or bytes, got {found}")
    is_listed = isinstance(value, list | tuple) and array.dtype.kind == "f"
    if is_listed and (abs(array) >= _EXACT_IN_FLOAT64).any():
        exact = np.asarray(value, object)
        if any(isinstance(n, int) and n != float(n) for n in exact.flat):
            raise ValueError("float64 would round its whole numbers. Return an array")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if not is_ragged:
        return Value(_Numbers(array.dtype, array.shape, False), array.tobytes())
    if not array.ndim:
        raise ValueError(f"it is ragged, so it needs rows, and got {value!r}")
    return Value(_Numbers(array.dtype, array.shape[1:], True), array.tobytes(), len(array))


def checked_values(sample: object, settings: Settings) -> dict[str, Value]:
    if not isinstance(sample, Mapping) or not sample:
        raise DataError(f"expected a dict of columns, got {type(sample).__name__}")
    values = {}
    for name, value in sample.items():
        try:
            if isinstance(value, bytes | bytearray | memoryview):
                values[name] = Value(_BYTES, bytes(value))
            elif name in settings.images:
                raise ValueError(f"expected an image file's bytes, got {type(value).__name__}")
            elif isinstance(value, str):
                values[name] = _text(value)
            else:
                values[name] = _numbers(value, name in settings.ragged)
        except (ValueError, TypeError, RuntimeError) as error:
            raise DataError(f"column {name!r}: {error}") from None
    return values


def require_usable_names(names: Mapping[str, object], settings: Settings, witness: str) -> None:
    for name in names:
        is_plain = isinstance(name, str) and name.isprintable() and "/" not in name
        if not is_plain or name in ("", ".") or name.endswith(OFFSETS):
            raise DataError(
                f"{witness}: a column's name must be text, with no slash and not ending in "
                f"{OFFSETS}, got {name!r}."
            )
    if settings.images and ORIENTATION in names:
        raise DataError(f"{witness}: a column {ORIENTATION!r} would turn the images. Rename it.")
    for name in (*settings.images, *settings.ragged):
        if name not in names:
            raise DataError(
                f"{witness}: it has no column {name!r}, which images or ragged names. "
                f"It has {', '.join(names)}."
            )


def _column(name: str, values: list[Value]) -> Arrays:
    form = next((value for value in values if value.rows), values[0]).form
    data = [value.data for value in values]
    if isinstance(form, str):
        return files(name, data) if form == _BYTES else {name: np.array(data, np.bytes_)}
    offsets = np.cumsum([0, *(value.rows for value in values)], dtype=np.int64)
    array = np.frombuffer(b"".join(data), form.dtype).reshape(offsets[-1], *form.shape)
    return {name: array, name + OFFSETS: offsets} if form.is_ragged else {name: array}


def as_table(samples: list[dict[str, Value]]) -> Table:
    arrays: Arrays = {}
    for name in samples[0]:
        arrays |= _column(name, [sample[name] for sample in samples])
    return Table(arrays)
