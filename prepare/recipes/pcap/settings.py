"""What `dsprep pcap` can be asked for, and which requests make sense together."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from prepare.cache.manifest import HDF5, PCAPAE
from prepare.engine.options import require_choice, some_of
from prepare.errors import SettingsError

FORMATS = (HDF5, PCAPAE)
MODES = ("byte", "packet", "flow", "session")
LAYERS = ("link", "ip", "transport", "payload")
MASKS = ("mac", "ip", "port")
LABEL_BY = ("folder", "file")
NORMAL, ANOMALY = -1, 1
WHOLE, TRAIN = "all", "train"  # The split without a holdout, and what a holdout leaves.

_MAX_SIDE = 4096
_MAX_HELD_OUT = 16
_SPLIT_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")

Holdout = tuple[tuple[str, float], ...]


def _items(text: str) -> list[str]:
    return re.findall(r"[^,;\s]+", re.sub(r"\s*=\s*", "=", text.lower()))


def parse_mask(fields: str | Iterable[str]) -> tuple[str, ...]:
    chosen = _items(fields if isinstance(fields, str) else ",".join(fields))
    return some_of("mask", chosen, MASKS) if chosen else ()


def parse_holdout(shares: str | Mapping[str, float] | None) -> Holdout:
    try:
        pairs = [i.split("=") for i in _items(shares)] if isinstance(shares, str) else shares or {}
        items = pairs.items() if isinstance(pairs, Mapping) else pairs
        return tuple((name, float(share)) for name, share in items)
    except ValueError:
        raise SettingsError(f"holdout must be like val=0.1,test=0.1, got {shares!r}.") from None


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
        if self.stem is not None and not re.fullmatch(r"[^./\\\0][^/\\\0]{0,149}", self.stem):
            raise SettingsError(
                "name must be up to 150 characters, with no slash and no leading dot, "
                f"got {self.stem!r}. --out chooses the folder."
            )
        if sum(map(bool, (self.ground, self.bad, self.label_by, self.rules))) > 1:
            raise SettingsError("Give only one of --ground, --bad, --label-by and --rules.")
        if self.mode == "flow" and self.layer not in ("link", "transport"):
            raise SettingsError("Flow mode starts at the transport header, so it takes no --layer.")
        if not 0 <= self.seed < 2**64:
            raise SettingsError(f"seed must be from 0 to 2**64 - 1, got {self.seed!r}.")
        self._check_timeout()
        self._check_holdout()

    def _check_timeout(self) -> None:
        if self.flow_timeout is None:
            return
        if not 0 < self.flow_timeout < math.inf:
            raise SettingsError(f"flow_timeout must be above 0 seconds, got {self.flow_timeout!r}.")
        if not self.forms_flows:
            raise SettingsError(
                "--flow-timeout needs flows: the flow or session mode, or packet with --holdout."
            )

    def _check_holdout(self) -> None:
        names, shares = self.splits, [share for _, share in self.holdout]
        if len(set(names)) < len(names) or not all(map(_SPLIT_NAME.fullmatch, names)):
            raise SettingsError(
                "holdout must have different names, of lower-case letters and digits, and not "
                f"{TRAIN}, which gets the rest; got {', '.join(names[1:])}."
            )
        if len(shares) > _MAX_HELD_OUT or not (all(s > 0 for s in shares) and sum(shares) < 1):
            raise SettingsError(
                f"holdout must have up to {_MAX_HELD_OUT} shares above 0 that add up to less "
                f"than 1, got {', '.join(map(str, shares))}."
            )

    @property
    def side(self) -> int:
        return math.isqrt(self.chunk)

    @property
    def splits(self) -> tuple[str, ...]:
        return (TRAIN, *(name for name, _ in self.holdout)) if self.holdout else (WHOLE,)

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
