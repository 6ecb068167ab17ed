"""The files that items and settings name."""

import os
import posixpath
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from prepare.formats.source import Member, Source

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


def with_paths(value: Any, change: Callable[[Any], object], is_path: Callable[[str], bool]) -> Any:
    """A copy in which each path, and each string that passes `is_path`, has been changed."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and is_path(value)):
        return change(value)
    if type(value) is dict:
        return {key: with_paths(each, change, is_path) for key, each in value.items()}
    if isinstance(value, list | tuple):
        changed = [with_paths(each, change, is_path) for each in value]
        return getattr(value, "_make", type(value))(changed)
    return value


def common_root(places: Sequence[str]) -> str:
    """Names count from here, so that the data can be moved as a whole."""
    if not places:
        return ""
    ends = [place + os.sep for place in places]
    folder = os.path.commonpath([min(ends), max(ends)])  # What those two share, all do.
    is_one_file = folder == places[0] and not os.path.isdir(folder)
    return os.path.join(os.path.dirname(folder) if is_one_file else folder, "")


def members(places: Sequence[str]) -> list[Member]:
    """A folder stands for all the files in it."""
    root, found = common_root(places), []
    source = Source(Path(root), is_archive=False)
    for place in places:
        name = place[len(root) :].replace(os.sep, "/")
        if os.path.isdir(place):
            found.append(Member(source, name, 0, None))
            found += [source.member(posixpath.join(name, n)) for n in Source.at(Path(place)).walk()]
        else:
            found.append(source.member(name))
    return found


def from_folder(value: Any, folder: str) -> Any:
    """With relative paths made to start from `folder`, if this process has another current one."""
    if os.getcwd() == folder:
        return value
    return with_paths(
        value,
        lambda place: type(place)(os.path.join(folder, place)),
        lambda text: os.path.isfile(os.path.join(folder, text)),
    )


def item_text(item: object, root: str) -> str:
    """Short, and without the place where the data lies."""
    shown = with_paths(item, lambda place: os.fspath(place).removeprefix(root), os.path.isabs)
    return _SHORT.repr(shown)
