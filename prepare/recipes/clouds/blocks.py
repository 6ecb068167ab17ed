"""Subsamples a part's clouds, and gathers them into blocks."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from prepare.cache.table import Array, Arrays, Table, ragged, text
from prepare.engine.recipe import Block, Blocks
from prepare.errors import DataError
from prepare.formats.images.class_tables import IGNORE
from prepare.formats.points.fields import COLORS, INTENSITY, LABELS, NORMALS, POINTS
from prepare.formats.source import reading_ahead
from prepare.kernels.counting import count_values
from prepare.kernels.points.grid import cells_of, grid_subsample, majority_rows, mean_rows
from prepare.kernels.points.nearest import fill_nearest
from prepare.kernels.points.wide_grid import cells_of_wide
from prepare.recipes.class_file import IGNORED, value_of
from prepare.recipes.clouds import report
from prepare.recipes.clouds.cloud import Cloud
from prepare.recipes.clouds.convert import Clouds, class_folder
from prepare.recipes.clouds.features import colour_scale, feature_means, settle_missing
from prepare.recipes.clouds.opening import opened
from prepare.recipes.clouds.reading import ReadCloud
from prepare.recipes.clouds.settings import Settings
from prepare.recipes.clouds.survey import Decisions
from prepare.recipes.splits import TRAIN

_BLOCK_BYTES = 2**24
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


class _Gathered:
    """The clouds on their way into the next block."""

    def __init__(self, split: str, decisions: Decisions, settings: Settings) -> None:
        self._split, self._decisions, self._settings = split, decisions, settings
        self._clouds = list[Cloud]()
        self._origins = list[Array]()
        self._arrays = list[Arrays]()
        self._counts = {"points": Counter[str](), "classes": Counter[str]()}
        self._notes: list[tuple[str, str]] = []
        self.bad: list[tuple[str, str]] = []
        self.size = self.source_bytes = 0

    def add(self, cloud: Cloud) -> None:
        settings, name = self._settings, cloud.files[0].name
        read = ReadCloud(cloud, self._decisions, settings)
        notes, scale = list(read.notes), read.colour_scale
        if COLORS in read.arrays:
            scale = colour_scale(read.arrays[COLORS], read.colour_scale, name)
        if scale != read.colour_scale:
            notes.append(report.SMALLER_SCALE)
        reprojects = settings.reproject and not self._split.startswith(TRAIN)
        kept = (POINTS, LABELS) if reprojects else ()
        arrays = _subsampled(read, settings.dl, name, kept) if settings.dl else dict(read.arrays)
        if COLORS in arrays:
            arrays[COLORS] /= np.float32(scale)
        for column in (COLORS, NORMALS, INTENSITY):
            if column in arrays and settle_missing(column, arrays[column], name):
                notes.append(report.NO_NORMALS)
        labels = _label_counts(arrays[LABELS], name) if LABELS in arrays else Counter()
        has_las_classes = name.lower().endswith((".las", ".laz")) and settings.label is None
        if has_las_classes and labels and labels.keys() <= {0, 1} and not self._decisions.classes:
            notes.append(report.UNCLASSIFIED)
        if reprojects:
            arrays |= _reprojection(read, arrays[POINTS])
        classes = self._decisions.classes
        names = {IGNORED: IGNORE, **dict(enumerate(classes.names if classes else ()))}
        group = "point_classes" if self._decisions.folder_classes else "classes"
        for label, count in sorted(labels.items()):
            self._counts.setdefault(group, Counter())[names.get(label, str(label))] += count
        dropped = read.points_read - read.count
        self._counts["points"].update(
            read=read.points_read, dropped=dropped, kept=len(arrays[POINTS])
        )
        self._notes += [(kind, cloud.name) for kind in notes]
        self._clouds.append(cloud)
        self._origins.append(read.origin)
        self._arrays.append(arrays)
        self.size += sum(array.nbytes for array in arrays.values())

    def _table(self) -> Table:
        arrays = {
            "name": text([cloud.name for cloud in self._clouds]),
            "origin": np.array(self._origins),
        }
        if classes := self._decisions.folder_classes:
            labels = [classes.numbers[value_of(class_folder(cloud))] for cloud in self._clouds]
            arrays["label"] = np.array(labels, np.int64)
            self._counts["classes"].update(classes.names[label] for label in labels)
        for name in self._arrays[0]:
            arrays |= ragged(name, [own[name] for own in self._arrays])
        return Table(arrays)

    def block(self) -> Block:
        table = self._table() if self._clouds else None
        return Block(
            self._split,
            table,
            self.source_bytes,
            self._counts,
            self._notes,
            self.bad,
        )


def make_blocks(part: Clouds, settings: Settings) -> Blocks:
    gathered = _Gathered(part.splits[0], part.decisions, settings)
    for cloud in reading_ahead(
        part.clouds, lambda cloud: cloud.files if cloud.files[0].size < _BLOCK_BYTES else ()
    ):
        size = sum(file.size for file in cloud.files)
        # A large cloud is a block of its own, and so is not copied.
        if gathered.size >= _BLOCK_BYTES or (gathered.size and size >= _BLOCK_BYTES):
            yield gathered.block()
            gathered = _Gathered(part.splits[0], part.decisions, settings)
        try:
            gathered.add(cloud)
        except DataError as error:
            gathered.bad.append((cloud.name, str(error)))
        gathered.source_bytes += size
    yield gathered.block()


def warm_up_reading(part: Clouds, settings: Settings) -> None:
    """Compile the kernels that the first piece of its first file needs."""
    layout, file = part.decisions.layout, part.clouds[0].files[0]
    with suppress(DataError), opened(file, layout, settings) as scan:
        next(scan.read([0]), None)


def warm_up_subsampling(settings: Settings) -> None:
    points = np.zeros((1, 3), np.float32)
    if settings.dl:
        grid_subsample(points, labels=np.zeros(1, np.int32), dl=settings.dl)
        if settings.reproject:
            fill_nearest(points, points, np.empty(1, np.int32))
