"""Builds an epoch's batches in order, ahead of their use."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from prepare.cache.samples import Cache
from prepare.checks import require_choice, require_count, require_flags
from prepare.errors import SettingsError
from prepare.loading.batch import B, as_numpy, require_torch
from prepare.loading.kind import Kind, Plan, Weights, generator
from prepare.loading.state import describe, require_fit
from prepare.messages import log
from prepare.prefetch import in_order

_BATCHES_AHEAD = 2  # For each worker: one being built, and one waiting to be used.


def _place_in_the_group() -> tuple[int, int] | None:
    """The rank and the world's size, if PyTorch has a process group by now."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return None


def _checked_weights(given: ArrayLike | None, cache: Cache) -> Weights | None:
    if given is None:
        return None
    if isinstance(given, str):
        require_choice("weights", given, ["balanced"])
        if (form := cache._forms.get("label")) is None or form.shape or "float" in form.dtype:
            raise SettingsError("weights='balanced' needs a column 'label', with one class a row.")
        _, classes, counts = np.unique(
            cache._whole("label"), return_inverse=True, return_counts=True
        )
        return np.asarray(1 / counts[classes])
    if isinstance(given, Mapping):
        raise SettingsError("weights must have a number for each row, and not for each class.")
    weights = np.array(as_numpy(given), np.float64)
    if weights.shape != (len(cache),) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise SettingsError(
            f"weights must be {len(cache):,} finite numbers, one a row: 0 or more, and not all 0. "
            f"Got the shape {weights.shape}."
        )
    return weights


class _Sampler:
    """Lightning names each epoch through this, and so shows that it runs the loop."""

    def __init__(self, loader: "Loader[Any]") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # It asks for the length only once, and it casts tensors but passes over arrays.
        self._loader._has_one_length = True
        self._loader._tensors = self._loader._tensors or "torch" in sys.modules
        self._loader.set_epoch(epoch)


class Loader(Generic[B]):
    """Iterates over one epoch's batches. A full pass moves on to the next epoch.

    A batch depends only on the seed, the epoch and its step, never on the workers.

    Args:
        cache: From `open_cache`.
        batches: The kind of batch, such as `PointBatches()`.
        seed: Give every rank the same.
        workers: Threads that build batches ahead. 0 builds each when it is asked for.
        rank: By default that of PyTorch's process group when the loader is used, or `$RANK`, or 0.
        world_size: Likewise. A rank takes one batch in so many, and 1 gives all to each.
        tensors: Give PyTorch tensors, without a copy.
        pin_memory: Give tensors in pinned memory, where there is a GPU to pin it for.
        weights: One a row, by which training draws with replacement. "balanced" draws the classes
            of `label` equally often.
    """

    batch_sampler = None  # Lightning expects this beside `sampler`.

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
        weights: ArrayLike | None = None,
    ) -> None:
        if not isinstance(cache, Cache) or not isinstance(batches, Kind):
            raise TypeError(
                "Loader needs an open cache and a kind of batch, as in "
                f"Loader(open_cache(path), PointBatches()); got {cache!r} and {batches!r}."
            )
        require_flags(batches)
        for name, value in (("seed", seed), ("workers", workers), ("rank", rank or 0)):
            require_count(name, value, least=0)
        require_count("world_size", 1 if world_size is None else world_size)
        self._given_place = rank, world_size
        self._usual_place = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self._usual_place = _place_in_the_group() or self._usual_place
        if world_size is not None:
            self._place()
        self._seed, self._workers, self._train = seed, workers, batches.train
        self._tensors, self._gpu = tensors or pin_memory, None
        if self._tensors:
            require_torch()
        if pin_memory and require_torch().cuda.is_available():
            # A thread's current GPU is the first, where pinning would open a context for each rank.
            self._gpu = require_torch().cuda.current_device()
        batches._require_suitable(cache)
        self._feed = batches._feed(cache)
        self._weights = _checked_weights(weights, cache)
        self._description = describe(batches, seed, cache._identity, self._weights)
        self._has_one_length, self._first_length = False, 0
        self._planned: tuple[int, Plan] | None = None
        self._epoch = self._start = self._step = 0  # A pass begins at `_start`.
        self._move = 0  # Counts changes of place, so that an older pass leaves a newer one alone.

    @property
    def dataset(self) -> Any:
        """The cache; for point batches, what KPConv's trainer reads from its dataset."""
        return self._feed.dataset

    @property
    def sampler(self) -> _Sampler:
        """For Lightning, which calls its `set_epoch`."""
        return _Sampler(self)

    def torch(self, **options: Any) -> Any:
        """The same batches as a `torch.utils.data.DataLoader`, for tools such as Accelerate.

        `options` are `DataLoader`'s, such as `num_workers`, for a tool that rebuilds it.
        """
        require_torch()
        from prepare.loading.torch_loader import TorchLoader

        return TorchLoader(self, **options)

    def __len__(self) -> int:
        """The current epoch's number of batches, for this rank."""
        return len(self._steps(self._plan(self._epoch)))

    def set_epoch(self, epoch: int) -> None:
        """A state that was loaded for this same epoch keeps its step."""
        require_count("epoch", epoch, least=0)
        self._go_to(int(epoch), self._start if epoch == self._epoch else 0)

    def state_dict(self) -> dict[str, Any]:
        """The epoch, how many of its batches have been given, and what they depend on."""
        place = {"epoch": self._epoch, "step": self._step, "steps": len(self)}
        return place | {"has_one_length": self._has_one_length} | deepcopy(self._described())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass gives the rest of that epoch. A state of another run is refused."""
        for name in ("epoch", "step"):
            require_count(f"The state's {name}", state.get(name), least=0)
        epoch, step = int(state["epoch"]), int(state["step"])
        is_over = step == state.get("steps")
        require_fit(state, self._described(), is_mid_epoch=step > 0 and not is_over)
        self._has_one_length = self._has_one_length or state.get("has_one_length", False)
        count = len(self._steps(self._plan(epoch)))
        if step > count and not is_over:
            raise SettingsError(
                f"The state is at step {step}, and the epoch has {count} batches. Resume with the "
                "same seed, settings and world_size."
            )
        self._go_to(epoch, count if is_over else step)

    def _described(self) -> dict[str, Any]:
        return self._description | {"world_size": self._place()[1]}

    def __iter__(self) -> Iterator[B]:
        if self._step > self._start:
            self._leave_pass()
        epoch, plan = self._epoch, self._plan(self._epoch)
        steps, own = self._steps(plan), self._go_to(epoch, self._start)
        if self._train and not steps:
            raise SettingsError(
                f"The epoch has fewer batches ({len(plan)}) than there are ranks "
                f"({self._place()[1]}). Make the batches smaller."
            )
        jobs = (partial(self._build, epoch, plan, step) for step in steps[self._start :])
        try:
            with closing(
                in_order(jobs, self._workers, _BATCHES_AHEAD * self._workers - 1)
            ) as batches:
                for batch in batches:
                    if self._move == own:  # Unless the loop's body went elsewhere.
                        self._step += 1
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
        self._epoch = epoch
        self._start = step
        self._step = step
        self._move += 1
        return self._move

    def _build(self, epoch: int, plan: Plan, step: int) -> B:
        batch = self._feed.build(plan[step % len(plan)], generator(self._seed, epoch, step))
        if self._gpu is not None:
            with require_torch().cuda.device(self._gpu):
                return batch.pin_memory()
        return batch.to("cpu") if self._tensors else batch

    def _place(self) -> tuple[int, int]:
        """The rank and the world's size. Scripts often make a loader before the process group."""
        rank, ranks = self._given_place
        usual = _place_in_the_group() or self._usual_place
        if ranks is None:
            ranks = usual[1]
        if rank is None:
            rank = usual[0] if ranks > 1 else 0
        if rank >= ranks:
            raise SettingsError(f"rank must be below world_size, {ranks}, got {rank}.")
        return int(rank), int(ranks)

    def _plan(self, epoch: int) -> Plan:
        if self._planned is None or self._planned[0] != epoch:
            self._planned = epoch, self._feed.plan(self._seed, epoch, self._weights)
        return self._planned[1]

    def _count(self, plan: Plan) -> int:
        """Of all ranks' steps. With one length, an epoch is cut, or goes round to its start."""
        if not self._has_one_length:
            return len(plan)
        if not self._first_length:
            self._first_length = len(self._feed.plan(self._seed, 0, self._weights))
        return self._first_length

    def _steps(self, plan: Plan) -> range:
        """Training drops the remainder, so that the ranks stay in step."""
        rank, ranks = self._place()
        count = self._count(plan)
        return range(rank, count - count % ranks if self._train else count, ranks)
