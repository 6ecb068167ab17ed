"""Lists the captures, in order, from files, folders, zips and lists of paths."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from prepare.errors import DataError
from prepare.formats import archives, compression, tables
from prepare.formats.packets.capture_files import is_capture, is_foreign_capture
from prepare.formats.source import Member, Source
from prepare.formats.tables import TextTable
from prepare.layouts import MANIFEST_SUFFIX
from prepare.messages import some_of_them
from prepare.recipes.locate import places_text, usual_places

_USUAL_NAMES = ("pcap", "pcaps", "captures")
# A file named like this must be a capture, so that a damaged one is not passed over as a stray.
CAPTURE_SUFFIX = re.compile(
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
_MAYBE_A_TABLE = re.compile(r"\.(txt|log|json|jsonl|ndjson)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_UNREAD_TABLE = re.compile(r"\.(xlsx?|ods|parquet)$", re.IGNORECASE)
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


def _may_hold_captures(file: Member) -> bool:
    """For a file that is no capture itself."""
    with suppress(DataError):
        if archives.SUFFIX.search(file.name) and not file.source.is_archive:
            return any(map(CAPTURE_SUFFIX.search, Source.at(file.path).walk()))
        if archives.is_packed(file.path) and file.path.suffix not in compression.SUFFIXES:
            return True
        if file.size:
            with file.open() as stream:
                return is_foreign_capture(stream.read(_HEAD_BYTES))
    return False


def _in_folder(source: Source, strays: list[str]) -> list[Member]:
    captures, others = list[Member](), list[Member]()
    for file in map(source.member, sorted(source.walk(), key=_natural)):
        if CAPTURE_SUFFIX.search(file.name) or is_capture(file):
            captures.append(file)
        elif not (_PLAINLY_OTHER.search(file.name) or _TABLE.search(file.name)):
            others.append(file)
    if unread := [file.name for file in others if _may_hold_captures(file)]:
        raise DataError(
            f"{some_of_them(unread)} in {source} may hold captures that dsprep cannot read there. "
            "Unpack an archive, and convert Network Monitor's or snoop's format with "
            "`editcap -F pcapng`. Then move the file away, or leave it out with --exclude."
        )
    if not captures:
        raise DataError(f"{source} holds no pcap or pcapng files. {_WHERE_FROM}")
    strays += (file.name for file in others)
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


def _named_from(folder: Source, file: Member) -> Member:
    """A loose file that lies in this folder, under its path from there."""
    is_root = folder.path == folder.path.parent
    if file.source.is_archive or is_root or not file.path.is_relative_to(folder.path):
        return file
    return file._replace(source=folder, name=file.path.relative_to(folder.path).as_posix())


def _listed(file: Member, strays: list[str]) -> Iterator[Member]:
    def is_header(entry: str) -> bool:
        return bool(_LIST_HEADER.fullmatch(entry)) and not (file.path.parent / entry).exists()

    entries = TextTable.read(file).entries(is_header)
    if not entries:
        raise DataError(
            f"{file.name}, byte 0: expected a capture or a list of them, found neither."
        )
    for line, entry in entries:
        for capture in _captures_at(_listed_path(file, line, entry), strays, may_be_list=False):
            yield _named_from(Source.at(file.path.parent), capture)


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
        if may_be_list and is_text and not CAPTURE_SUFFIX.search(file.name)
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


def _require_each_once(captures: Sequence[Member]) -> None:
    uses = Counter(
        file.path.with_suffix("") if file.path.suffix in compression.SUFFIXES else file.path
        for file in captures
    )
    if repeats := [path.name for path, count in uses.items() if count > 1]:
        raise DataError(
            f"{some_of_them(repeats)}: given twice or more, perhaps compressed, so every sample "
            "would be repeated. Name each capture once, or leave a copy out with --exclude."
        )


def find_captures(sources: Sequence[Path]) -> tuple[list[Member], list[str], list[str]]:
    """The captures, the names that decide their splits, and the files that were passed over.

    A capture is named from the deepest folder that holds all sources. Its split goes by its path
    within its own source, which no other source can change, unless an earlier one has that too.
    """
    strays: list[str] = []
    files = [file for source in sources for file in _captures_at(source, strays)]
    _require_each_once(files)
    root = Source.at(Path(os.path.commonpath([file.source.home for file in files])))
    captures, drawn_by = [_named_from(root, file) for file in files], dict[str, None]()
    for own, capture in zip(files, captures, strict=True):
        name = own.name
        while name in drawn_by:
            name = f"{capture.path.parent.name}/{name}"
        drawn_by[name] = None
    return captures, list(drawn_by), strays


def _tables_at(path: Path, maybe_tables: list[Member]) -> list[Member]:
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
    stems = {Path(name).with_suffix("") for name in filter(_TABLE.search, names)}
    if not stems:
        raise DataError(
            f"{source} holds no tables, such as .csv or .binetflow files, or conn.log. Name each "
            "table that has another suffix, or that dsprep wrote."
        )
    others = [name for name in names if not (_TABLE.search(name) or _DOCUMENT.search(name))]
    others = [name for name in others if Path(name).with_suffix("") not in stems]
    if unread := list(filter(_UNREAD_TABLE.search, others)):
        raise DataError(
            f"{some_of_them(unread)} in {source} may label flows, but is no text. Save it as CSV "
            "under the same name, or leave it out with --exclude."
        )
    maybe = set(filter(_MAYBE_A_TABLE.search, others))
    maybe_tables += map(source.member, sorted(maybe))
    return [source.member(name) for name in names if name in maybe or _TABLE.search(name)]


def find_tables(places: Sequence[Path]) -> tuple[list[Member], list[Member]]:
    """The tables of `--flow-labels`, and those among them that may turn out to be none.

    Those that dsprep wrote count only if they are named.
    """
    maybe_tables: list[Member] = []
    return [table for place in places for table in _tables_at(place, maybe_tables)], maybe_tables


def default_stem(sources: Sequence[Path]) -> str:
    """As in pcapAE, the file's name with `_` for each dot."""
    stem = Path(os.path.abspath(sources[0])).name.replace(".", "_")[:150] or "captures"
    return stem if len(sources) == 1 else f"{stem}_and_{len(sources) - 1}_more"
