"""Checks a cache's data against the checksums in its manifest. It needs no source."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from prepare.cache import companions, record
from prepare.cache.manifest import OFFSETS, PICKLES, Manifest, Stretch, damaged
from prepare.cache.reader import opened, read_blocks
from prepare.errors import DataError

_PLACES_SHOWN = 5
_CACHE_NAMES = ("*.h5", "*.hdf5", "*/*.hdf5", "*_record.pkl", "modelnet*.dat")


def compare_blocks(file: IO[bytes], manifest: Manifest) -> Iterator[tuple[int, Stretch, list[str]]]:
    """Each block's first sample, its entry in the manifest, and its columns that differ."""
    start = 0
    for block, table in zip(manifest["blocks"], read_blocks(file, manifest), strict=True):
        found = table.checksums()
        wrong = [name for name in found if found[name] != block["checksums"][name]]
        # Wrong offsets select the wrong rows, which says nothing about the rows themselves.
        yield start, block, [name for name in wrong if name + OFFSETS not in wrong]
        start += block["samples"]


def _verify_file(path: Path, advance: Callable[[float], None]) -> Manifest:
    with opened(path) as (file, manifest):
        if manifest is None:
            raise DataError(
                f"{path}: there are no checksums to verify. This pickle is no cache of dsprep's, "
                "or its end is damaged or cut off."
            )
        is_pickle = manifest["format"] in PICKLES
        if is_pickle and record.is_intact(file):
            return manifest
        places = []
        for start, block, wrong in compare_blocks(file, manifest):
            stop = start + block["samples"]
            places += [f"column {name!r} (samples {start} to {stop - 1})" for name in wrong]
            advance(stop / manifest["samples"])
    if len(places) > _PLACES_SHOWN:
        places[_PLACES_SHOWN:] = [f"and {len(places) - _PLACES_SHOWN} more places"]
    if places or is_pickle:
        raise damaged(path, f"wrong checksum in {', '.join(places) or 'the pickle itself'}")
    return manifest


def caches_at(place: Path) -> list[Path]:
    """A file, or what is named like a cache in a folder. pcapAE's splits lie one level down."""
    if not place.is_dir():
        return [place]
    files = (path for pattern in _CACHE_NAMES for path in place.glob(pattern))
    return sorted(path for path in files if not path.name.startswith(".")) or [place]


def verify(
    path: Path, is_staged: bool = False, advance: Callable[[float], None] = lambda share: None
) -> Manifest:
    """The manifest of an intact cache. Otherwise a DataError says where the damage is."""
    if path.is_dir():
        raise DataError(f"{path}: this folder holds no caches.")
    manifest = _verify_file(path, advance)
    place = partial(companions.staged, path) if is_staged else path.with_name
    if fault := companions.first_fault(manifest, place):
        raise damaged(path, fault)
    return manifest
