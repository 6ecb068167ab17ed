"""Tells from the names in a source which command it is for."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from prepare.errors import DataError
from prepare.formats import archives
from prepare.formats.source import Source

_FOLDERS_SEEN, _FILES_SEEN = 200, 50  # A glance, however large the source. Files are by folder.
_SIGNS = {  # The surest come first.
    "cityscapes": ("Cityscapes", r"leftImg8bit|gtFine"),
    "modelnet40": ("ModelNet", r"modelnet\d+_(train|test)\.txt$|\.off$"),
    "coco": ("COCO's annotations", r"instances_[^/]*\.json$|\.coco\.json$|/result\.json$"),
    "pcap": ("packet captures", r"\.(pcap|pcapng|cap)(\.\w+)?$"),
    "faces": ("a set of faces", r"\.rec$|/pairs[^/]*\.txt$"),
    "clouds": ("point clouds", r"\.(ply|pcd|las|laz|xyz)$|/velodyne/|/Area_\d/"),
    "masks": (
        "images with masks",
        r"/(SegmentationClass\w*|masks?|annotations|labels|\w+annot)/.*\.png$|_(mask|L)\.png$",
    ),
}


def _some_paths(place: Path) -> Iterator[str]:
    if place.is_file() and not archives.is_packed(place):
        yield f"/{place.name}"
        return
    waiting = deque([(Source.at(place), "/")])
    for _ in range(_FOLDERS_SEEN):
        if not waiting:
            return
        folder, path = waiting.popleft()
        names = folder.names(folders=False)
        yield from (path + name for name in names[:: 1 + len(names) // _FILES_SEEN])
        waiting += [(folder.inside(n), f"{path}{n}/") for n in folder.names(folders=True)]


def other_command(recipe: str, sources: Sequence[Path]) -> str | None:
    """A sentence, if the sources bear another recipe's signs and none of this one's."""
    paths: list[str] = []
    with suppress(DataError, OSError):
        for place in sources[:1]:
            paths.extend(_some_paths(place))
    text = "\n".join(paths)
    suited = [name for name, (_, sign) in _SIGNS.items() if re.search(sign, text, re.I | re.M)]
    if not suited or recipe in suited:
        return None
    return f"The source looks like {_SIGNS[suited[0]][0]}, which `dsprep {suited[0]}` converts."
