"""What a kind of batch must tell the loader."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

import numpy as np
from numpy.typing import NDArray

from prepare.cache.samples import Cache
from prepare.errors import SettingsError
from prepare.loading.batch import B
from prepare.messages import count_text

Rows = NDArray[np.int64]


def generator(*keys: int) -> np.random.Generator:
    """A stream of its own for each tuple of keys. A plain list would not tell (1,) from (1, 0)."""
    return np.random.default_rng(np.random.SeedSequence(keys[0], spawn_key=keys[1:]))


@dataclass(frozen=True)
class Plan:
    """An epoch: step `s` takes `rows[bounds[s] : bounds[s + 1]]`."""

    rows: Rows
    bounds: Rows

    @classmethod
    def in_batches_of(cls, size: int, rows: Rows) -> "Plan":
        return cls(rows, np.append(np.arange(0, len(rows), size), len(rows)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, step: int) -> Rows:
        return self.rows[self.bounds[step] : self.bounds[step + 1]].copy()


class Feed(ABC, Generic[B]):
    """A kind of batch, applied to one cache."""

    dataset: object  # What `loader.dataset` gives.

    @abstractmethod
    def plan(self, seed: int, epoch: int) -> Plan:
        """It may depend on nothing else, so that every rank and every resumed run agree."""

    @abstractmethod
    def build(self, rows: Rows, random: np.random.Generator) -> B:
        """Several threads call it at once. The batch shares no memory with anything."""


class ShuffledFeed(Feed[B]):
    """Batches of one size. Training shuffles the samples, and drops an incomplete batch."""

    def __init__(self, cache: Cache, batch_size: int, train: bool, keeps_all: bool = False) -> None:
        self._cache, self._batch_size, self._train, self.dataset = cache, batch_size, train, cache
        self._count = len(cache) - (len(cache) % batch_size if train and not keeps_all else 0)
        if not self._count:
            samples = count_text(len(cache), "sample")
            raise SettingsError(f"batch_size is {batch_size}, and the cache has only {samples}.")

    def plan(self, seed: int, epoch: int) -> Plan:
        count = len(self._cache)
        rows = generator(seed, epoch).permutation(count) if self._train else np.arange(count)
        return Plan.in_batches_of(self._batch_size, rows[: self._count])


@dataclass(frozen=True, kw_only=True)
class Kind(ABC, Generic[B]):
    _recipe: ClassVar[str]
    _column: ClassVar[str | None] = None  # Tells its caches from the recipe's others.

    train: bool = True

    @abstractmethod
    def _feed(self, cache: Cache) -> Feed[B]: ...

    @classmethod
    def _fitted_to(cls, cache: Cache) -> dict[str, Any]:
        """Settings that let the commands try out a cache that the defaults do not fit."""
        return {}

    @classmethod
    def _suits(cls, cache: Cache) -> bool:
        manifest = cache.manifest
        return manifest["recipe"] == cls._recipe and cls._column in (None, *manifest["columns"])

    def _require_suitable(self, cache: Cache) -> None:
        if not self._suits(cache):
            found = cache.manifest["recipe"]
            problem = f", got one of {found}."
            if found == self._recipe:
                problem = f" with the column {self._column!r}. Use the other kind of batch."
            raise SettingsError(f"{type(self).__name__} needs a {self._recipe} cache{problem}")
