"""A cache as its users see it: a sequence of samples."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import (
    OFFSETS,
    ORIENTATION,
    PHOTO,
    PICTURE,
    Manifest,
    checksum,
    damaged,
)
from prepare.cache.table import Array, Table
from prepare.errors import DataError

if TYPE_CHECKING:
    from prepare.formats.images.photo import Photo

Read = Callable[[Path], tuple[Manifest, Table]]


def _require_sound_offsets(path: Path, manifest: Manifest, table: Table) -> None:
    """One wrong offset would give a sample the rows of others, and they are quick to check."""
    for name in filter(table.is_ragged, table.names):
        offsets, start = table.arrays[name + OFFSETS], 0
        for block in manifest["blocks"]:
            own = offsets[start : start + block["samples"] + 1]
            found = checksum((own - own[0]).data) if len(own) and offsets[0] == 0 else None
            if found != block["checksums"].get(name + OFFSETS):
                raise damaged(path, f"column {name + OFFSETS!r} is damaged, from sample {start} on")
            start += block["samples"]


class Cache:
    """The samples of one cache file. Get one from `open_cache`.

    Members with an underscore are for the package's own loaders, and not public.
    """

    def __init__(self, path: Path, read: Read) -> None:
        self._path, self._read = path.absolute(), read
        self._manifest, self._table = read(path)
        self._encoded = self._manifest["encoded"]
        _require_sound_offsets(path, self._manifest, self._table)

    @property
    def manifest(self) -> Manifest:
        """A dict of the settings, class names and counts."""
        return self._manifest

    def __len__(self) -> int:
        return self._manifest["samples"]

    def __getitem__(self, index: int) -> dict[str, Any]:
        """One sample's columns, with images decoded. The arrays are copies, free to be changed."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"sample {index} is out of range: the cache has {len(self)}")
        values = {n: self._view(n, operator.index(index) % len(self)) for n in self._table.names}
        return {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value.copy()
            for name, value in values.items()
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def flat(self, column: str = "data") -> Array:
        """A whole fixed column, read-only and not copied: (samples, values), or (samples,)."""
        fixed = [name for name in self._table.names if not self._table.is_ragged(name)]
        if column not in fixed:
            raise ValueError(f"column must be one of {', '.join(fixed)}, got {column!r}")
        array = self._table.arrays[column]
        flat = array.reshape(len(array), -1) if array.ndim > 1 else array.view()
        flat.flags.writeable = False
        return flat

    def _view(self, column: str, index: int) -> Any:
        """One sample's value, read-only, and not copied unless it must be decoded."""
        if column not in self._encoded:
            return self._table.value(column, index)
        if self._encoded[column] == PHOTO:
            photo, orientation = self._photo(column, index)
            value = photo.picture(orientation)
        else:
            from prepare.formats.images.png import Png

            file = Png(*self._file(column, index))
            value = file.picture() if self._encoded[column] == PICTURE else file.numbers()
        value.flags.writeable = False
        return value

    def _file(self, column: str, index: int) -> tuple[bytes, str]:
        name = f"{self._path}, sample {index}, column {column!r}"
        return self._table.value(column, index).tobytes(), name

    def _photo(self, column: str, index: int) -> tuple[Photo, int]:
        from prepare.formats.images.photo import Photo

        photo, turns = Photo(*self._file(column, index)), self._table.arrays.get(ORIENTATION)
        return photo, photo.orientation if turns is None else int(turns[index])

    def __repr__(self) -> str:
        return f"<dsprep cache {str(self._path)!r}, {len(self):,} samples>"

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self._path, self._read, self._manifest["blocks"])


def reopen(path: Path, read: Read, blocks: object) -> Cache:
    cache = Cache(path, read)
    if cache.manifest["blocks"] != blocks:
        raise DataError(f"{path}: the cache was rebuilt with other data after it was opened.")
    return cache
