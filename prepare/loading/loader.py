"""Builds an epoch's batches in order, ahead of their use."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any, Generic

from prepare.cache.reader import Cache
from prepare.errors import SettingsError
from prepare.loading.batch import B, require_torch
from prepare.loading.kind import Kind, Plan, generator, require_count

_BATCHES_AHEAD = 2  # For each worker: one being built, and one waiting to be used.


def _in_order(build: Callable[[int], B], steps: range, workers: int) -> Generator[B, None, None]:
    if not workers:
        yield from map(build, steps)
        return
    threads = ThreadPoolExecutor(workers, "dsprep-loader")
    try:
        futures = (threads.submit(build, step) for step in steps)
        coming = deque(islice(futures, _BATCHES_AHEAD * workers - 1))
        while coming:
            coming.extend(islice(futures, 1))
            yield coming.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


class Loader(Generic[B]):
    """Iterates over one epoch's batches. A full pass moves on to the next epoch.

    A batch depends only on the seed, the epoch and its step, never on the workers.

    Args:
        cache: From `open_cache`.
        batches: The kind of batch, such as `PointBatches()`.
        seed: Give every rank the same.
        workers: Threads that build batches ahead. 0 builds each when it is asked for.
        rank: By default `$RANK`, or 0.
        world_size: By default `$WORLD_SIZE`, or 1. A rank takes one batch in so many.
        tensors: Give PyTorch tensors, without a copy.
        pin_memory: Give tensors in pinned memory, where there is a GPU to pin it for.
    """

    def __init__(
        self,
        cache: Cache,
        batches: Kind[B],
        *,
        seed: int = 0,
        workers: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        tensors: bool = False,
        pin_memory: bool = False,
    ) -> None:
        if not isinstance(cache, Cache) or not isinstance(batches, Kind):
            raise TypeError(
                "Loader needs an open cache and a kind of batch, as in "
                f"Loader(open_cache(path), PointBatches()); got {cache!r} and {batches!r}."
            )
        self._rank = int(os.environ.get("RANK", 0)) if rank is None else rank
        self._ranks = int(os.environ.get("WORLD_SIZE", 1)) if world_size is None else world_size
        for name, value in (("seed", seed), ("workers", workers), ("rank", self._rank)):
            require_count(name, value, least=0)
        require_count("world_size", self._ranks, least=self._rank + 1)
        self._seed, self._workers, self._train = seed, workers, batches.train
        self._torch = require_torch() if tensors or pin_memory else None
        self._pins = pin_memory and require_torch().cuda.is_available()
        # A thread's current GPU is the first, where pinning would open a context for every rank.
        self._gpu = require_torch().cuda.current_device() if self._pins else None
        self._feed = batches._feed(cache)
        self._planned: tuple[int, Plan] | None = None
        self._epoch = self._step = 0
        self._resumes = False  # Whether the next pass starts at `_step`, and not at 0.

    @property
    def dataset(self) -> Any:
        """The cache; for point batches, what KPConv's trainer reads from its dataset."""
        return self._feed.dataset

    def __len__(self) -> int:
        """The current epoch's number of batches, for this rank."""
        return len(self._steps(self._plan()))

    def set_epoch(self, epoch: int) -> None:
        """A state that was loaded for this same epoch keeps its step."""
        require_count("epoch", epoch, least=0)
        if not (self._resumes and epoch == self._epoch):
            self._epoch, self._step = int(epoch), 0

    def state_dict(self) -> dict[str, int]:
        """The epoch, and how many of its batches have been given."""
        return {"epoch": self._epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next pass gives the rest of that epoch."""
        for name in ("epoch", "step"):
            require_count(name, state[name], least=0)
        self._epoch, self._step, self._resumes = int(state["epoch"]), int(state["step"]), True

    def __iter__(self) -> Iterator[B]:
        epoch, plan = self._epoch, self._plan()
        first, steps = self._step if self._resumes else 0, self._steps(plan)
        if self._train and not steps:
            raise SettingsError(
                f"The epoch has fewer batches ({len(plan)}) than there are ranks ({self._ranks}). "
                "Make the batches smaller."
            )
        self._step, self._resumes = first, False

        def build(step: int) -> B:
            batch = self._feed.build(plan[step], generator(self._seed, epoch, step))
            if self._pins:
                with require_torch().cuda.device(self._gpu):
                    return batch.pin_memory()
            return batch.to("cpu") if self._torch else batch

        with closing(_in_order(build, steps[first:], self._workers)) as batches:
            for given, batch in enumerate(batches, first + 1):
                if self._epoch == epoch and not self._resumes:
                    self._step = given
                yield batch
        if self._epoch == epoch and not self._resumes:  # Unless the loop's body chose another.
            self._epoch, self._step = epoch + 1, 0

    def _plan(self) -> Plan:
        if self._planned is None or self._planned[0] != self._epoch:
            self._planned = self._epoch, self._feed.plan(self._seed, self._epoch)
        return self._planned[1]

    def _steps(self, plan: Plan) -> range:
        """Training drops the remainder, so that the ranks stay in step."""
        return range(self._rank, len(plan) - self._train * (len(plan) % self._ranks), self._ranks)
