"""Builds an epoch's batches in order, ahead of their use."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Generic

from prepare.cache.samples import Cache
from prepare.checks import require_count, require_flags
from prepare.errors import SettingsError
from prepare.loading.batch import B, require_torch
from prepare.loading.kind import Kind, Plan, generator
from prepare.messages import log
from prepare.prefetch import in_order

_BATCHES_AHEAD = 2  # For each worker: one being built, and one waiting to be used.


def _place_in_the_job() -> tuple[int, int]:
    """The rank and the world's size. `torch.multiprocessing.spawn` sets only the process group."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


class Loader(Generic[B]):
    """Iterates over one epoch's batches. A full pass moves on to the next epoch.

    A batch depends only on the seed, the epoch and its step, never on the workers.

    Args:
        cache: From `open_cache`.
        batches: The kind of batch, such as `PointBatches()`.
        seed: Give every rank the same.
        workers: Threads that build batches ahead. 0 builds each when it is asked for.
        rank: By default that of PyTorch's process group, or `$RANK`, or 0.
        world_size: Likewise. A rank takes one batch in so many, and 1 gives all to each.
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
        require_flags(batches)
        usual_rank, usual_ranks = _place_in_the_job()
        self._ranks = usual_ranks if world_size is None else world_size
        self._rank = (usual_rank if self._ranks != 1 else 0) if rank is None else rank
        for name, value in (("seed", seed), ("workers", workers), ("rank", self._rank)):
            require_count(name, value, least=0)
        require_count("world_size", self._ranks)
        if self._rank >= self._ranks:
            raise SettingsError(f"rank must be below world_size, {self._ranks}, got {self._rank}.")
        self._seed, self._workers, self._train = seed, workers, batches.train
        self._tensors, self._gpu = tensors or pin_memory, None
        if self._tensors:
            require_torch()
        if pin_memory and require_torch().cuda.is_available():
            # A thread's current GPU is the first, where pinning would open a context for each rank.
            self._gpu = require_torch().cuda.current_device()
        batches._require_suitable(cache)
        self._feed = batches._feed(cache)
        self._planned: tuple[int, Plan] | None = None
        self._epoch = self._start = self._step = 0  # A pass begins at `_start`.
        self._move = 0  # Counts changes of place, so that an older pass leaves a newer one alone.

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
        self._go_to(int(epoch), self._start if epoch == self._epoch else 0)

    def state_dict(self) -> dict[str, int]:
        """The epoch, and how many of its batches have been given."""
        return {"epoch": self._epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next pass gives the rest of that epoch."""
        for name in ("epoch", "step"):
            require_count(f"The state's {name}", state.get(name), least=0)
        epoch, step = int(state["epoch"]), int(state["step"])
        if step > (count := len(self._steps(self._feed.plan(self._seed, epoch)))):
            raise SettingsError(
                f"The state is at step {step}, and the epoch has {count} batches. Resume with the "
                "same seed, settings and world_size."
            )
        self._go_to(epoch, step)

    def __iter__(self) -> Iterator[B]:
        if self._step > self._start:
            self._leave_pass()
        epoch, plan = self._epoch, self._plan()
        steps, own = self._steps(plan), self._go_to(epoch, self._start)
        if self._train and not steps:
            raise SettingsError(
                f"The epoch has fewer batches ({len(plan)}) than there are ranks ({self._ranks}). "
                "Make the batches smaller."
            )
        jobs = (partial(self._build, epoch, plan, step) for step in steps[self._start :])
        try:
            with closing(
                in_order(jobs, self._workers, _BATCHES_AHEAD * self._workers - 1)
            ) as batches:
                for batch in batches:
                    self._step += self._move == own  # Unless the loop's body went elsewhere.
                    yield batch
        finally:  # `zip` and `islice` take the last batch, and never ask for more.
            if self._move == own and self._step == len(steps):
                self._go_to(epoch + 1, 0)

    def _leave_pass(self) -> None:
        """A new pass begins while the last has not ended."""
        if self._step == len(self):
            self._go_to(self._epoch + 1, 0)
        elif self._train and self._step > self._start + 1:  # More than a peek.
            log.warning(
                "Epoch %d starts again with the same batches, since its last pass was left early. "
                "Call set_epoch() to move on.",
                self._epoch,
            )

    def _go_to(self, epoch: int, step: int) -> int:
        self._epoch, self._start, self._step, self._move = epoch, step, step, self._move + 1
        return self._move

    def _build(self, epoch: int, plan: Plan, step: int) -> B:
        batch = self._feed.build(plan[step], generator(self._seed, epoch, step))
        if self._gpu is not None:
            with require_torch().cuda.device(self._gpu):
                return batch.pin_memory()
        return batch.to("cpu") if self._tensors else batch

    def _plan(self) -> Plan:
        if self._planned is None or self._planned[0] != self._epoch:
            self._planned = self._epoch, self._feed.plan(self._seed, self._epoch)
        return self._planned[1]

    def _steps(self, plan: Plan) -> range:
        """Training drops the remainder, so that the ranks stay in step."""
        return range(self._rank, len(plan) - self._train * (len(plan) % self._ranks), self._ranks)
