"""The one way kernels are compiled.

`fastmath` stays off: it reorders arithmetic, and results must be exact.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# NumPy's error model drops the test for division by zero, which stops loops from vectorising.
# No kernel is called through a C pointer, and the wrapper for that would take long to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile on first call, and keep the result on disk where there is a place for it."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(Exception):  # No cache folder is writable, or numba's private classes changed.
        from prepare.kernels.disk_cache import DiskCache

        compiled._cache = DiskCache(function)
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
