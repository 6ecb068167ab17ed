"""Turns raw ML datasets into caches: exact, fast, and safe to kill.

The names in `__all__` are the whole public API. Each is imported on first use, so that
`dsprep --help` and an up-to-date run never wait for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prepare.cache.reader import Cache
    from prepare.engine.result import Result
    from prepare.errors import DataError
    from prepare.kernels.points.farthest import farthest_point_sample
    from prepare.kernels.points.grid import grid_subsample
    from prepare.kernels.points.neighbors import radius_neighbors
    from prepare.loading.images.crops import CropBatch, CropBatches
    from prepare.loading.images.detection import DetectionBatch, DetectionBatches
    from prepare.loading.images.faces import FaceBatch, FaceBatches, PairBatch, PairBatches
    from prepare.loading.loader import Loader
    from prepare.loading.packets.windows import WindowBatch, WindowBatches
    from prepare.loading.points.batch import PointBatch
    from prepare.loading.points.settings import PointBatches
    from prepare.loading.preload import open_cache
    from prepare.recipes.cityscapes.convert import cityscapes
    from prepare.recipes.coco.convert import coco
    from prepare.recipes.faces.convert import faces
    from prepare.recipes.modelnet40.convert import modelnet40
    from prepare.recipes.pcap.convert import pcap

__version__ = "0.3.0"
__all__ = [
    "Cache",
    "CropBatch",
    "CropBatches",
    "DataError",
    "DetectionBatch",
    "DetectionBatches",
    "FaceBatch",
    "FaceBatches",
    "Loader",
    "PairBatch",
    "PairBatches",
    "PointBatch",
    "PointBatches",
    "Result",
    "WindowBatch",
    "WindowBatches",
    "cityscapes",
    "coco",
    "faces",
    "farthest_point_sample",
    "grid_subsample",
    "modelnet40",
    "open_cache",
    "pcap",
    "radius_neighbors",
]

_HOMES = {
    "Cache": "prepare.cache.reader",
    "CropBatch": "prepare.loading.images.crops",
    "CropBatches": "prepare.loading.images.crops",
    "DataError": "prepare.errors",
    "DetectionBatch": "prepare.loading.images.detection",
    "DetectionBatches": "prepare.loading.images.detection",
    "FaceBatch": "prepare.loading.images.faces",
    "FaceBatches": "prepare.loading.images.faces",
    "Loader": "prepare.loading.loader",
    "PairBatch": "prepare.loading.images.faces",
    "PairBatches": "prepare.loading.images.faces",
    "PointBatch": "prepare.loading.points.batch",
    "PointBatches": "prepare.loading.points.settings",
    "Result": "prepare.engine.result",
    "WindowBatch": "prepare.loading.packets.windows",
    "WindowBatches": "prepare.loading.packets.windows",
    "cityscapes": "prepare.recipes.cityscapes.convert",
    "coco": "prepare.recipes.coco.convert",
    "faces": "prepare.recipes.faces.convert",
    "farthest_point_sample": "prepare.kernels.points.farthest",
    "grid_subsample": "prepare.kernels.points.grid",
    "modelnet40": "prepare.recipes.modelnet40.convert",
    "open_cache": "prepare.loading.preload",
    "pcap": "prepare.recipes.pcap.convert",
    "radius_neighbors": "prepare.kernels.points.neighbors",
}


if not TYPE_CHECKING:  # A type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
