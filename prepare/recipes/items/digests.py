"""Digests of a user's values and code, which stay the same from one run to the next."""

import dis
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, SimpleNamespace

import xxhash

from prepare.errors import SettingsError
from prepare.formats.source import fold

_PLAIN = {int, float, complex, bool, bytes, type(None), tuple, list, dict}
_CHANGES = ("STORE_GLOBAL", "STORE_DEREF")


class _Hasher(pickle.Pickler):
    """Pickles into a checksum. Files stand in it without their names, which go into `places`."""

    def __init__(self, places: list[str]) -> None:
        self.digest, self._places = xxhash.xxh3_64(), places
        super().__init__(SimpleNamespace(write=self.digest.update), protocol=4)
        self.fast = True  # Otherwise equal values would differ by whether they are one object.

    @cached_property
    def _names_here(self) -> set[str]:
        with suppress(OSError):
            return set(map(fold, os.listdir()))
        return set()

    def _is_file(self, text: str) -> bool:
        """Most text is no path, and asking the system about a million would take seconds."""
        may_be = "/" in text or os.sep in text or fold(text) in self._names_here
        return may_be and os.path.isfile(text)

    def persistent_id(self, value: object) -> bytes | None:
        if type(value) in _PLAIN:
            return None
        if isinstance(value, str) and not self._is_file(value):
            return None
        if isinstance(value, str | os.PathLike):
            self._places.append(os.path.abspath(value))
            return b"file"
        if isinstance(value, set | frozenset):  # Its order differs between runs.
            return repr(sorted(digest_of(each, self._places) for each in value)).encode()
        if isinstance(value, FunctionType):
            return function_digest(value).encode()
        if isinstance(value, type):
            return value.__qualname__.encode()
        if type(value).__module__ == "torch" and hasattr(value, "numpy"):
            return digest_of(value.numpy(force=True), []).encode()  # Its pickle holds an address.
        return None


def digest_of(value: object, places: list[str]) -> str:
    """The paths in the value, and the strings that name files, are added to `places`."""
    hasher = _Hasher(places)
    try:
        hasher.dump(value)
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise SettingsError(
            f"Items and settings must be paths, plain values, or containers of these ({error})."
        ) from None
    return hasher.digest.hexdigest()


def _constant_text(value: object) -> str | None:
    """None for what may change as a program runs, and for a place, since data may be moved."""
    if isinstance(value, tuple | frozenset):
        texts = [str(_constant_text(each)) for each in value]
        return repr(texts if isinstance(value, tuple) else sorted(texts))
    if isinstance(value, str) and os.path.isabs(value) and os.path.dirname(value) != value:
        return None
    return repr(value) if value is None or isinstance(value, int | float | str | bytes) else None


def _instructions(code: CodeType) -> Iterator[tuple[str, object]]:
    """Its own, and those of the functions in it. No line number, comment or docstring shows."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname not in ("NOP", "EXTENDED_ARG"):
            yield instruction.opname, instruction.argval


def _outer_values(function: FunctionType, steps: list[tuple[str, object]]) -> dict[str, object]:
    """What it reads from around it, less the variables that it changes itself."""
    used = [str(name) for operation, name in steps if operation in ("LOAD_GLOBAL", "LOAD_NAME")]
    found = {name: function.__globals__[name] for name in used if name in function.__globals__}
    for name, value in list(found.items()):
        if isinstance(value, FunctionType) and value.__module__ != function.__module__:
            del found[name]  # A library's.
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    changed = {name for operation, name in steps if operation in _CHANGES}
    return {name: value for name, value in found.items() if name not in changed}


def _describe(value: object, seen: set[int]) -> Iterator[object]:
    if not callable(value):
        yield _constant_text(value)
    elif id(value) not in seen:
        seen.add(id(value))
        inner: Mapping[str, object] = {}
        if isinstance(value, FunctionType):
            steps = list(_instructions(value.__code__))
            for operation, argument in steps:
                is_set = isinstance(argument, frozenset)
                yield operation, _constant_text(argument) if is_set else repr(argument)
            defaults = {str(n): default for n, default in enumerate(value.__defaults__ or ())}
            inner = defaults | (value.__kwdefaults__ or {}) | _outer_values(value, steps)
        elif isinstance(value, partial):
            with suppress(SettingsError):
                yield digest_of((value.args, value.keywords), [])
            inner = {"function": value.func}
        elif isinstance(value, MethodType):
            inner = {"function": value.__func__, **getattr(value.__self__, "__dict__", {})}
        elif hasattr(value, "__wrapped__"):
            inner = {"function": value.__wrapped__}
        elif isinstance(type(value).__call__, FunctionType) and not isinstance(value, type):
            inner = {"function": type(value).__call__, **getattr(value, "__dict__", {})}
        else:
            yield getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        for name, each in inner.items():
            yield name
            yield from _describe(each, seen)


def function_digest(function: object) -> str:
    """Of its code, the constants that it reads, and the functions of its module that it calls."""
    return xxhash.xxh3_64_hexdigest(ascii(list(_describe(function, set()))).encode())
