"""What `dsprep pcap` can be asked for, and which requests make sense together."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from prepare.cache.manifest import HDF5
from prepare.checks import items_of, some_of
from prepare.engine.options import Options
from prepare.errors import SettingsError
from prepare.layouts import PCAPAE
from prepare.recipes.splits import WHOLE, HoldoutSetting, holdout_setting, seed_setting, split_names
from prepare.settings import (
    OptionalPath,
    Paths,
    Several,
    choice,
    declare,
    flag,
    number,
    path,
    several,
    sources,
    stem,
    whole,
)

NORMAL, ANOMALY = -1, 1

_MASKS = ("mac", "ip", "port")
_MAX_SIDE = 4096


def _parse_mask(name: str, fields: str | Iterable[str]) -> tuple[str, ...]:
    chosen = items_of(fields if isinstance(fields, str) else ",".join(fields))
    return some_of(name, chosen, _MASKS) if chosen else ()


@dataclass(frozen=True)
class Settings(Options):
    """Cut packet captures into square fragments."""

    source: Paths = sources(
        "a pcap or pcapng file, compressed or not; a folder, zip or tar of them; or a text list of "
        "paths. Several captures count as one long one.",
        spellings=("-p", "--pcap"),
    )
    mode: str = choice(
        "byte",
        ("byte", "packet", "flow", "session"),
        "Cut all packets joined, each packet, each flow's headers, or each flow's first bytes.",
        spellings=("-m", "--modus"),
    )
    chunk: int = whole(1024, "Bytes in a fragment; a perfect square.")
    name: str | None = stem("Begins the outputs' names.", usual="the source's")
    ground: OptionalPath = path("A CSV with one label a packet.", metavar="FILE", spellings=("-g",))
    bad: bool = flag("Label every packet 1 (anomaly), not -1 (normal).", is_recorded=False)
    label_by: str | None = choice(
        None, ("folder", "file"), "Make a class of each.", is_recorded=False
    )
    rules: OptionalPath = path(
        "A CSV of start,end,host_a,host_b,port,protocol,label.", metavar="FILE"
    )
    layer: str = choice("link", ("link", "ip", "transport", "payload"), "Where a packet starts.")
    mask: Several = declare(
        (), "Zero these, and their checksums.", _parse_mask, choices=_MASKS, is_repeatable=True
    )
    flow_timeout: float | None = number(None, "End flows idle for longer.", metavar="SECONDS")
    holdout: HoldoutSetting = holdout_setting("Split, keeping each flow on one side.")
    seed: int = seed_setting("Decides which flows are held out.")
    format: Several = several((HDF5,), (HDF5, PCAPAE), "dsprep's HDF5 cache, or pcapAE's layout.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chunk > _MAX_SIDE**2 or self.side**2 != self.chunk:
            raise SettingsError(
                f"chunk must be a perfect square from 1 to {_MAX_SIDE**2}, such as 784 or 1024, "
                f"got {self.chunk!r}."
            )
        if (
            len([given for given in (self.ground, self.bad, self.label_by, self.rules) if given])
            > 1
        ):
            raise SettingsError("Give only one of --ground, --bad, --label-by and --rules.")
        if self.mode == "flow" and self.layer not in ("link", "transport"):
            raise SettingsError("Flow mode starts at the transport header, so it takes no --layer.")
        self._check_timeout()

    def _check_timeout(self) -> None:
        if self.flow_timeout is None:
            return
        if not 0 < self.flow_timeout < math.inf:
            raise SettingsError(f"flow_timeout must be above 0 seconds, got {self.flow_timeout!r}.")
        if not self.forms_flows:
            raise SettingsError(
                "--flow-timeout needs flows: the flow or session mode, or packet with --holdout."
            )

    @property
    def side(self) -> int:
        return math.isqrt(self.chunk)

    @property
    def splits(self) -> tuple[str, ...]:
        return split_names(self.holdout) if self.holdout else (WHOLE,)

    @property
    def forms_flows(self) -> bool:
        return self.mode in ("flow", "session") or (self.mode == "packet" and bool(self.holdout))

    @property
    def labels(self) -> str:
        """Where the labels come from."""
        given = {"ground": self.ground, "rules": self.rules, "bad": self.bad}
        return self.label_by or next((name for name, value in given.items() if value), "normal")

    @property
    def needs_survey(self) -> bool:
        """Whether a first pass must count the bytes or the flows."""
        return self.mode == "flow" or (self.mode != "session" and bool(self.holdout))
