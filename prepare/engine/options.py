"""The options that every conversion shares."""

import os
from dataclasses import dataclass
from typing import Any, TypedDict

from prepare.checks import require_choice, require_flags
from prepare.errors import SettingsError

ON_ERROR = ("fail", "skip")
FINGERPRINTS = ("stat", "content")


class Keywords(TypedDict, total=False):
    """`Options`, as the conversion functions take them."""

    out: str | os.PathLike[str] | None
    workers: int | None
    on_error: str
    force: bool
    check: bool
    fingerprint: str
    scheduler: Any


@dataclass(frozen=True)
class Options:
    """How a conversion runs, as opposed to what it makes."""

    out: str | os.PathLike[str] | None = None
    workers: int | None = None
    on_error: str = "fail"
    force: bool = False
    check: bool = False
    fingerprint: str = "stat"
    scheduler: Any = None  # An address, a scheduler file, a Dask client, or any executor.

    def __post_init__(self) -> None:
        require_flags(self)
        require_choice("on_error", self.on_error, ON_ERROR)
        require_choice("fingerprint", self.fingerprint, FINGERPRINTS)
        if self.workers is not None and (isinstance(self.workers, str) or self.workers < 1):
            raise SettingsError(f"workers must be 1 or more, got {self.workers!r}.")
        if self.scheduler is not None:
            if self.workers is not None:
                raise SettingsError("--workers counts local processes, so it takes no --scheduler.")
            if not (
                isinstance(self.scheduler, str | os.PathLike) or hasattr(self.scheduler, "submit")
            ):
                raise SettingsError(
                    "scheduler must be an address, a file, a Dask client or an executor, "
                    f"got {self.scheduler!r}."
                )
        if self.force and self.check:
            raise SettingsError("--check writes nothing, so it cannot be combined with --force.")
