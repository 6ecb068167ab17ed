"""The one way kernels are compiled.

`fastmath` stays off: it reorders arithmetic, and results must be exact.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# NumPy's error model drops the test for division by zero, which stops loops from vectorising.
_OPTIONS = {"nogil": True, "error_model": "numpy"}


class _DiskCache(FunctionCache):  # type: ignore[misc]
    """numba notices a change only in a kernel's own file, and fails a call if it cannot save."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _shared_steps()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all of its compiler, which finished code has no use for."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except (OSError, EOFError, UnpicklingError):  # A power cut leaves such files.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, compiled)


@cache
def _shared_steps() -> tuple[int, ...]:
    return tuple(zlib.crc32(p.read_bytes()) for p in sorted(Path(__file__).parent.rglob("*.py")))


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
