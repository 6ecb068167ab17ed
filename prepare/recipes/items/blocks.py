"""Calls a user's function on a part's items, and gathers its samples into blocks."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from prepare.cache.table import Table
from prepare.engine.recipe import BAD_SAMPLES_SHOWN, Block, Blocks, disagreement
from prepare.errors import DataError
from prepare.formats.source import UNREADABLE
from prepare.kernels.counting import count_values
from prepare.messages import count_text
from prepare.recipes.items.columns import Value, as_table, checked_values, require_usable_names
from prepare.recipes.items.convert import Items
from prepare.recipes.items.paths import from_folder, item_text
from prepare.recipes.items.settings import Settings

_BLOCK_BYTES = 2**24
_MOST_BLOCK_BYTES = 2**26  # Only past this does a block end within an item, which may yet fail.
_VALUE_BYTES = 200  # What Python takes to hold one.
_COLUMNS = "the set of columns"


def _image_notes(data: bytes, column: str) -> list[str]:
    from prepare.formats.images.photo import Photo

    return Photo(data, f"column {column!r}").check()


class _Gathered:
    """The samples on their way into the next block."""

    def __init__(self, part: Items, settings: Settings) -> None:
        self._part = part
        self._settings = settings
        self._split = part.splits[0]
        self._columns: Mapping[str, object] = {}
        self._forms: dict[str, object] = {}
        self._claims: dict[str, tuple[str, str]] = {}
        self.samples: list[dict[str, Value]] = []
        self.notes: list[tuple[str, str]] = []
        self.size = self.items_done = 0
        self._bad: list[tuple[str, str]] = []
        self._cause: BaseException | None = None

    def name_of(self, index: int) -> str:
        text = item_text(self._part.items[index], self._part.root)
        return f"{self._split} item {self._part.first + index}, {text}"

    def _claim(self, subject: str, value: str, index: int) -> None:
        claim = value, self.name_of(index)
        if (first := self._claims.setdefault(subject, claim))[0] != value:
            raise disagreement(subject, first, claim)

    @property
    def has_bad_enough(self) -> bool:
        return len(self._bad) >= BAD_SAMPLES_SHOWN

    def add(self, sample: dict[str, Value], notes: list[str], index: int) -> None:
        self._require_alike(sample, index)
        self.samples.append(sample)
        self.notes += [(kind, self.name_of(index)) for kind in notes]
        self.size += sum(len(value.data) + _VALUE_BYTES for value in sample.values())

    def _require_alike(self, sample: dict[str, Value], index: int) -> None:
        if sample.keys() != self._columns.keys():
            self._claim(_COLUMNS, str(sorted(map(str, sample))), index)
            require_usable_names(sample, self._settings, self.name_of(index))
            self._columns = dict.fromkeys(sample)
        for name, value in sample.items():
            # Rows that are absent have no type, so `[]` fits any ragged column of numbers.
            form = value.form if value.rows else self._forms.get(name)
            if form != self._forms.get(name) or (not value.rows and isinstance(form, str)):
                self._claim(f"column {name!r}", str(value.form), index)
                self._forms[name] = form

    def add_bad(self, index: int, bad: Exception, kept: int) -> None:
        name = self.name_of(index)
        root = self._part.root
        problem = str(bad)
        error = bad.__cause__
        reason = f"{name}: {problem.replace(root, '') if len(root) > 1 else problem}"
        if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
            file = os.path.abspath(error.filename)
            if root and file.startswith(root) and error.strerror:  # A later run tries it again.
                reason = f"{file.removeprefix(root)}{UNREADABLE}{error.strerror}), for {name}"
        if kept:
            reason += f". Its first {count_text(kept, 'sample')} came before that"
        self._bad.append((name, reason))
        self._cause = self._cause or error

    def _class_counts(self, table: Table) -> dict[str, dict[str, int]]:
        labels = table.arrays.get("label")
        names = dict(enumerate(self._settings.class_names))
        if not names or labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu":
            return {}
        found = count_values(labels).items()
        return {"classes": {names.get(label, str(label)): count for label, count in found}}

    def take_block(self) -> Block:
        table = as_table(self.samples) if self.samples else None
        counts = self._class_counts(table) if table else {}
        block = Block(
            self._split,
            table,
            source_bytes=self.items_done,
            counts=counts,
            notes=self.notes,
            bad=self._bad,
            cause=self._cause,
            claims=dict(self._claims),
        )
        self.samples = []
        self.notes = []
        self._bad = []
        self._cause = None
        self.size = self.items_done = 0
        return block


class _BadItem(Exception):
    """Its cause, if it has one, came from the user's function."""


def _results(call: Callable[[object], object], item: object) -> Iterator[object]:
    try:
        result = call(item)
        yield from result if isinstance(result, Iterator | list) else [result]
    except MemoryError:
        raise
    except Exception as error:
        raise _BadItem(f"{type(error).__name__}: {error}") from error


def _checked(result: object, settings: Settings) -> tuple[dict[str, Value], list[str]]:
    """A sample, and the kinds of note that its images need."""
    try:
        sample = checked_values(result, settings)
        images = [name for name in settings.images if name in sample]
        return sample, [note for name in images for note in _image_notes(sample[name].data, name)]
    except DataError as error:
        raise _BadItem(str(error)) from None


def make_blocks(part: Items, settings: Settings) -> Blocks:
    call = partial(settings.function, **from_folder(settings.settings or {}, part.folder))
    gathered = _Gathered(part, settings)
    for index, item in enumerate(from_folder(list(part.items), part.folder)):
        start, kept = len(gathered.samples), 0  # Of this item's samples: here, and in past blocks.
        try:
            for result in _results(call, item):
                if result is not None:
                    gathered.add(*_checked(result, settings), index)
                if gathered.size >= _MOST_BLOCK_BYTES:
                    start, kept = 0, kept + len(gathered.samples) - start
                    yield gathered.take_block()
        except _BadItem as error:
            del gathered.samples[start:]
            gathered.add_bad(index, error, kept)
        gathered.items_done += 1
        if gathered.size >= _BLOCK_BYTES or (
            settings.on_error == "fail" and gathered.has_bad_enough
        ):
            yield gathered.take_block()
    yield gathered.take_block()
