"""The one way kernels are compiled.

`fastmath` stays off: it reorders arithmetic, and results must be exact.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# NumPy's error model drops the test for division by zero, which stops loops from vectorising.
_OPTIONS = {"nogil": True, "error_model": "numpy"}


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


class _DiskCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(self.cache_path, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all of its compiler, which finished code has no use for."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # numba would fail the call.
            super().save_overload(signature, compiled)


def kernel(function: F) -> F:
    """Compile on first call, and keep the result on disk where there is a place for it."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No cache folder is writable.
        compiled._cache = _DiskCache(function)
    return cast(F, compiled)


def step(function: F) -> F:
    """A piece of a kernel: called only from compiled code, and inlined there."""
    return cast(F, numba.extending.register_jitable(forceinline=True, **_OPTIONS)(function))


def bare_step(function: F) -> F:
    """A step that makes no arrays, and so need not count references to those it is given.

    Counting is atomic, and in a step with many branches it costs more than the work.
    """
    options = {"forceinline": True, "_nrt": False, **_OPTIONS}
    return cast(F, numba.extending.register_jitable(**options)(function))


def flat_view(values: NDArray[Any]) -> NDArray[Any]:
    """Contiguous and read-only whatever was given, so that a kernel is compiled only once."""
    flat = values.ravel().view()
    flat.flags.writeable = False
    return flat
