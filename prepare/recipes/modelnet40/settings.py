"""What `dsprep modelnet40` can be asked for, and which requests make sense together."""

from dataclasses import dataclass

from prepare.cache.manifest import HDF5, KPCONV, POINTNET2, POINTNET_H5
from prepare.checks import require_choice, require_count
from prepare.errors import SettingsError
from prepare.formats.kpconv import REFUSED_UP_TO_DL, USUAL_DL
from prepare.formats.points.modelnet import CLASS_NAMES, CLOUD_POINTS, SPLITS

FORMATS = (KPCONV, HDF5, POINTNET2, POINTNET_H5)
SAMPLINGS = ("fps", "first")

_DL_RANGE = (1e-30, 1e30)  # Both dl and 1 / dl must be ordinary float32 numbers.
_MAX_MESH_POINTS = 1_000_000


@dataclass(frozen=True)
class Settings:
    dl: float | None = USUAL_DL  # Or else `points`.
    points: int | None = None
    sampling: str = "fps"
    mesh_points: int = CLOUD_POINTS
    classes: int = 40
    splits: tuple[str, ...] = SPLITS
    formats: tuple[str, ...] = (KPCONV,)

    def __post_init__(self) -> None:
        require_choice("classes", self.classes, CLASS_NAMES)
        require_choice("sampling", self.sampling, SAMPLINGS)
        require_count("mesh_points", self.mesh_points)
        if self.mesh_points > _MAX_MESH_POINTS:
            raise SettingsError(
                f"mesh_points must be at most {_MAX_MESH_POINTS:,}, got {self.mesh_points:,}."
            )
        if self.dl is None:
            require_count("points", self.points)
            if KPCONV in self.formats:
                raise SettingsError("KPConv's pickle goes by --dl, so it cannot have --points.")
        elif self.points is not None:
            raise SettingsError("Give either --dl or --points.")
        else:
            self._check_grid(self.dl)

    def _check_grid(self, dl: float) -> None:
        if dl != 0 and not _DL_RANGE[0] <= dl <= _DL_RANGE[1]:
            raise SettingsError(f"dl must be 0, or between 1e-30 and 1e30, got {dl!r}.")
        if counted := [format for format in self.formats if format in (POINTNET2, POINTNET_H5)]:
            raise SettingsError(f"--format {counted[0]} needs --points, such as --points 1024.")
        if self.sampling != Settings.sampling:
            raise SettingsError(f"--sampling {self.sampling} needs --points.")
        if KPCONV in self.formats and 0 < dl <= REFUSED_UP_TO_DL:
            raise SettingsError(
                f"KPConv refuses a dl of {REFUSED_UP_TO_DL} or less, got {dl}. "
                "Choose a larger one, or pass --format hdf5."
            )
        if KPCONV in self.formats and float(f"{dl:.3f}") != dl:
            raise SettingsError(
                f"KPConv's file names spell dl with three decimals, so it would take {dl} "
                f"for {dl:.3f}. Round it, or pass --format hdf5."
            )
