"""Text files that give one entry a line."""

import re

from prepare.errors import DataError
from prepare.formats.source import Member

MAX_LIST_BYTES = 2**26  # Some five million names; ModelNet's longest list is 0.1 MB.

_LINE_END = re.compile(r"\r\n?|\n")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def read_text(file: Member) -> str:
    return _text(file.read(MAX_LIST_BYTES))


def split_list(data: bytes) -> list[tuple[int, str]]:
    """A list's entries with their line numbers, less comments and what spreadsheets add."""
    entries = (line.strip().strip(' \t,;"') for line in _LINE_END.split(_text(data)))
    return [(line, entry) for line, entry in enumerate(entries, 1) if entry and entry[0] != "#"]


def read_list(file: Member, limit: int = MAX_LIST_BYTES) -> list[tuple[int, str]]:
    if b"\0" in (data := file.read(limit)):
        line = 1 + data.count(b"\n", 0, data.index(b"\0"))
        raise DataError(f"{file.name}, line {line}: this is not UTF-8. Save the file as that.")
    return split_list(data)
