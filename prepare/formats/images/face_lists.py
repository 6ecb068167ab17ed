"""The text files that name faces: a training list, LFW's `pairs.txt`, and three-column pairs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.lists import read_list, split_list
from prepare.formats.source import Member

MAX_BYTES = 2**31  # Some 50 million faces.
FOLDS = 10
_IMAGE_KINDS = "jpg jpeg jfif png bmp webp tif tiff pgm ppm"
IMAGE_SUFFIXES = tuple(f".{kind}" for kind in _IMAGE_KINDS.split())

_SUFFIX = rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_GAP = r"""["']?[\s,;|]+["']?"""
_PATH = rf"((?:(?!{_SUFFIX}{_GAP}).)+{_SUFFIX})"  # It may hold spaces, but not another path.
_NUMBER = r"(-?[0-9]{1,18})(?:\.0*)?"
_IMAGE = re.compile(_SUFFIX, re.IGNORECASE)
_FACE = re.compile(rf"'?{_PATH}{_GAP}{_NUMBER}'?", re.IGNORECASE)
_PAIR = re.compile(rf"'?{_PATH}{_GAP}{_PATH}{_GAP}{_NUMBER}'?", re.IGNORECASE)
_LFW_PERSON = rf"""([^\s,;|"]*[^\s,;|"0-9.][^\s,;|"]*){_GAP}{_NUMBER}"""
_LFW_SAME = re.compile(rf"{_LFW_PERSON}{_GAP}{_NUMBER}")
_LFW_DIFFERENT = re.compile(rf"{_LFW_PERSON}{_GAP}{_LFW_PERSON}")
_LFW_HEADER = re.compile(rf"(?:{_NUMBER}{_GAP})?{_NUMBER}")
_HEAD_BYTES, _HEAD_LINES = 2**13, 8

Entries = Sequence[tuple[int, str]]


class Faces(NamedTuple):
    paths: list[str]
    labels: list[int]


class Pairs(NamedTuple):
    paths: list[str]  # Each pair's left, then its right.
    same: list[bool]
    folds: list[int]


def equal_folds(count: int) -> list[int]:
    return [pair * FOLDS // count for pair in range(count)]


def _kind(entries: Entries) -> str | None:
    for (_, before), (_, entry) in zip([(0, ""), *entries], entries[:_HEAD_LINES], strict=False):
        if _PAIR.fullmatch(entry):
            return "pairs"
        if _FACE.fullmatch(entry):
            return "faces"
        if _LFW_HEADER.fullmatch(before) and _LFW_SAME.fullmatch(entry):
            return "lfw"
    return None


def kind_of(file: Member) -> str | None:
    """Either "faces", "pairs" or "lfw", by its first lines."""
    with file.open() as stream:
        return _kind(split_list(stream.read(_HEAD_BYTES)))


def _wrong(file: Member, line: int, expected: str, entry: str) -> DataError:
    return DataError(f"{file.name}, line {line}: expected {expected}, found {entry[:200]!r}.")


def _matches(
    file: Member, entries: Entries, form: re.Pattern[str], expected: str
) -> list[tuple[str, ...]]:
    """Lines at the top that name no image, and are not like a path and a label, are headings."""
    rows: list[tuple[str, ...]] = []
    for line, entry in entries:
        if match := form.fullmatch(entry):
            rows.append(match.groups())
        elif rows or _IMAGE.search(entry) or re.fullmatch(rf".*\w[/\\.]\w.*{_GAP}{_NUMBER}", entry):
            raise _wrong(file, line, expected, entry)
    return rows


def _faces(file: Member, entries: Entries) -> Faces:
    rows = _matches(file, entries, _FACE, "an image's path and a whole number")
    labels = [int(label) for _, label in rows]
    if min(labels) < 0:
        line, entry = entries[labels.index(min(labels)) - len(rows)]
        raise _wrong(file, line, "a label of 0 or more", entry)
    return Faces([path for path, _ in rows], labels)


def _pairs(file: Member, entries: Entries) -> Pairs:
    rows = _matches(file, entries, _PAIR, "two images' paths and 1, 0 or -1")
    for (line, entry), (_, _, flag) in zip(entries[-len(rows) :], rows, strict=True):
        if abs(int(flag)) > 1:
            raise _wrong(file, line, "1 for the same person, or 0 or -1 for two", entry)
    paths = [path for row in rows for path in row[:2]]
    return Pairs(paths, [int(flag) == 1 for _, _, flag in rows], equal_folds(len(rows)))


def _lfw(file: Member, entries: Entries) -> Pairs:
    first = next(
        n
        for n, (_, entry) in enumerate(entries)
        if _LFW_SAME.fullmatch(entry) and n and _LFW_HEADER.fullmatch(entries[n - 1][1])
    )
    folds, run = (int(number or 1) for number in _LFW_HEADER.findall(entries[first - 1][1])[0])
    if len(entries) - first != 2 * folds * run or run < 1:
        raise DataError(
            f"{file.name}, line {entries[first - 1][0]}: the header promises {2 * folds * run:,} "
            f"pairs, and {len(entries) - first:,} follow. Mend it, or download the file again."
        )
    pairs = Pairs([], [], [])
    for index, (line, entry) in enumerate(entries[first:]):
        fold, is_different = divmod(index // run, 2)
        if not (match := (_LFW_DIFFERENT if is_different else _LFW_SAME).fullmatch(entry)):
            raise _wrong(file, line, "name i name j" if is_different else "name i j", entry)
        people = (
            (match[1], match[2]),
            (match[3], match[4]) if is_different else (match[1], match[3]),
        )
        pairs.paths.extend(f"{name}/{name}_{int(number):04d}.jpg" for name, number in people)
        pairs.same.append(not is_different)
        pairs.folds.append(fold)
    return pairs


def read(file: Member) -> Faces | Pairs:
    entries = read_list(file, MAX_BYTES)
    for line, entry in entries:
        if "\ufffd" in entry and _IMAGE.search(entry):
            raise DataError(f"{file.name}, line {line}: this is not UTF-8. Save the file as that.")
    if not (kind := _kind(entries)):
        raise _wrong(
            file,
            entries[0][0] if entries else 1,
            "`path label`, `left right flag`, or the header and lines of LFW's pairs.txt",
            entries[0][1] if entries else "",
        )
    if kind == "faces" and "pair" in file.path.name.lower():
        raise DataError(
            f"{file.name} is named like a list of pairs, and has one path a line, as CPLFW's and "
            "CALFW's do. Use that set's .bin, or join each two lines into `left right flag`. If it "
            "is for training, rename it."
        )
    if kind == "faces":
        return _faces(file, entries)
    return _pairs(file, entries) if kind == "pairs" else _lfw(file, entries)
