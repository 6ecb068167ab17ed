"""The options that every conversion shares."""

import os
from dataclasses import dataclass
from typing import Any

from prepare.cache.manifest import HDF5
from prepare.errors import SettingsError
from prepare.settings import (
    Declared,
    OptionalPath,
    Several,
    choice,
    declare,
    flag,
    path,
    several,
    whole,
)


def _parse_scheduler(name: str, value: object) -> object:
    if not (isinstance(value, str | os.PathLike) or hasattr(value, "submit")):
        raise SettingsError(
            f"{name} must be an address, a file, a Dask client or an executor, got {value!r}."
        )
    return value


@dataclass(frozen=True)
class Options(Declared):
    """How a conversion runs, as opposed to what it makes."""

    format: Several = several((HDF5,), (HDF5,), "dsprep's HDF5 cache.")
    out: OptionalPath = path(
        "Output folder.",
        usual="the dataset's folder, or the one that holds its file",
        metavar="DIR",
        spellings=("-o",),
    )
    workers: int | None = whole(
        None,
        "How many CPUs work at once.",
        usual="all that are available",
        spellings=("-j",),
        is_recorded=False,
    )
    on_error: str = choice(
        "fail",
        ("fail", "skip"),
        "On bad samples: write nothing, or leave them out and list them.",
        is_recorded=False,
    )
    force: bool = flag(
        "Rebuild even if up to date, or over another tool's file.", is_recorded=False
    )
    check: bool = flag(
        "Write nothing. The command exits 0 if up to date, else 3.", is_recorded=False
    )
    fingerprint: str = choice(
        "stat",
        ("stat", "content"),
        "Notice a changed source by sizes and times, or by its bytes.",
        is_recorded=False,
    )
    scheduler: Any = declare(
        None,
        "Run the parts on a Dask cluster, given its address or its scheduler file.",
        _parse_scheduler,
        metavar="ADDRESS",
        is_recorded=False,
        is_sent=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler is not None and self.workers is not None:
            raise SettingsError("--workers counts this machine's CPUs, so it takes no --scheduler.")
        if self.force and self.check:
            raise SettingsError("--check writes nothing, so it cannot be combined with --force.")
