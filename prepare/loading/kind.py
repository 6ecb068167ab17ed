"""What a kind of batch must tell the loader."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from prepare.cache.reader import Cache
from prepare.errors import SettingsError
from prepare.loading.batch import B

Rows = NDArray[np.int64]


def generator(*keys: int) -> np.random.Generator:
    """A stream of its own for each tuple of keys. A plain list would not tell (1,) from (1, 0)."""
    return np.random.default_rng(np.random.SeedSequence(keys[0], spawn_key=keys[1:]))


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise SettingsError(f"{name} must be a whole number, {least} or more, got {value!r}.")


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


@dataclass(frozen=True, kw_only=True)
class Kind(ABC, Generic[B]):
    train: bool = True

    @abstractmethod
    def _feed(self, cache: Cache) -> Feed[B]: ...

    @classmethod
    def _fitted_to(cls, cache: Cache) -> dict[str, Any]:
        """Settings that let the commands try out a cache that is too small for the defaults."""
        return {}

    def _require_recipe(self, cache: Cache, recipe: str) -> None:
        if (found := cache.manifest["recipe"]) != recipe:
            raise SettingsError(
                f"{type(self).__name__} needs a {recipe} cache, got one of {found}."
            )
