"""Turns raw ML datasets into caches: exact, fast, and safe to kill.

The names in `__all__` are the whole public API. Each is imported on first use, so that
`dsprep --help` and an up-to-date run never wait for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prepare.cache.reader import open_cache
    from prepare.errors import DataError
    from prepare.kernels.grid import grid_subsample
    from prepare.recipes.cityscapes.convert import cityscapes
    from prepare.recipes.modelnet40.convert import modelnet40
    from prepare.recipes.pcap.convert import pcap

__version__ = "0.1.0"
__all__ = ["DataError", "cityscapes", "grid_subsample", "modelnet40", "open_cache", "pcap"]

_HOMES = {
    "DataError": "prepare.errors",
    "cityscapes": "prepare.recipes.cityscapes.convert",
    "grid_subsample": "prepare.kernels.grid",
    "modelnet40": "prepare.recipes.modelnet40.convert",
    "open_cache": "prepare.cache.reader",
    "pcap": "prepare.recipes.pcap.convert",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
