"""What `dsprep pcap` can be asked for, and which requests make sense together."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from prepare.cache.manifest import HDF5, PCAPAE
from prepare.checks import items_of, require_choice, require_stem, some_of
from prepare.errors import SettingsError
from prepare.recipes.holdout import Holdout, check_holdout, split_names

FORMATS = (HDF5, PCAPAE)
MODES = ("byte", "packet", "flow", "session")
LAYERS = ("link", "ip", "transport", "payload")
MASKS = ("mac", "ip", "port")
LABEL_BY = ("folder", "file")
NORMAL, ANOMALY = -1, 1
WHOLE = "all"  # The split without a holdout.

_MAX_SIDE = 4096


def parse_mask(fields: str | Iterable[str]) -> tuple[str, ...]:
    chosen = items_of(fields if isinstance(fields, str) else ",".join(fields))
    return some_of("mask", chosen, MASKS) if chosen else ()


@dataclass(frozen=True)
class Settings:
    mode: str = "byte"
    chunk: int = 1024
    stem: str | None = None  # Begins the outputs' names.
    ground: Path | None = None
    bad: bool = False
    label_by: str | None = None
    rules: Path | None = None
    mask: tuple[str, ...] = ()
    layer: str = "link"
    flow_timeout: float | None = None
    holdout: Holdout = ()
    seed: int = 0
    formats: tuple[str, ...] = (HDF5,)

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, MODES)
        require_choice("layer", self.layer, LAYERS)
        require_choice("label_by", self.label_by, (None, *LABEL_BY))
        if not 1 <= self.chunk <= _MAX_SIDE**2 or self.side**2 != self.chunk:
            raise SettingsError(
                f"chunk must be a perfect square from 1 to {_MAX_SIDE**2}, such as 784 or 1024, "
                f"got {self.chunk!r}."
            )
        require_stem(self.stem)
        if sum(map(bool, (self.ground, self.bad, self.label_by, self.rules))) > 1:
            raise SettingsError("Give only one of --ground, --bad, --label-by and --rules.")
        if self.mode == "flow" and self.layer not in ("link", "transport"):
            raise SettingsError("Flow mode starts at the transport header, so it takes no --layer.")
        self._check_timeout()
        check_holdout(self.holdout, self.seed)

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
