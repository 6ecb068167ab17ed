"""Makes one cloud into its sample: it subsamples, scales, reprojects and counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from prepare.cache.table import Array, Arrays
from prepare.engine.recipe import Sample
from prepare.errors import DataError
from prepare.formats.images.class_tables import IGNORE
from prepare.formats.points.fields import COLORS, INTENSITY, LABELS, NORMALS, POINTS
from prepare.kernels.counting import count_values
from prepare.kernels.points.grid import cells_of, grid_subsample, majority_rows, mean_rows
from prepare.kernels.points.nearest import fill_nearest
from prepare.kernels.points.wide_grid import cells_of_wide
from prepare.recipes.class_file import IGNORED, Classes
from prepare.recipes.clouds import report
from prepare.recipes.clouds.cloud import Cloud
from prepare.recipes.clouds.features import colour_scale, feature_means, settle_missing
from prepare.recipes.clouds.opening import opened
from prepare.recipes.clouds.reading import ReadCloud
from prepare.recipes.clouds.settings import Settings
from prepare.recipes.clouds.survey import Decisions

_MAX_LABEL_KINDS = 2**12
_COUNTED_AT_ONCE = 2**20


def _subsampled(read: ReadCloud, dl: float, name: str, kept: Sequence[str]) -> Arrays:
    """Of the cloud's own columns, only the `kept` ones are left."""
    try:
        cells, counts = (cells_of if read.is_near else cells_of_wide)(read.arrays[POINTS], dl)
    except ValueError as error:
        raise DataError(f"{name}: {error}") from None
    means: Arrays = {}
    for column in reversed(list(read.arrays)):
        values = read.arrays[column]
        if column not in kept:  # A large scan must not be held beside all of its means.
            del read.arrays[column]
        if column == LABELS:
            means[column] = majority_rows(values, cells, counts)
        elif column == POINTS:
            means[column] = mean_rows(values, cells, counts, by_reciprocal=True)
        else:
            means[column] = feature_means(values, cells, counts)
    return dict(reversed(means.items()))


def _reprojection(read: ReadCloud, points: Array) -> Arrays:
    """A row for each point of the files. A dropped one has -1."""
    found = {"nearest": np.arange(read.count, dtype=np.int32)}
    if points is not read.arrays[POINTS]:
        fill_nearest(read.arrays[POINTS], points, found["nearest"])
    if LABELS in read.arrays:
        found["raw_labels"] = read.arrays[LABELS]
    if read.count < read.points_read:
        for name, values in found.items():
            found[name] = np.full(read.points_read, IGNORED, np.int32)
            found[name][read.is_kept()] = values
    return found


def _label_counts(labels: Array, name: str) -> Counter[int]:
    counts = Counter[int]()
    for start in range(0, len(labels), _COUNTED_AT_ONCE):
        counts.update(count_values(labels[start : start + _COUNTED_AT_ONCE]))
        if len(counts) > _MAX_LABEL_KINDS:
            raise DataError(
                f"{name}: it has over {_MAX_LABEL_KINDS:,} different labels. Choose another field "
                "with --label, or pass --label none"
            )
    return counts


def _class_counts(labels: Counter[int], classes: Classes | None) -> dict[str, int]:
    names = {IGNORED: IGNORE, **dict(enumerate(classes.names if classes else ()))}
    return {names.get(label, str(label)): count for label, count in sorted(labels.items())}


def sample_of(cloud: Cloud, decisions: Decisions, settings: Settings) -> Sample:
    name, read = cloud.files[0].name, ReadCloud(cloud, decisions, settings)
    notes, counts, scale = read.notes, dict[str, Mapping[str, int]](), 1
    if COLORS in read.arrays:
        are_whole = read.has_byte_colours or decisions.has_whole_colours
        scale = colour_scale(read.arrays[COLORS], read.has_byte_colours, are_whole, name)
        counts[report.COLOUR_SCALES] = {str(scale): 1}
    kept = (POINTS, LABELS) if decisions.reprojects else ()
    arrays = _subsampled(read, settings.dl, name, kept) if settings.dl else dict(read.arrays)
    if COLORS in arrays:
        arrays[COLORS] /= np.float32(scale)
    for column in (COLORS, NORMALS, INTENSITY):
        if column in arrays and settle_missing(column, arrays[column], name):
            notes.append(report.NO_NORMALS)
    labels = _label_counts(arrays[LABELS], name) if LABELS in arrays else Counter()
    has_las_classes = name.lower().endswith((".las", ".laz")) and settings.label is None
    if has_las_classes and labels and labels.keys() <= {0, 1} and not decisions.classes:
        notes.append(report.UNCLASSIFIED)
    if decisions.reprojects:
        arrays |= _reprojection(read, arrays[POINTS])
    dropped = read.points_read - read.count
    counts["points"] = {"read": read.points_read, "dropped": dropped, "kept": len(arrays[POINTS])}
    columns: dict[str, object] = {"name": cloud.name, "origin": read.origin}
    if folder_class := cloud.facts.folder_class:
        columns["label"], counts["classes"] = np.int64(folder_class[0]), {folder_class[1]: 1}
    if labels:
        group = "point_classes" if folder_class else "classes"
        counts[group] = _class_counts(labels, decisions.classes)
    return Sample(columns | arrays, counts, notes)


def warm_up_reading(cloud: Cloud, settings: Settings) -> None:
    """Compile the kernels that the first piece of its first file needs."""
    with suppress(DataError), opened(cloud.files[0], cloud.facts.layout, settings) as scan:
        next(scan.read([0]), None)


def warm_up_subsampling(settings: Settings) -> None:
    points = np.zeros((1, 3), np.float32)
    if settings.dl:
        grid_subsample(points, labels=np.zeros(1, np.int32), dl=settings.dl)
        if settings.reproject:
            fill_nearest(points, points, np.empty(1, np.int32))
