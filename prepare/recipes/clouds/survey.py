"""Decides once for the whole set which columns it has, and what its colours are divided by."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from prepare.errors import DataError
from prepare.formats.points import scenes
from prepare.formats.points.fields import (
    COLORS,
    INTENSITY,
    LABELS,
    NO_LABEL,
    NORMALS,
    POINTS,
    SKIP,
    Unsettled,
    columns_of,
)
from prepare.formats.points.scan import Values
from prepare.formats.source import Member
from prepare.messages import log, some_of_them
from prepare.prefetch import in_order
from prepare.progress import progress
from prepare.recipes.class_file import Classes
from prepare.recipes.clouds.cloud import Cloud
from prepare.recipes.clouds.convert import CloudSet
from prepare.recipes.clouds.features import COLOUR_SCALES
from prepare.recipes.clouds.find import S3DIS
from prepare.recipes.clouds.labels import require_kitti_ids
from prepare.recipes.clouds.opening import opened
from prepare.recipes.clouds.settings import Settings

_THREADS = 4  # Parsing releases the GIL.


@dataclass(frozen=True)
class Decisions:
    layout: str
    columns: tuple[str, ...]  # Of one split.
    colour_scale: int  # The largest that colours of more than a byte have.
    skipped_fields: tuple[str, ...]
    classes: Classes | None
    folder_classes: Classes | None


class _Header(NamedTuple):
    cloud: Cloud
    columns: set[str]
    names: Sequence[str]
    skipped: list[str]
    has_wide_colours: bool


def _header(cloud: Cloud, layout: str, settings: Settings) -> _Header | None:
    """None for a bad file, which converting will report."""
    has_own_labels = (cloud.label_file or layout == S3DIS) and settings.label is None
    names: Sequence[str]
    label, file = NO_LABEL if has_own_labels else settings.label, cloud.files[0]
    try:
        if layout == S3DIS:
            names, types = settings.columns or scenes.S3DIS_COLUMNS, None
        else:
            with opened(file, layout, settings) as scan:
                names, types = scan.names or (), scan.types
        found = columns_of(names, label, file.name)
    except Unsettled:
        raise
    except DataError:
        return None
    found = {column: own for column, own in found.items() if column not in settings.without}
    used = {index for indices in found.values() for index in indices}
    skipped = [name for index, name in enumerate(names) if index not in used and name != SKIP]
    is_wide = types is not None and any(types[n].itemsize > 1 for n in found.get(COLORS, ()))
    return _Header(cloud, {*found, *([LABELS] if has_own_labels else [])}, names, skipped, is_wide)


def _largest_finite(values: Values) -> float:
    largest = float(values.max(initial=0))
    return largest if np.isfinite(largest) else float(values[np.isfinite(values)].max(initial=0))


def _brightest(file: Member, layout: str, settings: Settings) -> tuple[float, bool]:
    """Its largest colour value, or the first above 255, and whether its colours are floats."""
    largest = 0.0
    try:
        with opened(file, layout, settings) as scan:
            fields = columns_of(scan.names or (), NO_LABEL, file.name)[COLORS]
            for piece in scan.read(fields):
                largest = max(largest, *map(_largest_finite, piece))
                if largest > 255:
                    break
            return largest, scan.types[fields[0]].kind == "f"
    except DataError:
        return 0, True


def _colour_scale(files: Sequence[Member], layout: str, settings: Settings) -> int:
    scale = 1
    done = 0
    total = sum(file.size for file in files)
    jobs = (partial(_brightest, file, layout, settings) for file in files)
    with closing(in_order(jobs, min(settings.workers or _THREADS, _THREADS), _THREADS)) as results:
        for file, (largest, are_floats) in zip(files, results, strict=True):
            if largest > COLOUR_SCALES[-1]:
                raise DataError(
                    f"{file.name} has the colour value {largest:g}. Colours must be up to 1, 255 "
                    "or 65,535. If these are no colours, pass --without colors."
                )
            if largest > 255:
                return COLOUR_SCALES[-1]
            if largest > 1 or not are_floats:
                scale = 255
            progress("Reading colours", done := done + file.size, total)
    return scale


def decide(whole: CloudSet, settings: Settings) -> dict[str, Decisions]:
    """By split. They differ only in that one may have no labels at all."""
    headers = [h for cloud in whole.clouds if (h := _header(cloud, whole.layout, settings))]
    labelled = {header.cloud.split for header in headers if LABELS in header.columns}
    if settings.label not in (None, NO_LABEL) and headers and not labelled:
        raise DataError(
            f"No file has a field {settings.label!r} for --label. "
            f"{headers[0].cloud.files[0].name} has {', '.join(headers[0].names)}."
        )
    if whole.has_kitti_ids and settings.label is None:
        require_kitti_ids([cloud.label_file for cloud in whole.clouds if cloud.label_file])
    columns = [POINTS]
    for column in (COLORS, NORMALS, INTENSITY):
        if not (lacking := [h.cloud.name for h in headers if column not in h.columns]):
            columns += [column] if headers else []
        elif len(lacking) < len(headers):
            log.warning(
                "The column %s is left out, since %d of %d clouds lack it: %s.",
                *(column, len(lacking), len(headers), some_of_them(lacking)),
            )
    columns += [LABELS] if labelled else []
    unlabelled = [h.cloud for h in headers if LABELS not in h.columns]
    if lacking := [cloud.name for cloud in unlabelled if cloud.split in labelled]:
        log.warning("Found no labels in %s, so all their points get -1.", some_of_them(lacking))
    if settings.classes and not whole.folder_classes and LABELS not in columns:
        log.warning("No labels are read, so --classes only gives the names.")
    wide = [h.cloud.files[0] for h in headers if h.has_wide_colours and COLORS in columns]
    scale = _colour_scale(wide, whole.layout, settings) if wide else 255
    skipped = tuple(dict.fromkeys(name for header in headers for name in header.skipped))
    return {
        split: Decisions(
            whole.layout,
            tuple(column for column in columns if column != LABELS or split in labelled),
            scale,
            skipped,
            whole.classes,
            whole.folder_classes,
        )
        for split in {cloud.split for cloud in whole.clouds}
    }
