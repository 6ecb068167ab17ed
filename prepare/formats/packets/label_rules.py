"""An attack schedule: a CSV of `start,end,host_a,host_b,port,protocol,label`.

An empty cell matches anything. So whatever could shift or drop a cell is refused, never guessed.
"""

import csv
import io
import ipaddress
import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple

from prepare.errors import DataError
from prepare.formats.lists import read_text
from prepare.formats.source import Member

MAX_RULES = 2**12  # Each packet is tried against each.

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_SEPARATORS = ",;\t|"
_PROTOCOLS = {"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "gre": 47, "icmpv6": 58, "sctp": 132}
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# Not 09.20 or 20170704, which are a time of day and a date.
_EPOCH_SECONDS = re.compile(r"(?!0\d|(19|20)\d{6}$)\d+([.,]\d+)?")
# An extra column named like this was meant to narrow the rules, where a note is not.
_CONDITION = re.compile(
    r"(^|_)([sd]|src|dst)?(ip|host|port|proto|protocol|addr|address|time|date)(_|$)"
)
_ISO_TIME = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)[T ](\d\d?):?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?"
    r" ?(?:Z|UTC|([+-])(\d\d)(?::?(\d\d))?)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_WHOLE = r"(\d{1,5})(?:[.,]0*)?"  # pandas saves 80 as 80.0 in a column with gaps.


class Rule(NamedTuple):
    """None matches anything. Times are nanoseconds, and both ends of a range belong to it."""

    line: int
    start: int | None
    end: int | None
    host_a: Network | None
    host_b: Network | None
    port: tuple[int, int] | None
    protocol: int | None
    label: str


def whole_number(cell: str) -> int | None:
    """A label as tools save it: pandas may write 1 as 1.0, and NumPy as 1.000e+00."""
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return int(value) if value.is_integer() and abs(value) < 2**31 else None


def _time(cell: str) -> int:
    if _EPOCH_SECONDS.fullmatch(cell):
        nanoseconds = int(Decimal(cell.replace(",", ".")).scaleb(9))
    elif iso := _ISO_TIME.fullmatch(cell):
        *clock, fraction, sign, hours, minutes = iso.groups("0")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        fields: list[Any] = [*map(int, clock), 0, timezone(-offset if sign == "-" else offset)]
        seconds = (datetime(*fields) - _EPOCH) // timedelta(seconds=1)
        nanoseconds = seconds * 10**9 + int(fraction.ljust(9, "0")[:9])
    else:
        raise ValueError
    if abs(nanoseconds) >= 2**63:
        raise ValueError
    return nanoseconds


def _ports(cell: str) -> tuple[int, int]:
    if not (ports := re.fullmatch(rf"{_WHOLE}(?: ?- ?(\d{{1,5}}))?", cell)):
        raise ValueError
    first, last = int(ports[1]), int(ports[2] or ports[1])
    if not first <= last < 2**16 or re.fullmatch(r"\d+[.,]000", cell):  # 8,000 is not port 8.
        raise ValueError
    return first, last


def _protocol(cell: str) -> int:
    number = re.fullmatch(_WHOLE, cell)
    protocol = int(number[1]) if number else _PROTOCOLS.get(cell.lower(), 256)
    if protocol > 255:
        raise ValueError
    return protocol


def _label(cell: str) -> str:
    if not cell.isprintable() or "\N{REPLACEMENT CHARACTER}" in cell:
        raise ValueError
    return cell


_TIME = _time, "epoch seconds, or ISO 8601 with an offset, such as 2017-07-04T09:20-03:00"
_HOST = ipaddress.ip_network, "an IP address, or a network such as 192.168.10.0/24"
_COLUMNS: dict[str, tuple[Callable[[str], Any], str]] = {
    "start": _TIME,
    "end": _TIME,
    "host_a": _HOST,
    "host_b": _HOST,
    "port": (_ports, "a port, or a range such as 1-1024"),
    "protocol": (_protocol, f"a number up to 255, or one of {', '.join(_PROTOCOLS)}"),
    "label": (_label, "an integer or a name, in UTF-8"),
}
_HEADER = ",".join(_COLUMNS)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not cells[0].startswith("#"):
            yield reader.line_num, cells


def _table(name: str, text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The columns' titles, and the rows under them. The header tells the separator."""
    tables = [list(_rows(text, separator)) for separator in _SEPARATORS]
    for rows in tables:
        for index, (line, cells) in enumerate(rows):
            titles = [re.sub(r"[ -]", "_", cell.lower()) for cell in cells]
            known = [title for title in titles if title in _COLUMNS]
            if "label" not in known or len(known) < 2:
                continue
            misspelt = len(known) < min(len(_COLUMNS), sum(map(bool, titles)))
            extra = any(_CONDITION.search(title) for title in titles if title not in _COLUMNS)
            if misspelt or extra or len(set(known)) < len(known):
                raise DataError(
                    f"{name}, line {line}: expected the columns {_HEADER}, found {','.join(cells)}."
                )
            for above, row in rows[:index]:
                if len(row) >= len(known) and sum(map(bool, row[1:])):
                    raise DataError(f"{name}, line {above}: a rule must come after the header.")
            return titles, rows[index + 1 :]
    return list(_COLUMNS), max(tables, key=lambda rows: sum(len(cells) for _, cells in rows))


def _rule(place: str, line: int, titles: list[str], cells: list[str]) -> Rule:
    needed = 1 + max(index for index, title in enumerate(titles) if title in _COLUMNS)
    if len(cells) < needed or any(cells[len(titles) :]):
        raise DataError(f"{place}: expected the cells {','.join(titles)}, found {len(cells)}.")
    row, values = dict(zip(titles, cells, strict=False)), []
    for title, (parse, expected) in _COLUMNS.items():
        cell = row.get(title, "")
        try:
            values.append(parse(cell) if cell else None)
        except (ValueError, ArithmeticError):
            raise DataError(
                f"{place}, {title}: expected {expected}, found {cell[:60]!r}."
            ) from None
    rule = Rule(line, *values)  # type: ignore[arg-type]
    if not rule.label:
        raise DataError(f"{place}: the label is empty. Give an integer or a name.")
    if rule.start is not None and rule.end is not None and rule.end < rule.start:
        raise DataError(f"{place}: the end, {row['end']}, is before the start, {row['start']}.")
    return rule


def read_rules(file: Member) -> list[Rule]:
    text = read_text(file)
    if "\0" in text:
        raise DataError(f"{file.name}: expected lines of text. Save it as CSV in UTF-8.")
    if text.count("\n") > 16 * MAX_RULES:
        raise DataError(f"{file.name} is over the limit of {MAX_RULES:,} rules.")
    try:
        titles, rows = _table(file.name, text)
    except csv.Error as error:
        raise DataError(f"{file.name}: expected a CSV of {_HEADER} ({error}).") from None
    if not 0 < len(rows) <= MAX_RULES:
        raise DataError(
            f"{file.name} has {len(rows):,} rules; expected 1 to {MAX_RULES:,} rows of {_HEADER}."
        )
    return [_rule(f"{file.name}, line {line}", line, titles, cells) for line, cells in rows]
