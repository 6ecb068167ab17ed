"""A `Loader` as PyTorch's `DataLoader`.

Iterating over it just runs the loader. Accelerate instead rebuilds it from its `dataset` and its
`batch_sampler`, and deals the batches out itself. So those two describe all ranks' batches, as
lists of tickets with one for each sample.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import cuda
from torch.utils.data import DataLoader

from prepare.cache.table import Array
from prepare.errors import SettingsError
from prepare.loading.batch import Batch
from prepare.loading.kind import Feed, Plan, generator

if TYPE_CHECKING:
    from prepare.loading.loader import Loader

_PEEK_BATCHES = 2  # Of each rank. Accelerate fetches one more than it gives.


class _Ticket(NamedTuple):
    epoch: int
    step: int
    rows: Array


class _Tickets:
    """The batch sampler. Accelerate takes a list of another length for the end of the epoch.

    So a training batch has `batch_size` tickets, each for all of its rows. In evaluation a ticket
    is one row, since the last batches are filled up with repeats, which are later counted off.
    """

    def __init__(self, loader: Loader[Any]) -> None:
        self._loader = loader
        self.batch_size = loader._feed.batch_size
        self.drop_last = loader._train
        self._asked, self._shift = 0, 0  # Their sum is the epoch.
        self._last_asked: int | None = None
        self._named: int | None = None
        self._was_cut_short = False

    @property
    def sampler(self) -> _Tickets:
        return self

    def set_epoch(self, epoch: int) -> None:
        self._asked = self._named = epoch

    def take_named_epoch(self) -> int | None:
        """For a trainer that names epochs here, but does not rebuild the `DataLoader`."""
        named, self._named = self._named, None
        return named

    def _coming(self) -> tuple[int, int]:
        """The next pass's epoch, and its first step."""
        loader = self._loader
        if self._last_asked is None:  # The loader may have been given a state.
            if self._asked in (0, loader._epoch):
                return loader._epoch, loader._start * loader._place()[1]
            return self._asked, 0
        if self._asked < self._last_asked:
            return self._asked, 0
        # Accelerate counts only whole passes, and so would repeat one that was cut short.
        is_repeat = self._was_cut_short and self._asked == self._last_asked and loader._train
        return self._asked + self._shift + (1 if is_repeat else 0), 0

    def plan(self) -> Plan:
        plan = self._loader._plan(self._coming()[0])
        return plan if self._loader._train else Plan.in_batches_of(self.batch_size, plan.rows)

    def __len__(self) -> int:
        return len(self.plan()) - self._coming()[1]

    def __iter__(self) -> Iterator[list[_Ticket]]:
        epoch, start = self._coming()
        plan = self.plan()
        asked = self._asked
        peek = _PEEK_BATCHES * self._loader._place()[1]
        for step in range(start, len(plan)):
            if step - start == peek:
                self._note(asked, epoch, was_cut_short=True)
            rows = plan[step]
            if self._loader._train:
                yield [_Ticket(epoch, step, rows)] * self.batch_size
            else:
                yield [_Ticket(epoch, step, rows[n : n + 1]) for n in range(len(rows))]
        self._note(asked, epoch, was_cut_short=False)

    def _note(self, asked: int, epoch: int, was_cut_short: bool) -> None:
        self._last_asked = asked
        self._shift = epoch - asked
        self._was_cut_short = was_cut_short


class _Samples:
    """The dataset."""

    def __init__(self, loader: Loader[Any], tickets: _Tickets) -> None:
        self._feed: Feed[Batch] = loader._feed
        self._seed, self._train, self._tickets = loader._seed, loader._train, tickets

    def __len__(self) -> int:
        return len(self._tickets.plan().rows)

    def set_epoch(self, epoch: int) -> None:
        self._tickets.set_epoch(epoch)

    def __getitems__(self, tickets: Sequence[_Ticket]) -> Batch:
        epoch, step, rows = tickets[0]
        if not self._train:
            rows = np.concatenate([ticket.rows for ticket in tickets])
        elif len(tickets) != self._feed.batch_size:
            raise SettingsError("A batch cannot be split among ranks. Pass split_batches=False.")
        return self._feed.build(rows, generator(self._seed, epoch, step))


def _as_tensors(batch: Batch) -> Batch:
    return batch.to("cpu")


class TorchLoader(DataLoader):  # type: ignore[misc]
    def __init__(self, loader: Loader[Any], **options: Any) -> None:
        tickets = _Tickets(loader)
        dataset = _Samples(loader, tickets)
        super().__init__(dataset, batch_sampler=tickets, collate_fn=_as_tensors, **options)
        object.__setattr__(self, "drop_last", loader._train)  # It is no argument beside a sampler.
        self._loader = loader
        self.set_epoch = loader.set_epoch
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        if (epoch := self.batch_sampler.take_named_epoch()) is not None:
            self._loader.set_epoch(epoch)
        for batch in self._loader:
            yield (
                batch.pin_memory()
                if self.pin_memory and cuda.is_available()
                else _as_tensors(batch)
            )
