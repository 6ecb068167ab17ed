"""The whole conversion, as one stream: read, label, place, mask, gather, and share out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from prepare.cache.manifest import OFFSETS
from prepare.cache.table import Table
from prepare.engine.recipe import Block
from prepare.errors import DataError
from prepare.kernels.fragments import cut, tabulate
from prepare.kernels.headers import UNKNOWN_LINK
from prepare.kernels.masks import mask
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.labels import Labeller
from prepare.recipes.pcap.ledger import Ledger, count_values
from prepare.recipes.pcap.modes import MODES
from prepare.recipes.pcap.pages import InOrder, OnDisk, Page, Pieces
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.pcap.summary import why_no_fragments
from prepare.recipes.pcap.traffic import Batch, read_traffic

PAGE_BYTES = 2**22
_FRAGMENT_EXTRA_BYTES = 64  # Its other columns, which outweigh a tiny chunk.


class Stream:
    def __init__(self, settings: Settings, inputs: Inputs, scratch: Path) -> None:
        self._settings, self._inputs = settings, inputs
        self._mode = MODES[settings.mode](settings)
        self._labeller, self._ledger = Labeller(inputs), Ledger(inputs)
        self._page_fragments = max(1, PAGE_BYTES // (settings.chunk + _FRAGMENT_EXTRA_BYTES))
        self._page_bytes = size = self._page_fragments * settings.chunk
        self._pages = InOrder(size) if self._mode.in_order else OnDisk(size, scratch)
        self._written = Counter[str]()

    def blocks(self) -> Iterator[Block]:
        settings, bad = self._settings, list[tuple[str, str]]()
        if settings.needs_survey:
            for item in read_traffic(settings, self._inputs, report=True):
                if isinstance(item, Batch):
                    self._mode.survey(item)
                else:
                    bad += item.bad
                    yield item
            self._mode.end_survey()
        flows = 0
        for item in read_traffic(settings, self._inputs, report=not settings.needs_survey):
            if isinstance(item, Batch):
                yield from self._convert(item)
                flows = len(item.flow_table)
            else:
                bad += item.bad
                yield item
        matches = self._labeller.finish()
        for page in self._pages.finish():
            yield from self._share_out(page)
        self._ledger.leave_in_tail(self._mode.tail)
        counts = self._ledger.counts()
        counts |= {"flows": {"found": flows}} if settings.forms_flows else {}
        counts |= {"rule_matches": matches} if matches else {}
        if len(self._written) < len(settings.splits):
            problems = "".join(f"\n  {why}" for why in dict.fromkeys(why for _, why in bad))
            raise DataError(why_no_fragments(settings, counts, self._written) + problems)
        yield from (Block(split, None, counts=counts) for split in settings.splits)

    def _convert(self, batch: Batch) -> Iterator[Block]:
        if (labels := self._labeller.labels(batch)) is None:
            return
        places, fates = self._mode.place(batch, labels)
        self._ledger.add(batch, labels, fates)
        if self._settings.mask:
            mask(batch.data, batch.packets, batch.headers, self._settings.mask)
            unknown = (batch.headers["depth"] == UNKNOWN_LINK) & (places.spans > 0)
            self._ledger.unmasked += int(unknown.sum())
        found = cut(tuple(places), batch.first, batch.packets, labels, self._page_bytes)
        for page in self._pages.add(Pieces(batch.data, *found)):
            yield from self._share_out(page)

    def _share_out(self, page: Page) -> Iterator[Block]:
        first, side = page.number * self._page_fragments, self._settings.side
        count = min(self._page_fragments, self._mode.fragments - first)
        if count <= 0:  # It holds only the tail.
            return
        labels, times, rows, offsets = tabulate(page.records, self._settings.chunk, count)
        first_packets = rows[:, 0].take(offsets[:-1], mode="clip")
        flows, sides = self._mode.assign(np.arange(first, first + count), first_packets)
        table = Table(
            {
                "data": page.data.reshape(-1, side, side)[:count],
                "label": labels,
                "time_ns": times,
                **({} if flows is None else {"flow": flows}),
                "packets": rows,
                "packets" + OFFSETS: offsets,
            }
        )
        for index, split in enumerate(self._settings.splits):
            if (chosen := sides == index).any():
                self._written[split] += int(chosen.sum())
                found = count_values(labels[chosen]).items()
                by_label = {self._inputs.label_name(label): count for label, count in found}
                yield Block(split, table.select(chosen), counts={"fragments_by_label": by_label})
