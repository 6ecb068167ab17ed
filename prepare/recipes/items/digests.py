"""Digests of a user's values and code, which stay the same from one run to the next."""

import dis
import os
import pickle
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, cast

import xxhash

from prepare.errors import SettingsError
from prepare.formats.source import fold

_PLAIN = {int, float, complex, bool, bytes, type(None), tuple, list, dict}
_CONSTANTS = (Number, bytes, NoneType, Enum, range, slice)
_SPECIAL = ("__init__", "__post_init__", "__call__", "__getitem__", "__iter__")
_READS = ("LOAD_ATTR", "LOAD_METHOD")
_CHANGES = ("STORE_GLOBAL", "STORE_DEREF")

Values = dict[str, object]


class _Hasher(pickle.Pickler):
    """Pickles into a checksum. Files stand in it without their names, which go into `places`."""

    def __init__(self, places: list[str]) -> None:
        self.digest, self._places = xxhash.xxh3_64(), places
        super().__init__(SimpleNamespace(write=self.digest.update), protocol=4)
        self._classes: dict[type, bytes] = {}  # A million items may be of one.
        self.fast = True  # Otherwise equal values would differ by whether they are one object.

    @cached_property
    def _names_here(self) -> set[str]:
        with suppress(OSError):
            return set(map(fold, os.listdir()))
        return set()

    def _is_file(self, text: str) -> bool:
        """Most text is no path, and asking the system about a million would take seconds."""
        may_be = "/" in text or os.sep in text or fold(text) in self._names_here
        return may_be and os.path.isfile(os.path.expanduser(text))

    def persistent_id(self, value: object) -> bytes | None:
        if type(value) in _PLAIN:
            return None
        if isinstance(value, str) and not self._is_file(value):
            return None
        if isinstance(value, str | os.PathLike):
            self._places.append(os.path.abspath(os.path.expanduser(value)))
            return b"file"
        if isinstance(value, set | frozenset):  # Its order differs between runs.
            return repr(sorted(digest_of(each, self._places) for each in value)).encode()
        if isinstance(value, type):
            if value not in self._classes:
                self._classes[value] = function_digest(value, []).encode()
            return self._classes[value]
        if isinstance(value, FunctionType):
            return function_digest(value, []).encode()
        if type(value).__name__ == "ndarray" and cast(Any, value).dtype.kind == "U":
            return digest_of(cast(Any, value).tolist(), self._places).encode()  # It may name files.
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
    """None for what may change as a program runs, and for an absolute path, since data may move."""
    if isinstance(value, tuple | frozenset):
        texts = [str(_constant_text(each)) for each in value]
        return repr(texts if isinstance(value, tuple) else sorted(texts))
    if isinstance(value, str | PurePath):
        is_absolute = os.path.isabs(value) and os.path.dirname(value) != str(value)
        return None if is_absolute else repr(value)
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    is_numpy_value = type(value).__module__.startswith("numpy") and getattr(value, "shape", 0) == ()
    return repr(value) if is_numpy_value or isinstance(value, _CONSTANTS) else None


def _is_users(module: str | None) -> bool:
    """Whether a module is a script, a notebook or any other that was not installed."""
    if module not in sys.modules or module == "__main__":
        return True
    file = getattr(sys.modules[module], "__file__", None)
    if not file or module.partition(".")[0] in (*sys.stdlib_module_names, "prepare"):
        return False
    return not {"site-packages", "dist-packages"} & set(PurePath(file).parts)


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
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    changed = {name for operation, name in steps if operation in _CHANGES}
    return {name: value for name, value in found.items() if name not in changed}


def _with_attributes(name: str, value: object, read: Sequence[str], depth: int = 3) -> Values:
    """A module or a namespace counts only by those of its attributes that the code reads."""
    found = {name: value}
    is_module = isinstance(value, ModuleType) and _is_users(value.__name__)
    if depth and (is_module or isinstance(value, Namespace | SimpleNamespace)):
        for each in filter(vars(value).__contains__, read):
            found |= _with_attributes(f"{name}.{each}", vars(value)[each], read, depth - 1)
    return found


def _function_parts(function: FunctionType) -> Values:
    code, steps = function.__code__, list(_instructions(function.__code__))
    texts = [
        (operation, _constant_text(value) if isinstance(value, frozenset) else repr(value))
        for operation, value in steps
    ]
    parts: Values = {"code": ascii([code.co_varnames[: code.co_argcount], texts])}
    defaults = {str(n): default for n, default in enumerate(function.__defaults__ or ())}
    read = list(dict.fromkeys(str(name) for operation, name in steps if operation in _READS))
    outer = defaults | (function.__kwdefaults__ or {}) | _outer_values(function, steps)
    for name, value in outer.items():
        parts |= _with_attributes(f"value {name}", value, read)
    return parts


def _class_parts(kind: type) -> Values:
    """Python and dataclasses add members of their own, with two underscores."""
    members = {n: m for n, m in vars(kind).items() if n in _SPECIAL or not n.startswith("__")}
    return members | {f"base {n}": base for n, base in enumerate(kind.__bases__)}


def _parts(value: Any, places: list[str]) -> Values:
    """What its behaviour follows from. A library's function or class goes by its name alone."""
    if isinstance(value, partial):
        parts = {"function": value.func, **value.keywords, "positional": value.args}
        with suppress(SettingsError):
            parts["arguments"] = digest_of((value.args, value.keywords), places)
        return parts
    if isinstance(value, MethodType):
        return {"function": value.__func__, "owner": value.__self__}
    if isinstance(value, property | cached_property):
        return {"function": value.fget if isinstance(value, property) else value.func}
    if isinstance(value, FunctionType) and _is_users(value.__globals__.get("__name__")):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value) if _is_users(value.__module__) else {"name": value.__qualname__}
    attributes = getattr(value, "__dict__", {})
    if _is_users(type(value).__module__):
        slots = getattr(type(value), "__slots__", ())
        return {"class": type(value), **attributes, **{n: getattr(value, n, None) for n in slots}}
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if not callable(value):
        return {}
    if "__wrapped__" in attributes:
        return {"function": value.__wrapped__}
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return {"name": name} if name else {"class": type(value), **attributes}


def _describe(value: object, places: list[str], seen: dict[int, object]) -> Iterator[str]:
    if (text := _constant_text(value)) is not None:
        yield text
    elif id(value) not in seen:
        seen[id(value)] = value
        for name, part in _parts(value, places).items():
            yield str(name)
            yield from _describe(part, places, seen)


def function_digest(function: object, places: list[str]) -> str:
    """Of its code, and of the constants and the user's other code that it reaches.

    The files that a `functools.partial` names are added to `places`.
    """
    return xxhash.xxh3_64_hexdigest(ascii(list(_describe(function, places, {}))).encode())
