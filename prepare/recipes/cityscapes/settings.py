"""What `dsprep cityscapes` can be asked for."""

import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from prepare.cache.manifest import HDF5
from prepare.checks import require_choice
from prepare.errors import SettingsError
from prepare.formats.images.cityscapes import CLASSES, COARSE, FINE, TRAIN_CLASSES, Class

LABELS = ("train", "ids")
STORES = ("raw", "encoded")
USUAL_SPLITS = ("train", "val")

Size = tuple[int, int]  # Height and width.


@dataclass(frozen=True)
class Settings:
    splits: tuple[str, ...] = ()  # If none, those of USUAL_SPLITS that are there.
    lists: Path | None = None
    coarse: bool = False
    labels: str = "train"
    instances: bool = False
    scale: float = 1.0
    store: str = "raw"
    formats: tuple[str, ...] = (HDF5,)

    def __post_init__(self) -> None:
        require_choice("labels", self.labels, LABELS)
        require_choice("store", self.store, STORES)
        if not 0 < self.scale <= 1:
            raise SettingsError(f"scale must be above 0 and at most 1, got {self.scale!r}.")
        if "train_extra" in self.splits and not (self.coarse or self.lists):
            raise SettingsError("train_extra has only coarse labels. Add --coarse.")

    @property
    def label_folder(self) -> str:
        return COARSE if self.coarse else FINE

    @property
    def classes(self) -> tuple[Class, ...]:
        """By stored label."""
        return CLASSES if self.labels == "ids" else TRAIN_CLASSES

    def scaled(self, size: Size) -> Size:
        """Halves round up, going by the scale as it was typed."""
        scale = Fraction(str(self.scale))
        height, width = (max(1, math.floor(side * scale + Fraction(1, 2))) for side in size)
        return height, width
