"""Turns raw ML datasets into caches: exact, fast, and safe to kill.

The names in `__all__` are the whole public API. Each is imported on first use, so that
`dsprep --help` and an up-to-date run never wait for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prepare.cache.samples import Cache
    from prepare.engine.result import Result
    from prepare.errors import DataError
    from prepare.kernels.points.farthest import farthest_point_sample
    from prepare.kernels.points.grid import grid_subsample
    from prepare.kernels.points.nearest import nearest
    from prepare.kernels.points.neighbors import radius_neighbors
    from prepare.layouts.opening import open_cache, verify
    from prepare.loading.images.crops import CropBatch, CropBatches
    from prepare.loading.images.detection import DetectionBatch, DetectionBatches
    from prepare.loading.images.faces import FaceBatch, FaceBatches, PairBatch, PairBatches
    from prepare.loading.loader import Loader
    from prepare.loading.packets.windows import WindowBatch, WindowBatches
    from prepare.loading.plain import Batches, ColumnBatch
    from prepare.loading.points.batch import PointBatch, SphereBatch
    from prepare.loading.points.dense import DenseBatch, DenseBatches
    from prepare.loading.points.feed import PointBatches
    from prepare.loading.points.spheres import SphereBatches
    from prepare.recipes.cityscapes.convert import cityscapes
    from prepare.recipes.clouds.convert import clouds
    from prepare.recipes.coco.convert import coco
    from prepare.recipes.faces.convert import faces
    from prepare.recipes.items.convert import convert
    from prepare.recipes.masks.convert import masks
    from prepare.recipes.modelnet40.convert import modelnet40
    from prepare.recipes.pcap.convert import pcap
    from prepare.recipes.previews import preview

__version__ = "0.4.0"
__all__ = [
    "Batches",
    "Cache",
    "ColumnBatch",
    "CropBatch",
    "CropBatches",
    "DataError",
    "DenseBatch",
    "DenseBatches",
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
    "SphereBatch",
    "SphereBatches",
    "WindowBatch",
    "WindowBatches",
    "cityscapes",
    "clouds",
    "coco",
    "convert",
    "faces",
    "farthest_point_sample",
    "grid_subsample",
    "masks",
    "modelnet40",
    "nearest",
    "open_cache",
    "pcap",
    "preview",
    "radius_neighbors",
    "verify",
]

_MODULES = {
    "cache.samples": "Cache",
    "engine.result": "Result",
    "errors": "DataError",
    "kernels.points.farthest": "farthest_point_sample",
    "kernels.points.grid": "grid_subsample",
    "kernels.points.nearest": "nearest",
    "kernels.points.neighbors": "radius_neighbors",
    "layouts.opening": "open_cache verify",
    "loading.images.crops": "CropBatch CropBatches",
    "loading.images.detection": "DetectionBatch DetectionBatches",
    "loading.images.faces": "FaceBatch FaceBatches PairBatch PairBatches",
    "loading.loader": "Loader",
    "loading.plain": "Batches ColumnBatch",
    "loading.packets.windows": "WindowBatch WindowBatches",
    "loading.points.batch": "PointBatch SphereBatch",
    "loading.points.dense": "DenseBatch DenseBatches",
    "loading.points.spheres": "SphereBatches",
    "loading.points.feed": "PointBatches",
    "recipes.cityscapes.convert": "cityscapes",
    "recipes.clouds.convert": "clouds",
    "recipes.coco.convert": "coco",
    "recipes.faces.convert": "faces",
    "recipes.items.convert": "convert",
    "recipes.masks.convert": "masks",
    "recipes.modelnet40.convert": "modelnet40",
    "recipes.pcap.convert": "pcap",
    "recipes.previews": "preview",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


if not TYPE_CHECKING:  # A type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
