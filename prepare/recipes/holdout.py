"""`--holdout val=0.1,test=0.1`: the splits to set aside, and the share of each."""

import re
from collections.abc import Mapping

from prepare.errors import SettingsError

TRAIN = "train"  # What a holdout leaves.

_MAX_HELD_OUT = 16
_SPLIT_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")

Holdout = tuple[tuple[str, float], ...]


def items_of(text: str) -> list[str]:
    return re.findall(r"[^,;\s]+", re.sub(r"\s*=\s*", "=", text.lower()))


def parse_holdout(shares: str | Mapping[str, float] | None) -> Holdout:
    try:
        if isinstance(shares, str):
            return tuple((n, float(s)) for n, s in (item.split("=") for item in items_of(shares)))
        return tuple((name, float(share)) for name, share in dict(shares or {}).items())
    except ValueError:
        raise SettingsError(f"holdout must be like val=0.1,test=0.1, got {shares!r}.") from None


def split_names(holdout: Holdout) -> tuple[str, ...]:
    return TRAIN, *(name for name, _ in holdout)


def holdout_text(holdout: Holdout) -> list[str]:
    return [f"{name}={share}" for name, share in holdout]


def check_holdout(holdout: Holdout, seed: int) -> None:
    names, shares = split_names(holdout), [share for _, share in holdout]
    if not 0 <= seed < 2**64:
        raise SettingsError(f"seed must be from 0 to 2**64 - 1, got {seed!r}.")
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
