"""Windows of consecutive fragments, as pcapAE trains on."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from prepare.cache.manifest import OFFSETS
from prepare.cache.reader import Cache
from prepare.errors import SettingsError
from prepare.loading.batch import Batch
from prepare.loading.kind import Feed, Kind, Plan, Rows, generator, require_count


@dataclass(eq=False)
class WindowBatch(Batch):
    """`indices` is each window's first fragment."""

    inputs: Any  # float32 (b, inputs, 1, side, side)
    targets: Any  # float32 (b, outputs, 1, side, side); without outputs, a copy of `inputs`.
    labels: Any  # int64 (b, inputs): each input fragment's.
    packets: list[Any] | None  # In evaluation, each window's input tables, joined: int64 (rows, 2).


@dataclass(frozen=True, kw_only=True)
class WindowBatches(Kind[WindowBatch]):
    """Windows of a pcap cache: shuffled for training, and in order for evaluation.

    Args:
        batch_size: Windows in a batch. The last may have fewer.
        inputs: Consecutive fragments in the input.
        outputs: Those that follow, as the target. With 0 the target is the input.
        stride: Fragments from one window's start to the next's.
        fraction: Keep only this leading share of the windows.
        normalize: Divide the bytes by 255.
    """

    batch_size: int = 32
    inputs: int = 10
    outputs: int = 10
    stride: int = 1
    fraction: float = 1.0
    normalize: bool = True

    def __post_init__(self) -> None:
        for name in ("batch_size", "inputs", "stride"):
            require_count(name, getattr(self, name))
        require_count("outputs", self.outputs, least=0)
        if not 0 < self.fraction <= 1:
            raise SettingsError(f"fraction must be above 0 and at most 1, got {self.fraction!r}.")

    @classmethod
    def _fitted_to(cls, cache: Cache) -> dict[str, Any]:
        return {"inputs": 1, "outputs": 0} if len(cache) < cls.inputs + cls.outputs else {}

    def _feed(self, cache: Cache) -> Feed[WindowBatch]:
        self._require_recipe(cache, "pcap")
        return _Windows(self, cache)


class _Windows(Feed[WindowBatch]):
    def __init__(self, settings: WindowBatches, cache: Cache) -> None:
        self._settings, self._arrays, self.dataset = settings, cache._table.arrays, cache
        length = settings.inputs + settings.outputs
        whole = len(range(0, len(cache) - length + 1, settings.stride))
        self._count = math.floor(whole * Fraction(str(settings.fraction)))
        if not self._count:
            raise SettingsError(
                f"There are no windows: the cache has {len(cache):,} fragments, a window takes "
                f"{length:,}, and the fraction is {settings.fraction}."
            )

    def plan(self, seed: int, epoch: int) -> Plan:
        starts = np.arange(self._count) * self._settings.stride
        if self._settings.train:
            generator(seed, epoch).shuffle(starts)
        return Plan.in_batches_of(self._settings.batch_size, starts)

    def _frames(self, rows: Rows) -> Any:
        frames = self._arrays["data"].take(rows, axis=0)[:, :, None].astype(np.float32)
        if self._settings.normalize:
            frames /= 255
        return frames

    def build(self, rows: Rows, random: np.random.Generator) -> WindowBatch:
        settings, packets = self._settings, None
        given = rows[:, None] + np.arange(settings.inputs)
        following = rows[:, None] + settings.inputs + np.arange(settings.outputs)
        inputs = self._frames(given)
        targets = self._frames(following) if settings.outputs else inputs.copy()
        if not settings.train:
            offsets = self._arrays["packets" + OFFSETS]
            ends = zip(offsets[rows], offsets[rows + settings.inputs], strict=True)
            packets = [self._arrays["packets"][start:stop].copy() for start, stop in ends]
        labels = self._arrays["label"][given].astype(np.int64)
        return WindowBatch(rows, inputs, targets, labels, packets)
