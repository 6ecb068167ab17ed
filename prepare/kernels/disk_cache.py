"""Keeps compiled kernels on disk, safely. This is all that uses numba's private cache classes."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xxhash
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

# Read now, so that an upgrade during a run cannot file this code under the new sources.
_SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    + f"{numba.__version__} {np.__version__} {sys.version}".encode()
)
_CHECKSUM_BYTES = 8


class _KernelFiles:
    """One file for each compiled form of a kernel, named by all that it depends on.

    numba's own index can name the code of another source or CPU, after a full disk or when two
    machines compile at once, and it runs damaged code unchecked.
    """

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder = Path(folder)
        self._name = f"{Path(function.__code__.co_filename).stem}.{function.__name__}"
        self._name += f".{sys.implementation.cache_tag}"

    def _path(self, key: Any) -> Path:
        signature, *machine_and_code = key
        form = f"{list(map(str, signature))} {machine_and_code} {numba.config.BOUNDSCHECK}"
        digest = xxhash.xxh3_64_hexdigest(form.encode())
        return self._folder / f"{self._name}.{_SOURCES}.{digest}.kernel"

    @staticmethod
    def _checksum(path: Path, code: bytes) -> bytes:
        return xxhash.xxh3_64_digest(path.name.encode() + code)

    def load(self, key: Any) -> Any:
        path = self._path(key)
        with suppress(OSError):
            data = path.read_bytes()
            if data[:_CHECKSUM_BYTES] == self._checksum(path, data[_CHECKSUM_BYTES:]):
                return pickle.loads(data[_CHECKSUM_BYTES:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        """A reader that meets half a file just compiles the kernel, so this needs no rename."""
        path, code = self._path(key), dumps(compiled)
        path.write_bytes(self._checksum(path, code) + code)
        for other in self._folder.glob(f"{self._name}.*.kernel"):
            if _SOURCES not in other.name:
                other.unlink()


class DiskCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(self.cache_path, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all of its compiler, which finished code has no use for."""
        with suppress(Exception):  # Whatever a new numba has changed, compiling still works.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # numba would fail the call, as for a full disk.
            super().save_overload(signature, compiled)
