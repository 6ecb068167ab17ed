"""What a dataset must tell the engine. A recipe never touches outputs, locks or workers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from prepare.cache.manifest import Manifest
    from prepare.cache.table import Table
    from prepare.formats.source import Member

# Writes another tool's file. The tables arrive while later parts still run; the manifest is whole
# only once they all have, so asking for it waits. It may stage companions (`cache/companions.py`).
Layout = Callable[[Path, Iterable["Table"], Callable[[], "Manifest"]], None]


@dataclass(frozen=True)
class Split:
    """What one split is made from. A recipe adds what its `plan` needs in a subclass."""

    name: str
    files: Sequence[Member]  # Everything it depends on, and all that is fingerprinted.
    class_names: Sequence[str]


@dataclass(frozen=True)
class Part:
    """A picklable piece of work. A recipe adds what its `convert` needs in a subclass."""

    splits: tuple[str, ...]  # The splits that its blocks may belong to.
    source_bytes: int  # Its share of the progress.
    output_bytes: int  # A low estimate: a run is refused if even this much does not fit.


@dataclass(frozen=True)
class Block:
    """Some tens of megabytes of one split's samples, with what was learnt in converting them."""

    split: str
    table: Table | None  # None if it has no good samples.
    source_bytes: int = 0  # How far it advances the progress within its part.
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # Added up by group.
    notes: Sequence[tuple[str, str]] = ()  # (kind of oddity, sample's name)
    bad: Sequence[tuple[str, str]] = ()  # (sample's name, what is wrong and where)


def cut(sizes: Sequence[int], most_files: int, most_bytes: int) -> Iterator[tuple[slice, int]]:
    """Files in runs that each make a part, and the bytes of each run."""
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if end - start == most_files or total >= most_bytes or end == len(sizes):
            yield slice(start, end), total
            start, total = end, 0


S = TypeVar("S", bound=Split)
P = TypeVar("P", bound=Part)


class Recipe(ABC, Generic[S, P]):
    """A dataset's settings, as a frozen dataclass, and the three steps that convert it."""

    name: ClassVar[str]
    # The largest column, which is written while parts still run: the first that a split has.
    bulk: ClassVar[tuple[str, ...]]
    formats: tuple[str, ...]

    @property
    def version(self) -> int:
        """Raise it whenever the same source and settings should give other data: caches rebuild."""
        return 1

    @abstractmethod
    def find(self, sources: Sequence[Path]) -> tuple[Path, Sequence[S]]:
        """The default output folder and the splits. Cheap: an up-to-date run does only this."""

    @abstractmethod
    def plan(self, splits: Sequence[S]) -> Sequence[P]:
        """Cut these splits into parts, by the source alone and never by the number of workers."""

    @abstractmethod
    def convert(self, part: P, scratch: Path) -> Generator[Block, None, None]:
        """Yield the part's samples in order. Their number need not be known in advance.

        For what does not fit in memory, it may create the folder `scratch`, on the output's disk.
        """

    @abstractmethod
    def settings(self, split: S) -> dict[str, Any]:
        """The settings that decide a split's data, as JSON values."""

    @abstractmethod
    def file_name(self, split: S, format: str) -> str:
        """An output's path within the output folder."""

    def layout(self, split: S, format: str, folder: Path) -> Layout:
        """The writer of a format other than ours, for an output that will lie in `folder`."""
        raise KeyError(format)

    def warm_ups(self, part: P) -> Sequence[Callable[[], None]]:
        """Calls that each compile other kernels, side by side, before every worker needs them."""
        return ()

    def encoded(self) -> dict[str, str]:
        """The ragged columns that hold image files, each with its kind (see `Manifest`)."""
        return {}

    def details(self, split: S, counts: dict[str, dict[str, int]]) -> dict[str, Any]:
        """More for a split's manifest, from its counts. It may take out those that it uses up."""
        return {}

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        """Lines that sum up a run, from one manifest of each split."""
        return ()

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        """What the user should know about an output that was just written."""
        return ()
