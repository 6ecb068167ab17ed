"""Opens a cloud's file as a scan whose fields all have names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import numpy as np

from prepare.errors import DataError
from prepare.formats.points import scenes
from prepare.formats.points.fields import SKIP, Unsettled
from prepare.formats.points.rows import TextRows
from prepare.formats.points.scan import Scan
from prepare.formats.points.tabular import bin_scan, npy_scan
from prepare.formats.points.text import text_scan
from prepare.formats.source import Member
from prepare.recipes.clouds.find import S3DIS, TEXT_SUFFIXES

_KITTI_COLUMNS = ("x", "y", "z", "intensity")
_S3DIS_COLUMNS = ("x", "y", "z", "r", "g", "b")
_EXAMPLE = "such as x,y,z,r,g,b,label or x,y,z,intensity,_"


def _scan(stream: IO[bytes], file: Member, columns: Sequence[str] | None) -> Scan:
    """laspy and imagecodecs are slow to import, and few sets need them."""
    match file.path.suffix.lower():
        case ".ply":
            from prepare.formats.points.ply import ply_scan

            return ply_scan(stream, file)
        case ".pcd":
            from prepare.formats.points.pcd import pcd_scan

            return pcd_scan(stream, file)
        case ".las" | ".laz":
            from prepare.formats.points.las import las_scan

            return las_scan(stream, file)
        case ".npy":
            return npy_scan(stream, file)
        case ".bin":
            is_nuscenes = file.name.lower().endswith(".pcd.bin")
            if not columns and (is_nuscenes or file.path.parent.name not in scenes.KITTI_FOLDERS):
                raise Unsettled(
                    f"{file.name} does not say how many numbers a point has. Name them with "
                    "--columns: x,y,z,intensity for KITTI, x,y,z,intensity,_ for nuScenes, or "
                    "x,y,z,r,g,b for coloured points. A wrong count scrambles them, so look at "
                    "the preview."
                )
            columns = columns or _KITTI_COLUMNS
            return replace(bin_scan(stream, file, len(columns)), names=columns)
    return text_scan(stream, file)


def _unnamed(scan: Scan, file: Member) -> Unsettled:
    values = next(scan.read(range(min(len(scan.types), 20))), [])
    values = [column for column in values if len(column)]
    with np.errstate(invalid="ignore"):
        ranges = ", ".join(f"{np.fmin.reduce(v):.10g} to {np.fmax.reduce(v):.10g}" for v in values)
    return Unsettled(
        f"{file.name} has {len(scan.types)} columns without names. Its first row is "
        f"{' '.join(f'{column[0]:.10g}' for column in values)}, and its first rows range over "
        f"{ranges}. Name them with --columns, {_EXAMPLE}."
    )


@contextmanager
def opened(file: Member, layout: str, columns: Sequence[str] | None) -> Iterator[Scan]:
    with file.open() as stream:
        if layout == S3DIS:
            rows = TextRows(stream, file, len(_S3DIS_COLUMNS), mends_stray_bytes=True)
            types = [np.dtype(np.float64)] * 3 + [np.dtype(np.uint8)] * 3
            yield Scan(_S3DIS_COLUMNS, types, None, rows.read, rows.notes)
            return
        scan = _scan(stream, file, columns)
        if columns and (scan.names is None or file.name.lower().endswith(TEXT_SUFFIXES)):
            if len(columns) != len(scan.types):
                raise DataError(
                    f"{file.name}: it has {len(scan.types)} columns, and --columns names "
                    f"{len(columns)}"
                )
            scan = replace(scan, names=columns)
        elif scan.names is None:
            if len(scan.types) != 3:
                raise _unnamed(scan, file)
            scan = replace(scan, names=("x", "y", "z"))
        pairs = zip(scan.names or (), scan.types, strict=True)
        yield replace(
            scan, names=[name if name and kind.kind in "biuf" else SKIP for name, kind in pairs]
        )
