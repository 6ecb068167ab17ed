"""What `dsprep faces` can be asked for."""

from dataclasses import dataclass
from pathlib import Path

from prepare.cache.manifest import HDF5
from prepare.checks import require_choice, require_stem
from prepare.recipes.holdout import Holdout, check_holdout

HOLDOUT_BY = ("image", "identity")


@dataclass(frozen=True)
class Settings:
    images: Path | None = None
    stem: str | None = None  # Begins the outputs' names.
    holdout: Holdout = ()
    holdout_by: str = "image"
    seed: int = 0
    formats: tuple[str, ...] = (HDF5,)

    def __post_init__(self) -> None:
        require_choice("holdout_by", self.holdout_by, HOLDOUT_BY)
        require_stem(self.stem)
        check_holdout(self.holdout, self.seed)
