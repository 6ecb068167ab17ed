"""What `dsprep coco` can be asked for."""

from dataclasses import dataclass
from pathlib import Path

from prepare.cache.manifest import HDF5
from prepare.checks import require_choice, require_count, require_stem
from prepare.errors import SettingsError

EXIF = ("auto", "apply", "ignore")
SIZE_FROM = ("json", "image")


@dataclass(frozen=True)
class Settings:
    splits: tuple[str, ...] = ()  # If none, all that have images.
    annotations: Path | None = None
    images: Path | None = None
    max_side: int | None = None
    exif: str = "auto"
    size_from: str | None = None  # If none, an image of another size than stated is bad.
    formats: tuple[str, ...] = (HDF5,)

    def __post_init__(self) -> None:
        require_choice("exif", self.exif, EXIF)
        require_choice("size_from", self.size_from, (None, *SIZE_FROM))
        if self.max_side is not None:
            require_count("max_side", self.max_side)
        for split in self.splits:
            require_stem(split, "split")
        if self.annotations and len(self.splits) > 1:
            raise SettingsError("--annotations gives one split, so --split can only name that.")
