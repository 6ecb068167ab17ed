"""Reads one cloud into its columns, a piece at a time, so that nothing is held twice."""

from collections.abc import Iterator

import numpy as np

from prepare.cache.table import Array, Arrays
from prepare.errors import DataError
from prepare.formats.points.fields import (
    COLORS,
    FINE_SCALE,
    LABELS,
    NO_LABEL,
    NORMALS,
    POINTS,
    columns_of,
)
from prepare.formats.source import Member
from prepare.kernels.arrays import Doubles, Flags
from prepare.kernels.points.grid import MAX_POINTS
from prepare.kernels.points.precision import Footprint
from prepare.kernels.points.triples import fill_triples
from prepare.recipes.class_file import IGNORED
from prepare.recipes.clouds import report
from prepare.recipes.clouds.cloud import S3DIS, Cloud, files_of
from prepare.recipes.clouds.labels import LabelMap
from prepare.recipes.clouds.opening import opened
from prepare.recipes.clouds.settings import Settings
from prepare.recipes.clouds.survey import Decisions, has_labels

NEAR = 2**13  # Up to here float32 keeps half a millimetre, and a cloud needs no origin.

_FAIR_ORIGIN = 2**10  # An origin this close to the median is as good as the median.
_PROBED_POINTS = 101  # Of each piece, for the median.
_SHORT_ROW_BYTES, _MOST_GUESSED_POINTS = 20, 2**24  # For a file that gives no count.
_MOST_ROUNDING = 0.01  # A centimetre. float32 passes it at 262 km from the origin.
_SLIVER_CELLS = 0.1  # Nobody means a grid whose one cell is ten times as wide as the cloud.
_MOST_OUTLIERS = 0.1  # This share of a cloud may lie anywhere.
_CLASSES = "classes"  # In a piece: labels that have been mapped already.
_NO_ORIGIN = np.zeros(3)


def _median(finite: Doubles) -> Doubles:
    return np.asarray(np.round(np.sort(finite, axis=0)[len(finite) // 2]) + 0.0)


class ReadCloud:
    """Its `arrays` hold only the finite points. Colours are as the files have them."""

    def __init__(self, cloud: Cloud, decisions: Decisions, settings: Settings) -> None:
        self._cloud, self._decisions, self._settings = cloud, decisions, settings
        self._files, self._label_file = files_of(cloud)
        self._map_labels, self.has_byte_colours = LabelMap(decisions.classes), False
        self._is_by_objects = cloud.facts.layout == S3DIS and settings.label is None
        self.notes: list[str] = []
        self._read(None)
        probes = np.concatenate(self._probes)
        median, footprint = _median(probes), Footprint.of(probes)
        has_fine_scale = FINE_SCALE in self.notes and footprint.is_on_the_globe
        if has_fine_scale or footprint.is_a_speck:
            self._check_grid(footprint)
        # An origin does no harm, so a doubt is reason enough to take one.
        may_be_degrees = has_fine_scale or footprint.is_a_speck or footprint.is_a_needle
        self.is_near = self.reach < NEAR and not self.origin.any() and not may_be_degrees
        if may_be_degrees:
            self._read(median if abs(median[2]) > NEAR else np.append(median[:2], 0))
        elif not (self.is_near or abs(median - self.origin).max() <= _FAIR_ORIGIN):
            self._read(median)
        self.notes = [note for note in self.notes if note != FINE_SCALE]
        if footprint.is_a_needle:
            self.notes.append(report.IN_DEGREES)
        if self.reach > 2 * NEAR:
            self._check_rounding(probes - self.origin)
            self.notes.append(report.FAR)

    def _check_grid(self, footprint: Footprint) -> None:
        """No cube suits degrees in x and y beside metres in z."""
        dl = self._settings.dl
        if dl and (footprint.is_a_needle or 0 < footprint.width < dl * _SLIVER_CELLS):
            raise DataError(
                f"{self._cloud.files[0].name}: x and y span only {footprint.width:.2g}, as degrees "
                "do, so the grid would merge points that lie far apart. Convert a projected copy, "
                "or leave out --dl"
            )

    def _check_rounding(self, some_points: Doubles) -> None:
        rounding = abs(some_points - some_points.astype(np.float32)).max(axis=1)
        if np.mean(rounding > _MOST_ROUNDING) > _MOST_OUTLIERS:
            raise DataError(
                f"{self._cloud.files[0].name}: its points lie so far apart that float32 would move "
                f"them by up to {rounding.max():.2g}. Cut it into smaller clouds, remove the "
                "points that do not belong, or use a larger unit"
            )

    def _read(self, origin: Doubles | None) -> None:
        """Without an origin, the first piece decides on one."""
        self._origin, self.count, self.reach = origin, 0, 0.0
        self.notes = []
        self._probes: list[Doubles] = []  # For each piece: some of its finite points.
        self._kept: list[Flags | int] = []  # For each piece: which points, or else how many.
        self.arrays: Arrays = {
            name: np.empty(
                (0, 3) if name in (POINTS, COLORS, NORMALS) else 0,
                np.int32 if name == LABELS else np.float32,
            )
            for name in self._decisions.columns
        }
        for file in self._files:
            for piece in self._pieces(file):
                self._add(piece, file)
        if not self.count:
            raise DataError(
                f"{self._cloud.files[0].name}: it has no finite point that is not withheld"
            )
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

    def _pieces(self, file: Member) -> Iterator[dict[str, list[Array]]]:
        layout, label_file = self._cloud.facts.layout, self._label_file
        wanted = self._decisions.columns
        labels = None
        if LABELS in wanted and label_file:
            labels = self._map_labels.of_file(label_file, layout)
        with opened(file, layout, self._settings) as scan:
            is_within = LABELS in wanted and not (label_file or self._is_by_objects)
            if is_within and self._settings.like:
                is_within = has_labels(self._cloud)
            found = columns_of(
                scan.names or (), self._settings.label if is_within else NO_LABEL, file.name
            )
            fields = {name: found[name] for name in wanted if name in found}
            if lacking := [name for name in wanted if name not in found and name != LABELS]:
                raise DataError(f"{file.name}: it lacks the {lacking[0]} that the others have")
            if COLORS in fields:
                self.has_byte_colours = scan.types[fields[COLORS][0]].itemsize == 1
            if scan.count:
                self._resize(self.count + scan.count)
            elif not self.count:  # Room that stays unused costs nothing, and growing does.
                size = sum(each.size for each in self._files)
                self._resize(min(size // _SHORT_ROW_BYTES, _MOST_GUESSED_POINTS))
            done = 0
            for values in scan.read([index for own in fields.values() for index in own]):
                each, size = iter(values), len(values[0])
                piece = {name: [next(each) for _ in own] for name, own in fields.items()}
                done += size
                if labels is not None:
                    piece[_CLASSES] = [labels[done - size : done]]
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
        if not len(probes):  # The few finite points may all lie between those.
            probes = np.array(axes, np.float64).T
            probes = probes[np.isfinite(probes).all(axis=1)][:_PROBED_POINTS]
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

    def _take_labels(self, piece: dict[str, list[Array]], file: Member) -> Array | int:
        if self._is_by_objects:
            return self._map_labels.of_object(file)
        if _CLASSES in piece:
            return piece.pop(_CLASSES)[0]
        return self._map_labels(piece.pop(LABELS)[0], file) if LABELS in piece else IGNORED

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
            self.arrays[LABELS][rows] = self._take_labels(piece, file)
        for name, own in piece.items():
            if len(own) == 3:
                fill_triples(own, _NO_ORIGIN, self.arrays[name][rows])
            else:
                self.arrays[name][rows] = own[0]
