"""What a conversion returns."""

from dataclasses import dataclass
from pathlib import Path

from prepare.cache.manifest import Skipped


@dataclass(frozen=True)
class Output:
    path: Path
    split: str
    format: str
    status: str  # "written" or "up-to-date"; under `check`, also "out-of-date".
    reason: str | None  # Why it was, or is, out of date.
    samples: int | None = None  # None while it is out of date.
    bytes: int | None = None
    counts: dict[str, dict[str, int]] | None = None  # The manifest's.
    converted: int | None = None  # The inputs that this run read.
    reused: int | None = None  # The inputs whose rows it copied, or left as they were.


@dataclass(frozen=True)
class Result:
    outputs: list[Output]
    skipped: list[Skipped]
    summary: list[str]
    seconds: float
