"""Lists and reads the members of a folder or a zip, in place."""

from __future__ import annotations

import mmap
import os
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from prepare.errors import DataError

# zipfile raises RuntimeError for a password or an unknown method, and ValueError for bad names.
_READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)
T = TypeVar("T")

_SAMPLES_AHEAD = 8
_UTF8_FLAG = 0x800
# Deflate reaches 1,032 to 1 on zeros, and real data 2 to 20.
MAX_EXPANSION, _EXPANSION_GRACE_BYTES = 500, 2**28


def expands_too_far(stored: int, expanded: int) -> bool:
    return expanded > _EXPANSION_GRACE_BYTES + MAX_EXPANSION * stored


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _leads_out(name: str) -> bool:
    return name.startswith(("/", "../")) or "/../" in name


def fold(name: str) -> str:
    """macOS stores an accent apart from its letter, where editors join them."""
    return unicodedata.normalize("NFC", name).casefold()


class Spellings:
    """Looks a name up as it is spelled, or else in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self._spellings = {fold(name): name for name in names} | {n: n for n in names}

    def get(self, name: str) -> str | None:
        return self._spellings.get(name) or self._spellings.get(fold(name))


def _member_name(info: zipfile.ZipInfo) -> str:
    """The zip tools of Linux and macOS write UTF-8 without saying so."""
    with suppress(UnicodeError):
        if not info.flag_bits & _UTF8_FLAG:
            return info.filename.encode("cp437").decode()
    return info.filename


class _Archive:
    """An open zip, indexed as a tree."""

    def __init__(self, path: Path) -> None:
        try:
            self.zip = zipfile.ZipFile(path)
        except _READ_ERRORS as error:
            remedy = "If this is a download, it may be incomplete."
            if path.suffix.lower() != ".zip":
                remedy = "Name the dataset's folder or zip, and not one of its files."
            raise DataError(
                f"{path}: expected a folder or a whole zip ({_reason(error)}). {remedy}"
            ) from None
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.folders: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        infos = self.zip.infolist()
        if expands_too_far(path.stat().st_size, sum(info.file_size for info in infos)) or any(
            expands_too_far(info.compress_size, info.file_size) for info in infos
        ):
            raise DataError(
                f"{path}: it expands more than {MAX_EXPANSION} times, which is the limit. "
                "If it is real data, unpack it first."
            )
        for info in infos:
            path_in_zip = _member_name(info).replace("\\", "/")
            steps = [step for step in path_in_zip.split("/") if step not in ("", ".")]
            if ".." in steps:
                raise DataError(
                    f"{path}: its member {info.filename!r} leads out of it. Make the zip again, "
                    "from a folder that holds all of the data."
                )
            self.members["/".join(steps)] = info
            for depth, step in enumerate(steps):
                is_folder = depth < len(steps) - 1 or path_in_zip.endswith("/")
                self.folders["/".join(steps[:depth])][step] = is_folder


@lru_cache(maxsize=8)
def _open_archive(path: Path, _identity: tuple[int, ...]) -> _Archive:
    return _Archive(path)


def _archive(path: Path) -> _Archive:
    """Reading a large zip's index is slow, so it is done once per process and state of the file."""
    stat = path.stat()
    return _open_archive(path, (os.getpid(), stat.st_ino, stat.st_size, stat.st_mtime_ns))


@dataclass(frozen=True)
class Source:
    """A folder, a zip, or a folder within a zip. Names are relative to it, with forward slashes."""

    path: Path
    zipped: bool
    prefix: str = ""  # The folder within the zip, ending in a slash.

    @classmethod
    def at(cls, path: Path) -> Source:
        if not path.exists():
            raise DataError(f"{path}: no such folder or zip.")
        return cls(Path(os.path.abspath(path)), zipped=not path.is_dir())

    def __str__(self) -> str:
        return str(self.path / self.prefix)

    @property
    def home(self) -> Path:
        """The folder itself, or the one that holds the zip."""
        return self.path.parent if self.zipped else self.path

    def walk(self, above: frozenset[str] = frozenset()) -> Iterator[str]:
        """The names of all files in here, at any depth. A link back to a parent is not followed."""
        here = str(self) if self.zipped else os.path.realpath(self.path)
        if here not in above:
            yield from self.names(folders=False)
            for folder in self.names(folders=True):
                yield from (f"{folder}/{name}" for name in self.inside(folder).walk(above | {here}))

    def inside(self, folder: str) -> Source:
        if self.zipped:
            return replace(self, prefix=f"{self.prefix}{folder}/")
        return replace(self, path=self.path / folder)

    def names(self, *, folders: bool) -> list[str]:
        """The folders, or else the files, directly in here, sorted and without hidden ones."""
        if self.zipped:
            entries = _archive(self.path).folders.get(self.prefix.rstrip("/"), {})
        else:
            try:
                with os.scandir(self.path) as scan:
                    entries = {entry.name: entry.is_dir() for entry in scan}
            except OSError as error:
                raise DataError(f"{self}: cannot be listed ({_reason(error)}).") from None
        return sorted(n for n, is_dir in entries.items() if is_dir == folders and not _is_stray(n))

    def member(self, name: str) -> Member:
        """Describe a file without opening it. It may be missing, as all outside of here are."""
        if _leads_out(name):
            return Member(self, name, 0, None)
        try:
            if self.zipped:
                info = _archive(self.path).members[self.prefix + name]
                return Member(self, name, info.file_size, info.CRC)
            stat = os.stat(f"{self.path}/{name}")
            return Member(self, name, stat.st_size, stat.st_mtime_ns)
        except (KeyError, OSError, ValueError):
            return Member(self, name, 0, None)


class Member(NamedTuple):
    """One file of a source, as it was when it was found."""

    source: Source
    name: str
    size: int
    stamp: int | None  # Its mtime, or in a zip its CRC. None if the file is missing.

    @classmethod
    def at(cls, path: Path) -> Member:
        """A file that the user named."""
        if not path.is_file():
            problem = "expected a regular file" if path.exists() else "no such file"
            raise DataError(f"{path}: {problem}.")
        return Source.at(path.parent).member(path.name)

    @property
    def path(self) -> Path:
        """Where it is, taking a zip for a folder."""
        return self.source.path / self.source.prefix / self.name

    def expect(self) -> None:
        """Have the system start to read it. Only an ordinary file is opened, since a pipe waits."""
        if self.size and not self.source.zipped and hasattr(os, "posix_fadvise"):
            with suppress(OSError), open(f"{self.source.path}/{self.name}", "rb", 0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def has_changed(self) -> bool:
        return self.stamp is not None and self.source.member(self.name) != self

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Any failure to open or read the file becomes a DataError that names it."""
        if self.stamp is None:
            outside = f"the path leads out of {self.source.path.name or self.source}"
            raise DataError(
                f"{self.name}: {outside if _leads_out(self.name) else 'the file is missing'}"
            )
        try:
            if self.source.zipped:
                archive = _archive(self.source.path)
                with archive.zip.open(archive.members[self.source.prefix + self.name]) as file:
                    yield file
            else:
                with open(f"{self.source.path}/{self.name}", "rb") as file:
                    yield file
        except (KeyError, *_READ_ERRORS) as error:
            raise DataError(f"{self.name}: cannot be read ({_reason(error)})") from None

    def _require_within(self, limit: int) -> None:
        if self.size > limit:
            raise DataError(f"{self.name}: {self.size:,} bytes is over the limit of {limit:,}")

    def read(self, limit: int) -> bytes:
        """The whole file, unless it is larger than `limit` bytes."""
        self._require_within(limit)
        with self.open() as file:
            return file.read(self.size)

    def map(self, limit: int) -> bytes | mmap.mmap:
        """As `read`, but a file outside a zip is mapped, and takes no memory of its own."""
        self._require_within(limit)
        if self.source.zipped or not self.size:
            return self.read(limit)
        with self.open() as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def reading_ahead(
    samples: Sequence[T], files: Callable[[T], Iterable[Member | None]]
) -> Iterator[T]:
    """The samples, with the next few's files on their way, so the disk works while the CPU does."""
    for index, sample in enumerate(samples):
        first = index + _SAMPLES_AHEAD if index else 1
        for coming in samples[first : index + _SAMPLES_AHEAD + 1]:
            for file in filter(None, files(coming)):
                file.expect()
        yield sample
