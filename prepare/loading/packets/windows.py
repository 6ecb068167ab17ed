"""Windows of consecutive fragments, as pcapAE trains on."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from prepare.cache.manifest import OFFSETS
from prepare.cache.samples import Cache
from prepare.checks import require_count
from prepare.errors import SettingsError
from prepare.kernels.jit import flat_view
from prepare.kernels.packets.windows import widen_runs
from prepare.loading.batch import Batch
from prepare.loading.kind import Feed, Kind, Plan, Rows, generator
from prepare.loading.recycler import Recycler
from prepare.messages import count_text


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

    _recipe = "pcap"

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
        return _Windows(self, cache)


class _Windows(Feed[WindowBatch]):
    def __init__(self, settings: WindowBatches, cache: Cache) -> None:
        self._settings, self._arrays, self.dataset = settings, cache._table.arrays, cache
        self._memory = Recycler(np.float32)
        length = settings.inputs + settings.outputs
        whole = len(range(0, len(cache) - length + 1, settings.stride))
        self._count = math.floor(whole * Fraction(str(settings.fraction)))
        if not self._count:
            raise SettingsError(
                f"There are no windows: the cache has {count_text(len(cache), 'fragment')}, "
                f"a window takes {length:,}, and the fraction is {settings.fraction}."
            )

    def plan(self, seed: int, epoch: int) -> Plan:
        starts = np.arange(self._count) * self._settings.stride
        if self._settings.train:
            generator(seed, epoch).shuffle(starts)
        return Plan.in_batches_of(self._settings.batch_size, starts)

    def _frames(self, starts: Rows, count: int) -> Any:
        data = self._arrays["data"]
        frames = self._memory.empty((len(starts), count, 1, *data.shape[1:]))
        divisor = np.float32(255 if self._settings.normalize else 1)
        widen_runs(flat_view(data), starts * data[0].size, divisor, frames.reshape(len(starts), -1))
        return frames

    def build(self, rows: Rows, random: np.random.Generator) -> WindowBatch:
        settings, packets = self._settings, None
        inputs = self._frames(rows, settings.inputs)
        ahead = settings.inputs if settings.outputs else 0
        targets = self._frames(rows + ahead, settings.outputs or settings.inputs)
        if not settings.train:
            offsets = self._arrays["packets" + OFFSETS]
            ends = zip(offsets[rows], offsets[rows + settings.inputs], strict=True)
            packets = [self._arrays["packets"][start:stop].copy() for start, stop in ends]
        labels = self._arrays["label"][rows[:, None] + np.arange(settings.inputs)].astype(np.int64)
        return WindowBatch(rows, inputs, targets, labels, packets)
