"""A `Loader` as PyTorch's `DataLoader`.

Iterating over it just runs the loader. Accelerate instead rebuilds it from its `dataset` and its
`batch_sampler`, and deals the batches out itself. So those two describe all ranks' batches, as
lists of tickets with one for each sample.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import cuda
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from prepare.cache.table import Array
from prepare.errors import SettingsError
from prepare.loading.batch import Batch
from prepare.loading.kind import generator
from prepare.loading.passes import Pass
from prepare.loading.plan import Deal, Plan, deal_for_training
from prepare.loading.ranks import usual_place

if TYPE_CHECKING:
    from prepare.loading.loader import Loader

# These options of a `DataLoader` say what its batches are, which here is up to the loader.
_BATCHING = frozenset(
    ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "collate_fn")
)


class Sampler(DistributedSampler, SequentialSampler):  # type: ignore[misc]
    """Lightning names each epoch through this. The bases keep it from swapping in its own."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch


class _Ticket(NamedTuple):
    epoch: int
    step: int
    rows: Array


class _Samples:
    """The dataset, which builds a batch from its tickets."""

    def __init__(self, loader: Loader[Any]) -> None:
        self.loader = loader
        self._undo: tuple[Pass, Pass] | None = None  # From before and after `set_epoch`.

    def set_epoch(self, epoch: int) -> None:
        before = self.loader._pass
        self.loader.set_epoch(epoch)
        self._undo = before, self.loader._pass

    def undo_last_epoch(self) -> None:
        """Accelerate begins each pass with a `set_epoch` of its own, after any of the user's.

        Its count knows nothing of a loaded state, and stands still when a loop is left early.
        """
        if self._undo and self._undo[1] is self.loader._pass:
            self.loader._pass = self._undo[0]

    def deal(self, own: Pass) -> Deal:
        """In evaluation the batches have one size, and Accelerate fills up the last turn."""
        loader, ranks = self.loader, usual_place().ranks
        plan, size = loader._plan(own.start.epoch), loader._feed.batch_size
        if loader._train:
            return deal_for_training(plan, ranks, own.start.samples)
        end = len(plan.rows)
        plan = Plan(plan.rows, np.append(np.arange(own.start.samples, end, size), end))
        return Deal(plan, range(0, len(plan), ranks))

    def __len__(self) -> int:
        plan, turns = self.deal(self.loader._current())
        return plan.samples_before(len(plan)) - plan.samples_before(turns.start)

    def __getitems__(self, tickets: Sequence[_Ticket | None]) -> Batch:
        if tickets[0] is None:
            raise StopIteration  # It reaches Accelerate in its turn, and ends the pass.
        loader, (epoch, step, rows) = self.loader, tickets[0]
        if not loader._train:
            rows = np.concatenate([ticket.rows for ticket in tickets if ticket])
        elif len(tickets) != loader._feed.batch_size:
            raise SettingsError("A batch cannot be split among ranks. Pass split_batches=False.")
        batch: Batch = loader._feed.build(rows, generator(loader._seed, epoch, step))
        return batch


class _Tickets:
    """The batch sampler. Accelerate takes a list of another length for the end of the epoch.

    So a training batch has `batch_size` tickets, each for all of its rows. In evaluation a ticket
    is one row, since the last batches are filled up with repeats, which are later counted off.
    """

    def __init__(self, samples: _Samples, batch_size: int, drop_last: bool) -> None:
        self._samples, self.batch_size, self.drop_last = samples, batch_size, drop_last
        self.prefetched = 0  # How many batches the worker processes are ahead.

    def __len__(self) -> int:
        plan, turns = self._samples.deal(self._samples.loader._current())
        return len(plan) - turns.start

    def __iter__(self) -> Iterator[Sequence[_Ticket | None]]:
        """Each request for tickets shows that the loop has come a step further.

        Accelerate asks for one batch more than it gives, and workers ask earlier still. Blank
        tickets after the last batch keep the requests coming until the loop has caught up.
        """
        self._samples.undo_last_epoch()
        loader = self._samples.loader
        own = loader._pass = loader._coming()
        plan, turns = deal = self._samples.deal(own)
        end = turns.start + len(turns) * turns.step
        with own.running(deal):
            for step in range(turns.start, min(end, len(plan))):
                own.steps = max(0, (step - turns.start) // turns.step - self.prefetched)
                yield self._tickets(own.start.epoch, step, plan[step])
            # In evaluation Accelerate would take blank tickets for the samples that it repeats.
            for to_come in range(self.prefetched if loader._train else 0, 0, -1):
                own.steps = max(0, len(turns) - to_come)
                yield from [[None] * self.batch_size] * turns.step
            own.steps = len(turns)

    def _tickets(self, epoch: int, step: int, rows: Array) -> list[_Ticket]:
        if self._samples.loader._train:
            return [_Ticket(epoch, step, rows)] * self.batch_size
        return [_Ticket(epoch, step, rows[n : n + 1]) for n in range(len(rows))]


def _as_tensors(batch: Batch) -> Batch:
    return batch.to("cpu")


class TorchLoader(DataLoader):  # type: ignore[misc]
    """To predict, Lightning makes another with samplers of its own, which are passed over."""

    def __init__(self, dataset: _Samples, **options: Any) -> None:
        loader = self._loader = dataset.loader
        options = {name: value for name, value in options.items() if name not in _BATCHING}
        tickets = _Tickets(dataset, loader._feed.batch_size, loader._train)
        super().__init__(dataset, batch_sampler=tickets, collate_fn=_as_tensors, **options)
        tickets.prefetched = self.num_workers * (self.prefetch_factor or 0)
        # Beside a batch sampler, a `DataLoader` takes neither as an argument.
        object.__setattr__(self, "drop_last", loader._train)
        object.__setattr__(self, "sampler", loader.sampler)
        self.set_epoch = loader.set_epoch
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        pins = self.pin_memory and cuda.is_available()
        for batch in self._loader:
            yield batch.pin_memory() if pins else _as_tensors(batch)


def as_data_loader(loader: Loader[Any], options: dict[str, Any]) -> TorchLoader:
    if given := _BATCHING & options.keys():
        raise SettingsError(f"torch() takes no {min(given)}: the kind of batch decides that.")
    if not options.get("in_order", True):
        raise SettingsError("torch() takes no in_order=False: a batch depends on its step.")
    return TorchLoader(_Samples(loader), **options)
