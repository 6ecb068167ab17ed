"""Builds an epoch's batches in order, ahead of their use."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from copy import deepcopy
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from prepare.cache.samples import Cache
from prepare.checks import require_choice, require_count, require_flags
from prepare.errors import SettingsError
from prepare.loading.batch import B, as_numpy, require_torch
from prepare.loading.kind import Kind, Weights, generator
from prepare.loading.passes import Pass, Position
from prepare.loading.plan import Deal, Plan, deal_for_evaluation, deal_for_training
from prepare.loading.ranks import Place, usual_place
from prepare.loading.state import describe, require_fit
from prepare.loading.under_lightning import recount_steps, running_trainer
from prepare.messages import log
from prepare.prefetch import in_order

_BATCHES_AHEAD = 2  # For each worker: one being built, and one waiting to be used.
_ALL_SAMPLES = 2**53  # More than any epoch has.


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


class Loader(Generic[B]):
    """Iterates over one epoch's batches. Each new loop moves on to the next epoch.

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
        if world_size is not None:
            self._place()
        self._seed, self._workers, self._train = seed, workers, batches.train
        self._tensors, self._pins = tensors or pin_memory, pin_memory
        if self._tensors:
            require_torch()
        batches._require_suitable(cache)
        self._feed = batches._feed(cache)
        self._weights = _checked_weights(weights, cache)
        self._description = describe(batches, seed, cache._identity, self._weights)
        self._planned: tuple[tuple[int, int], Plan] | None = None
        self._pass = Pass(Position(epoch=0))  # The latest, which may not have begun.
        self._is_a_trainers = False  # Whether epochs are named through `sampler`.
        self._has_warned = False

    @property
    def dataset(self) -> Any:
        """The cache; for point batches, what KPConv's trainer reads from its dataset."""
        return self._feed.dataset

    @property
    def sampler(self) -> Any:
        """For Lightning, which calls its `set_epoch`."""
        if not sys.modules.get("torch"):
            return SimpleNamespace(set_epoch=self.set_epoch)
        from prepare.loading.torch_loader import Sampler

        return Sampler(self._set_trainers_epoch)

    def torch(self, **options: Any) -> Any:
        """The same batches as a `torch.utils.data.DataLoader`, for tools such as Accelerate.

        `options` are `DataLoader`'s, such as `num_workers`, for a tool that rebuilds it.
        """
        require_torch()
        from prepare.loading.torch_loader import as_data_loader

        return as_data_loader(self, options)

    def __len__(self) -> int:
        """The current epoch's number of batches, for this rank."""
        return len(self._deal(self._current().start._replace(samples=0)).turns)

    def set_epoch(self, epoch: int) -> None:
        """A state that was loaded for this same epoch keeps its step."""
        require_count("epoch", epoch, least=0)
        start = self._coming().start
        is_loaded = start.epoch == epoch and start.samples > 0
        self._pass = Pass(start if is_loaded else Position(int(epoch)))

    def state_dict(self) -> dict[str, Any]:
        """The epoch, how many of its batches have been given, and what they depend on."""
        moves_on = self._pass.has_ended and not self._trainer()  # A trainer names the next epoch.
        position = (self._coming() if moves_on else self._pass).position
        step, steps = self._count_steps(position)
        counts = {"step": step, "steps": steps, "world_size": self._place().ranks}
        return position._asdict() | counts | deepcopy(self._description)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass gives the rest of that epoch. A state of another run is refused."""
        for name in ("epoch", "step"):
            require_count(f"The state's {name}", state.get(name), least=0)
        start, step = Position(int(state["epoch"]), int(state.get("lap", 0))), int(state["step"])
        samples, is_over = state.get("samples"), step == state.get("steps")
        require_fit(state, self._description, is_mid_epoch=bool(step or samples) and not is_over)
        if is_over:
            samples = _ALL_SAMPLES
        elif samples is None:
            plan, turns = self._deal(start, state.get("world_size"))
            if step > len(turns):
                raise SettingsError(
                    f"The state is at step {step}, and the epoch has {len(turns)} batches. Resume "
                    "with the same seed and settings."
                )
            samples = plan.samples_before(step * turns.step)
        start = start._replace(samples=int(samples))
        recount_steps(saved=step, now=self._count_steps(start)[0])
        self._pass = Pass(start)

    def __iter__(self) -> Iterator[B]:
        own = self._pass = self._coming()
        plan, turns = deal = self._deal(own.start)
        rank, keys, gpu = self._place().rank, self._random_keys(*own.start[:2]), self._gpu()
        if not self._train and len(plan) < len(self._plan(*own.start[:2])):
            self._warn_of_joined_batches()
        jobs = (partial(self._build, plan, keys, turn + rank, gpu) for turn in turns)
        ahead = _BATCHES_AHEAD * self._workers - 1
        with own.running(deal), closing(in_order(jobs, self._workers, ahead)) as batches:
            for batch in batches:
                own.steps += 1
                yield batch

    def _build(self, plan: Plan, keys: tuple[int, int], step: int, gpu: int | None) -> B:
        batch = self._feed.build(plan[step], generator(*keys, step))
        if gpu is not None:
            with require_torch().cuda.device(gpu):
                return batch.pin_memory()
        return batch.to("cpu") if self._tensors else batch

    def _gpu(self) -> int | None:
        """The loop's own GPU. A worker thread would pin for the first, and so open it."""
        if self._pins and require_torch().cuda.is_available():
            return int(require_torch().cuda.current_device())
        return None

    def _warn_of_joined_batches(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "A few evaluation batches are joined in pairs, so that all %d ranks take equally "
                "many steps. Batches of one sample cannot be cut smaller.",
                self._place().ranks,
            )

    def _set_trainers_epoch(self, epoch: int) -> None:
        self._is_a_trainers = self._tensors = True  # Lightning casts tensors, and not arrays.
        self.set_epoch(epoch)

    def _trainer(self) -> Any:
        """The Lightning trainer that is running this loader's loop, or None."""
        return running_trainer() if self._is_a_trainers else None

    def _coming(self) -> Pass:
        return self._pass.coming(in_laps=self._trainer() is not None)

    def _current(self) -> Pass:
        return self._pass if self._pass.is_running else self._coming()

    def _place(self) -> Place:
        """Scripts often make a loader before the process group, so it is looked up each time."""
        (rank, ranks), usual = self._given_place, usual_place()
        if ranks is None:
            ranks = usual.ranks
        if rank is None:
            rank = usual.rank if ranks > 1 else 0
        if rank >= ranks:
            raise SettingsError(f"rank must be below world_size, {ranks}, got {rank}.")
        return Place(int(rank), int(ranks))

    def _random_keys(self, epoch: int, lap: int) -> tuple[int, int]:
        """The seed and the epoch from which a pass is drawn."""
        if (trainer := self._trainer()) and trainer.overfit_batches:
            return self._seed, 0
        if lap:
            return int(generator(self._seed, epoch, lap).integers(2**63)), 0
        return self._seed, epoch

    def _plan(self, epoch: int, lap: int = 0) -> Plan:
        keys = self._random_keys(epoch, lap)
        if self._planned is None or self._planned[0] != keys:
            self._planned = keys, self._feed.plan(*keys, self._weights)
        return self._planned[1]

    @cached_property
    def _first_length(self) -> int:
        return len(self._plan(0))

    def _deal(self, start: Position, ranks: int | None = None) -> Deal:
        ranks = ranks or self._place().ranks
        # Lightning asks for the length only once, so all of its epochs get the first one's.
        length = self._first_length if running_trainer() else None
        plan = self._plan(start.epoch, start.lap)
        if length and length != len(plan):
            plan = plan.with_length(length)
        deal = deal_for_training if self._train else deal_for_evaluation
        return deal(plan, ranks, start.samples)

    def _count_steps(self, position: Position) -> tuple[int, int]:
        """How many of the epoch's steps this rank has behind it, and how many there are."""
        steps = len(self._deal(position._replace(samples=0)).turns)
        return steps - len(self._deal(position).turns), steps
