"""What a dataset must tell the engine. A recipe never touches outputs, locks or workers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from prepare.cache.manifest import Counts, Manifest
from prepare.engine.options import Options
from prepare.errors import DataError
from prepare.formats.source import Member
from prepare.messages import count_text

if TYPE_CHECKING:
    from prepare.cache.table import Table
    from prepare.engine.parts import KeptBlock

BAD_SAMPLES_SHOWN = 10  # A failing run looks for this many, so that they can be mended together.

Blocks = Generator["Block", None, None]


@dataclass(frozen=True)
class Split:
    """What one split is made from. A recipe adds what its `plan` needs in a subclass."""

    name: str
    files: Sequence[Member]  # They are fingerprinted.
    class_names: Sequence[str]
    _: KW_ONLY
    stem: str  # Its cache's name, without the suffix.
    settings: Mapping[str, Any]  # Those that decide its data, as JSON values.
    version: int = 1  # Raise it when the same source and settings should give other data.
    encoded: Mapping[str, str] = field(default_factory=dict)  # As in the manifest.
    digests: Mapping[str, str] = field(default_factory=dict)  # Of anything else it depends on.


@dataclass(frozen=True)
class Part:
    """A picklable piece of work. A recipe adds what its `convert` needs in a subclass."""

    splits: tuple[str, ...]  # The splits that its blocks may belong to.
    source_bytes: int  # Its share of the progress.
    output_bytes: int  # A low estimate: a run is refused if even this much does not fit.
    _: KW_ONLY
    memory_bytes: int = 0  # What converting it may take, if that can be much.
    seconds: float = math.inf  # Roughly, on one CPU, where the recipe can tell.
    # Calls that each compile other kernels, side by side, before every worker needs them.
    warm_ups: Sequence[Callable[[], None]] = ()
    # Parts that the workers convert first. This part then `gather`s their blocks.
    earlier: Sequence[Part] = ()


@dataclass(frozen=True)
class Block:
    """Some tens of megabytes of one split's samples, with what was learnt in converting them."""

    split: str
    table: Table | None  # None if it has no good samples.
    source_bytes: int = 0  # How far it advances the progress within its part.
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # Added up by group.
    notes: Sequence[tuple[str, str]] = ()  # (kind of oddity, sample's name)
    bad: Sequence[tuple[str, str]] = ()  # (sample's name, what is wrong and where)
    cause: BaseException | None = None  # What the user's own code raised for the first bad sample.
    # What must be the same in all blocks of a run: by subject, its value and who shows that.
    claims: Mapping[str, tuple[str, str]] = field(default_factory=dict)


def disagreement(subject: str, first: tuple[str, str], other: tuple[str, str]) -> DataError:
    """For two claims that differ."""
    return DataError(
        f"{other[1]}: {subject} is {other[0]}, but {first[0]} for {first[1]}. "
        "It must be the same for every sample, but for the first axis of a ragged column."
    )


def list_bad(reasons: Sequence[str]) -> str:
    return "".join(f"\n  {reason}" for reason in reasons[:BAD_SAMPLES_SHOWN])


def bad_samples_error(
    reasons: Sequence[str], remedy: str = "Mend the files or download them again"
) -> DataError:
    at_least = "At least " if len(reasons) >= BAD_SAMPLES_SHOWN else ""
    return DataError(
        f"{at_least}{count_text(len(reasons), 'bad sample')}, so nothing was written:"
        f"{list_bad(reasons)}\n{remedy}, or pass --on-error skip."
    )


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


@dataclass(frozen=True)
class Found(Generic[S]):
    home: Path  # The default output folder.
    job: str  # Runs that may share an output must share this name. They then take turns.
    splits: Sequence[S]


class Recipe(Options, ABC, Generic[S, P]):
    """A dataset's settings, and the steps that convert it.

    Its module and `find` must stay light, since an up-to-date run needs nothing else. The later
    steps import the modules that do the work, with NumPy, numba or OpenCV.
    """

    progress_unit = "B"  # What its parts' `source_bytes` count.

    @abstractmethod
    def find(self) -> Found[S]:
        """List the files of each split."""

    def survey(self, splits: Sequence[S]) -> Sequence[S]:
        """The splits, with whatever only their files' contents can decide, such as class names."""
        return splits

    @abstractmethod
    def plan(self, splits: Sequence[S]) -> Sequence[P]:
        """Cut these splits into parts, by the source alone and never by the number of workers."""

    @abstractmethod
    def convert(self, part: P, scratch: Path) -> Blocks:
        """Yield the part's samples in order. Their number need not be known in advance.

        For what does not fit in memory, it may create the folder `scratch`, on the output's disk.
        """

    def gather(self, part: P, earlier: Sequence[Sequence[KeptBlock]], scratch: Path) -> Blocks:
        """As `convert`, for a part that has `earlier` ones. It runs in the main process.

        This serves samples that depend on several parts, such as a flow over two captures.
        """
        raise NotImplementedError

    def details(self, split: S, counts: Counts) -> dict[str, Any]:
        """More for a split's manifest, from its counts. It may take out those that it uses up."""
        return {}

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        """Lines that sum up a run, from one manifest of each split."""
        return ()

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        """What the user should know about an output that was just written."""
        return ()


AnyRecipe = Recipe[Any, Any]
