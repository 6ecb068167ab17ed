"""Reads one cloud into its columns, a piece at a time, so that nothing is held twice."""

import re
from collections.abc import Iterator

import numpy as np

from prepare.cache.table import Array, Arrays
from prepare.errors import DataError
from prepare.formats.points.fields import (
    COLORS,
    IN_DEGREES,
    LABELS,
    NO_LABEL,
    NORMALS,
    POINTS,
    columns_of,
)
from prepare.formats.points.rows import TextRows
from prepare.formats.points.text import head_lines
from prepare.formats.source import Member
from prepare.kernels.arrays import Doubles, Flags
from prepare.kernels.points.grid import MAX_POINTS
from prepare.kernels.points.triples import fill_triples
from prepare.recipes.class_file import IGNORED, Classes
from prepare.recipes.clouds.find import KITTI, S3DIS, Cloud
from prepare.recipes.clouds.opening import opened
from prepare.recipes.clouds.settings import Settings
from prepare.recipes.clouds.survey import Decisions

NEAR = 2**13  # Up to here float32 keeps half a millimetre, and a cloud needs no origin.

_FAIR_ORIGIN = 2**10  # An origin this close to the median is as good as the median.
_PROBED_POINTS = 101  # Of each piece, for the median.
_SHORT_ROW_BYTES, _MOST_GUESSED_POINTS = 20, 2**24  # For a file that gives no count.
_DEGREES_WIDE = 0.1  # Some 10 km.
_NO_ORIGIN = np.zeros(3)


def _median(finite: Doubles) -> Doubles:
    return np.round(np.sort(finite, axis=0)[len(finite) // 2]) + 0.0 if len(finite) else np.zeros(3)


def _seem_degrees(finite: Doubles) -> bool:
    """Whether x and y barely change, at a place on the globe, while z does as metres do."""
    if not len(finite):
        return False
    extent, is_on_the_globe = np.ptp(finite, axis=0), 1 < abs(finite[:, :2]).max() <= 180
    return bool(is_on_the_globe and 0 < extent[:2].max() < min(_DEGREES_WIDE, extent[2] / 100))


class _LabelMap:
    def __init__(self, classes: Classes | None) -> None:
        self._classes = classes
        known = {IGNORED: IGNORED, **classes.numbers} if classes else {}
        rows = sorted((value, n) for value, n in known.items() if isinstance(value, int))
        self._values, self._numbers = np.array(rows, np.int32).reshape(-1, 2).T

    def __call__(self, values: Array, file: Member) -> Array:
        with np.errstate(invalid="ignore"):
            labels = values.astype(np.int32)
        if not np.can_cast(values.dtype, np.int32) and len(wrong := values[labels != values]):
            raise DataError(
                f"{file.name}: expected labels that are whole and fit int32, found {wrong[0]}"
            )
        if not self._classes:
            return labels
        places = self._values.searchsorted(labels)
        if len(wrong := labels[self._values.take(places, mode="clip") != labels]):
            raise DataError(f"{file.name}: the label {self._classes.unlisted(int(wrong[0]))}")
        return self._numbers[places]


def _read_label_file(file: Member, layout: str) -> Array:
    if layout == KITTI:
        data = file.read(4 * MAX_POINTS)
        if len(data) % 4:
            raise DataError(f"{file.name}, byte {len(data):,}: the file ends within a label")
        return np.frombuffer(data, "<u2")[::2]  # The other half numbers the instances.
    with file.open() as stream:
        rows = TextRows(stream, file, 1, line_end=head_lines(stream, file)[1])
        pieces = [_LabelMap(None)(column, file) for (column,) in rows.read([0])]
    return np.concatenate([np.zeros(0, np.int32), *pieces])


class ReadCloud:
    """Its `arrays` hold only the finite points. Colours are as the files have them."""

    def __init__(self, cloud: Cloud, decisions: Decisions, settings: Settings) -> None:
        self._cloud, self._decisions, self._settings = cloud, decisions, settings
        self._map_labels, self.colour_scale = _LabelMap(decisions.classes), 255
        self._read(None)
        probes = np.concatenate(self._probes)
        median = _median(probes)
        self.is_near = self.reach < NEAR and not self.origin.any()
        is_fair = abs(median - self.origin).max() <= _FAIR_ORIGIN
        if not (self.is_near or is_fair):
            self._read(median)
        if IN_DEGREES not in self.notes and _seem_degrees(probes):
            self.notes.append(IN_DEGREES)

    def _read(self, origin: Doubles | None) -> None:
        """Without an origin, the first piece decides on one."""
        self._origin, self.count, self.reach = origin, 0, 0.0
        self.notes: list[str] = []
        self._probes: list[Doubles] = []  # For each piece: some of its finite points.
        self._kept: list[Flags | int] = []  # For each piece: which points, or else how many.
        self.arrays: Arrays = {
            name: np.empty(
                (0, 3) if name in (POINTS, COLORS, NORMALS) else 0,
                np.int32 if name == LABELS else np.float32,
            )
            for name in self._decisions.columns
        }
        for file in self._cloud.files:
            for piece in self._pieces(file):
                self._add(piece, file)
        if not self.count:
            raise DataError(f"{self._cloud.files[0].name}: it has no finite point")
        self._resize(self.count)

    @property
    def origin(self) -> Doubles:
        return np.zeros(3) if self._origin is None else self._origin

    @property
    def points_read(self) -> int:
        return sum(each if isinstance(each, int) else len(each) for each in self._kept)

    def is_kept(self) -> Flags:
        return np.concatenate([np.ones(n, bool) if isinstance(n, int) else n for n in self._kept])

    def _resize(self, count: int) -> None:
        """In place. The system moves large arrays without copying them."""
        if count > MAX_POINTS:
            raise DataError(f"{self._cloud.name}: over the limit of {MAX_POINTS:,} points")
        for name, array in self.arrays.items():
            if len(array):
                array.resize((count, *array.shape[1:]), refcheck=False)
            else:
                self.arrays[name] = np.empty((count, *array.shape[1:]), array.dtype)

    def _object_label(self, file: Member) -> int:
        name, classes = re.sub(r"_\d+$", "", file.path.stem.lower()), self._decisions.classes
        assert classes
        if name not in classes.numbers:
            raise DataError(f"{file.name}: {classes.unlisted(name)}")
        return classes.numbers[name]

    def _pieces(self, file: Member) -> Iterator[dict[str, list[Array]]]:
        layout = self._decisions.layout
        wanted = self._decisions.columns
        label_file = self._cloud.label_file
        is_beside = LABELS in wanted and label_file and self._settings.label is None
        labels = _read_label_file(label_file, layout) if label_file and is_beside else None
        with opened(file, layout, self._settings.columns) as scan:
            is_within = LABELS in wanted and not is_beside
            found = columns_of(
                scan.names or (), self._settings.label if is_within else NO_LABEL, file.name
            )
            fields = {name: found[name] for name in wanted if name in found}
            if COLORS in fields:
                is_byte = scan.types[fields[COLORS][0]].itemsize == 1
                self.colour_scale = 255 if is_byte else self._decisions.colour_scale
            if scan.count:
                self._resize(self.count + scan.count)
            elif not self.count:  # Room that stays unused costs nothing, and growing does.
                size = sum(each.size for each in self._cloud.files)
                self._resize(min(size // _SHORT_ROW_BYTES, _MOST_GUESSED_POINTS))
            done = 0
            for values in scan.read([index for own in fields.values() for index in own]):
                each, size = iter(values), len(values[0])
                piece = {name: [next(each) for _ in own] for name, own in fields.items()}
                done += size
                if labels is not None:
                    piece[LABELS] = [labels[done - size : done]]
                if size and (labels is None or done <= len(labels)):
                    yield piece
            self.notes += scan.notes
        if label_file and labels is not None and len(labels) != done:
            raise DataError(
                f"{label_file.name}: it has {len(labels):,} labels, for {done:,} points"
            )

    def _place_points(self, axes: list[Array], out: Array) -> Flags | None:
        """Returns which of them are finite, unless all are."""
        step = 1 + len(out) // _PROBED_POINTS
        probes = np.array([axis[::step] for axis in axes], np.float64).T
        probes = probes[np.isfinite(probes).all(axis=1)]
        self._probes.append(probes)
        if self._origin is None and len(probes):
            median = _median(probes)
            self._origin = median if abs(median).max() > NEAR else np.zeros(3)
        fill_triples(axes, self.origin, out)
        reach, is_finite = max(-float(out.min()), float(out.max())), None
        if not np.isfinite(reach):
            is_finite = np.asarray(np.isfinite(out).all(axis=1))
            reach = float(abs(out[is_finite]).max(initial=0))
        self.reach = max(self.reach, reach)
        return is_finite

    def _add(self, piece: dict[str, list[Array]], file: Member) -> None:
        start, size = self.count, len(piece[POINTS][0])
        if start + size > len(self.arrays[POINTS]):
            self._resize(start + max(size, min(start, 2**22)))
        points = self.arrays[POINTS][start : start + size]
        is_finite = self._place_points(piece.pop(POINTS), points)
        self._kept.append(size if is_finite is None else is_finite)
        if is_finite is not None:
            size = int(np.count_nonzero(is_finite))
            points[:size] = points[is_finite]
            piece = {name: [values[is_finite] for values in own] for name, own in piece.items()}
        rows, self.count = slice(start, start + size), start + size
        if LABELS in self.arrays:
            is_object = self._decisions.layout == S3DIS
            self.arrays[LABELS][rows] = (
                self._object_label(file)
                if is_object
                else self._map_labels(piece.pop(LABELS)[0], file)
            )
        for name, own in piece.items():
            if len(own) == 3:
                fill_triples(own, _NO_ORIGIN, self.arrays[name][rows])
            else:
                self.arrays[name][rows] = own[0]
