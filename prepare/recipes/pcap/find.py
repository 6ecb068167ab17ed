"""Lists the captures, in order, from files, folders, zips and lists of paths."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from prepare.errors import DataError
from prepare.formats import archives, tables
from prepare.formats.packets.capture_files import is_capture
from prepare.formats.source import Member, Source
from prepare.formats.tables import TextTable
from prepare.layouts import MANIFEST_SUFFIX
from prepare.recipes.locate import places_text, usual_places

_USUAL_NAMES = ("pcap", "pcaps", "captures")
# A file named like this must be a capture, so that a damaged one is not passed over as a stray.
_SUFFIX = re.compile(
    r"\.(pcap|pcapng|cap|dmp)\d*(\.(gz|bz2|xz|zst|lz4|zip|7z|rar))?$", re.IGNORECASE
)
_PLAINLY_OTHER = re.compile(  # Any other file that is passed over gets a warning.
    r"(\.(txt|csv|tsv|md|json|xml|pdf|png|html?|xlsx?|h5|hdf5|log|labeled|binetflow|py|sh|md5|sha\d*)|readme|licen[cs]e)$",
    re.IGNORECASE,
)
_LIST_HEADER = re.compile(r"(path|file|file_?name|capture|pcap)s?", re.IGNORECASE)
_TABLE = re.compile(
    r"(\.(csv|tsv|binetflow|labeled)|(^|/)conn[^/]*\.(log|json))(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_MAYBE_A_TABLE = re.compile(r"\.(txt|log|json|jsonl|ndjson|xlsx?|ods|parquet)$", re.IGNORECASE)
_DOCUMENT = re.compile(r"readme|licen[cs]e|synthetic", re.IGNORECASE)
_HEAD_BYTES = 512
_WHERE_FROM = (
    "tcpdump and Wireshark record captures. To try dsprep without one, run "
    "`dsprep sample pcap DIR`."
)


def _natural(name: str) -> tuple[list[list[str | int]], str]:
    """Sorts `x.pcap2` before `x.pcap10`, as a recorder that rotates its files wrote them."""
    steps = [re.split(r"([0-9]+)", step) for step in name.split("/")]
    return [[int(run) if i % 2 else run for i, run in enumerate(step)] for step in steps], name


def _in_folder(source: Source, strays: list[str]) -> list[Member]:
    files = [source.member(name) for name in sorted(source.walk(), key=_natural)]
    if not (captures := [f for f in files if _SUFFIX.search(f.name) or is_capture(f)]):
        raise DataError(f"{source} holds no pcap or pcapng files. {_WHERE_FROM}")
    others = {file.name for file in files} - {file.name for file in captures}
    strays += sorted(name for name in others if not _PLAINLY_OTHER.search(name))
    return captures


def _listed_path(file: Member, line: int, entry: str) -> Path:
    """A relative entry starts from the list's folder or, as in pcapAE, from the current one."""
    spellings = dict.fromkeys([os.path.expanduser(entry), entry.replace("\\", "/")])
    places = [home / spelling for spelling in spellings for home in (file.path.parent, Path())]
    found = [place for place in places if os.path.exists(place)]
    if not found:
        raise DataError(
            f"{file.name}, byte 0: not a pcap or pcapng capture. Nor is it a list of them: line "
            f"{line} is {entry[:200]!r}, and there is no such file. In a list, mend or "
            "delete that line."
        )
    if not found[0].samefile(found[-1]):
        raise DataError(
            f"{file.name}, line {line}: {entry!r} could be {found[0]} or {found[-1].absolute()}. "
            "Write the whole path, or run the command from the list's folder."
        )
    return found[0]


def _listed(file: Member, strays: list[str]) -> Iterator[Member]:
    def is_header(entry: str) -> bool:
        return bool(_LIST_HEADER.fullmatch(entry)) and not (file.path.parent / entry).exists()

    entries = TextTable.read(file).entries(is_header)
    if not entries:
        raise DataError(
            f"{file.name}, byte 0: expected a capture or a list of them, found neither."
        )
    for line, entry in entries:
        yield from _captures_at(_listed_path(file, line, entry), strays, may_be_list=False)


def _captures_at(path: Path, strays: list[str], may_be_list: bool = True) -> list[Member]:
    if path.is_dir():
        return _in_folder(Source.at(path), strays)
    file = Member.at(path)
    if is_capture(file):
        return [file]
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(b"PK\3\4") or archives.SUFFIX.search(path.name):
        return _in_folder(Source.at(path), strays)
    is_text = head and b"\0" not in head and file.size <= tables.MAX_BYTES
    # Converting anything else reports it as no capture.
    return (
        list(_listed(file, strays))
        if may_be_list and is_text and not _SUFFIX.search(file.name)
        else [file]
    )


def default_source() -> Path:
    places = usual_places(_USUAL_NAMES)
    for place in places:
        if place.exists():
            return place
    looked = places_text(places)
    raise DataError(
        f"Found no captures in:{looked}\nName a capture, a folder of them, or a list of their "
        f"paths. {_WHERE_FROM}"
    )


def find_captures(sources: Sequence[Path]) -> tuple[list[Member], list[str]]:
    """The captures, and the files that were passed over but may hold some.

    Loose files are named from the deepest folder that holds them all, unless that is the root.
    """
    strays: list[str] = []
    files = [file for source in sources for file in _captures_at(source, strays)]
    root = Path(
        os.path.commonpath([f.source.home if f.source.is_archive else f.path.parent for f in files])
    )
    folder = Source.at(root)

    def renamed(file: Member) -> Member:
        if file.source.is_archive or root == root.parent:
            return file
        return file._replace(source=folder, name=file.path.relative_to(root).as_posix())

    return list(map(renamed, files)), strays


def _tables_at(path: Path, strays: list[str]) -> list[Member]:
    if not (path.is_dir() or archives.SUFFIX.search(path.name)):
        return [Member.at(path)]
    source = Source.at(path)
    names = sorted(source.walk(), key=_natural)
    ours = {
        name.removesuffix(MANIFEST_SUFFIX)
        for name in names
        if name.endswith(f".csv{MANIFEST_SUFFIX}")
    }
    names = [name for name in names if name.removesuffix(MANIFEST_SUFFIX) not in ours]
    if not (tables := list(filter(_TABLE.search, names))):
        raise DataError(
            f"{source} holds no tables, such as .csv or .binetflow files, or conn.log. Name each "
            "table that has another suffix, or that dsprep wrote."
        )
    others = (name for name in names if not (_TABLE.search(name) or _DOCUMENT.search(name)))
    strays += filter(_MAYBE_A_TABLE.search, others)
    return list(map(source.member, tables))


def find_tables(places: Sequence[Path]) -> tuple[list[Member], list[str]]:
    """The tables of `--flow-labels`, and the files that were passed over but may be some.

    Those that dsprep wrote count only if they are named.
    """
    strays: list[str] = []
    return [table for place in places for table in _tables_at(place, strays)], strays


def default_stem(sources: Sequence[Path]) -> str:
    """As in pcapAE, the file's name with `_` for each dot."""
    stem = Path(os.path.abspath(sources[0])).name.replace(".", "_")[:150] or "captures"
    return stem if len(sources) == 1 else f"{stem}_and_{len(sources) - 1}_more"


def class_of_each(captures: Sequence[Member], label_by: str) -> list[str]:
    """The file's name less its suffix, or its topmost folder that not all captures share."""
    if label_by == "file":
        return [_SUFFIX.sub("", file.path.name) for file in captures]
    root = Path(os.path.commonpath([file.path.parent for file in captures]))
    loose = [file for file in captures if file.path.parent == root]
    if len(loose) == len(captures):
        return [root.name] * len(captures)
    if loose:
        raise DataError(
            f"{loose[0].name} lies beside the class folders, so it has no class. "
            "Move it into one, or pass --label-by file."
        )
    return [file.path.relative_to(root).parts[0] for file in captures]
