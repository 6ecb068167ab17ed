"""Works out the point and neighbour limits. No seed enters, so every rank finds the same."""

from bisect import bisect_left
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prepare.cache.samples import Cache
from prepare.engine.locks import locked
from prepare.errors import SettingsError
from prepare.kernels.points.neighbors import search
from prepare.layouts import kpconv
from prepare.loading.kind import generator
from prepare.loading.points.pyramid import Pyramids
from prepare.loading.points.sampler import Sampler, pack
from prepare.loading.points.settings import PointSettings

WHOLE_SHARE = 0.9  # Of a layer's neighbourhoods, which its limit does not cut.
_PACKED_BATCHES = 2000  # Their mean size then errs by under 0.5%.
_MOST_PACKED = 200  # For larger batches the limit grows in proportion.
_COUNTED_CLOUDS = 200
_CLOUDS_AT_ONCE = 10


class Calibration:
    """Each limit is worked out when it is first asked for."""

    def __init__(self, settings: PointSettings, cache: Cache) -> None:
        self._settings, self._pyramids = settings, Pyramids(settings, cache)
        self._chances = Sampler(settings, self._pyramids.labels).chances().cumsum()

    def _typical_rows(self, count: int) -> NDArray[np.int64]:
        """Evenly spaced over the sampler's chances, which is steadier than drawing them."""
        places = (np.arange(count) + 0.5) / count * self._chances[-1]
        return np.asarray(np.searchsorted(self._chances, places))

    @cached_property
    def point_limit(self) -> int:
        """The lowest that gives the mean batch size."""
        wanted = min(self._settings.batch_size, _MOST_PACKED)
        rows = self._typical_rows(_PACKED_BATCHES * wanted)
        sizes = generator(0).permutation(self._pyramids.sizes[rows])
        limits = range(int(sizes.min()), wanted * int(sizes.max()) + 1)
        found = bisect_left(limits, True, key=lambda n: len(pack(sizes, n)) - 1 <= _PACKED_BATCHES)
        return int(limits[found] * self._settings.batch_size // wanted)

    @cached_property
    def histograms(self) -> list[NDArray[np.int64]]:
        """For each layer, how many points have each number of neighbours, under augmentation."""
        settings, rows = self._settings, self._typical_rows(_COUNTED_CLOUDS)
        totals = [np.zeros(0, np.int64)] * settings.layers
        for start in range(0, len(rows), _CLOUDS_AT_ONCE):
            some = rows[start : start + _CLOUDS_AT_ONCE]
            pyramid = self._pyramids.build(some, generator(0, start), augment=True)
            for layer, (points, lengths) in enumerate(pyramid.layers):
                radius = self._pyramids.radius(layer, settings.deformable)
                counts = search(points, points, lengths, lengths, radius, 0)[1]
                found = np.bincount(counts, minlength=len(totals[layer]))
                found[: len(totals[layer])] += totals[layer]
                totals[layer] = found
        return totals

    @property
    def neighbor_limits(self) -> list[int]:
        return [int(np.searchsorted(h.cumsum(), WHOLE_SHARE * h.sum())) for h in self.histograms]

    def _kpconv_entries(self) -> dict[str, dict[str, int]]:
        """By file. KPConv files a layer under the deformable radius even if only its pooling is."""
        settings, pyramids = self._settings, self._pyramids
        if float(f"{pyramids.dl:.3f}") != pyramids.dl:
            raise SettingsError(
                f"KPConv's limits spell dl with three decimals, so it would take {pyramids.dl} for "
                f"{pyramids.dl:.3f}. prepare.PointBatches calibrates any dl by itself."
            )
        deformable = [*settings.deformable, *settings.deformable_pools]
        keys = [
            kpconv.neighbors_key(pyramids.dl * 2**layer, pyramids.radius(layer, deformable))
            for layer in range(settings.layers)
        ]
        batch_key = kpconv.batch_key(pyramids.dl, settings.batch_size)
        return {
            kpconv.BATCH_FILE: {batch_key: self.point_limit},
            kpconv.NEIGHBORS_FILE: dict(zip(keys, self.neighbor_limits, strict=True)),
        }

    def merge_into(self, folder: Path) -> list[Path]:
        """Add the limits to KPConv's files."""
        entries = {folder / name: own for name, own in self._kpconv_entries().items()}
        with locked(folder / ".dsprep-limits.lock"):
            kpconv.merge_limits(entries)
        return list(entries)
