"""Works out which training inputs to leave out, so that no leak remains."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.source import fold
from prepare.messages import one_line
from prepare.tools.audit.findings import Findings
from prepare.tools.audit.splits import Split


class Mending(NamedTuple):
    lines: list[str]  # For --exclude-from.
    samples: int  # How many the inputs gave, with those that are no copies.
    copies: int
    recipe: str


def _inputs(split: Split) -> Iterator[str]:
    return map(split.cache.source, range(len(split)))


def _other_inputs(findings: Findings, split: Split) -> dict[str, Split]:
    """The names of the other splits' inputs, where those are known."""
    names = dict[str, Split]()
    for other in findings.splits:
        if other is not split:
            try:
                names |= dict.fromkeys(map(fold, _inputs(other)), other)
            except DataError:
                continue
    return names


def _line(name: str, split: Split, others: dict[str, Split]) -> str:
    other = others.get(fold(name))
    if split.manifest["details"].get("pack"):
        raise DataError(
            f"{split.path} comes from one pack, {name}, whose faces cannot be left out one by one. "
            "Leave the rows that --json gives out of training, with `cache.subset`."
        )
    if other and not other.is_training and split.manifest["recipe"] == "pcap":
        raise DataError(
            f"{name} gives samples to both {split.name} and {other.name}, so leaving it out is no "
            "remedy. Convert with --holdout-by capture, or leave the rows that --json gives out "
            "of training, with `cache.subset`."
        )
    if name.splitlines() != [name]:
        raise DataError(f"'{one_line(name)}' does not fit on a line of a list. Rename it.")
    is_plain = name == name.strip() and not name.startswith(("#", "\ufeff"))
    return name if is_plain and not other else f"{split.name}/{name}"


def mending_of(datasets: Sequence[Findings]) -> Mending:
    """Raises DataError, with another remedy, where no list can mend the leaks."""
    lines, sources = dict[str, None](), set[str]()
    samples, copies, recipe = 0, 0, ""
    for findings in datasets:
        leaking = {own: rows for own, rows in findings.leaking.items() if own.is_training and rows}
        if not leaking:
            continue
        sources.add(json.dumps([split.manifest["source"] for split in leaking]))
        if len(sources) > 1:
            raise DataError(
                "Several datasets leak, and a list serves one. Audit each one's files on their own."
            )
        given = 0
        for split, rows in leaking.items():
            names = dict.fromkeys(map(split.cache.source, sorted(rows)))
            others = _other_inputs(findings, split)
            lines |= dict.fromkeys(_line(name, split, others) for name in names)
            given += sum(1 for name in _inputs(split) if name in names)
            recipe = split.manifest["recipe"]
        samples, copies = max((samples, copies), (given, sum(map(len, leaking.values()))))
    return Mending(list(lines), samples, copies, recipe)
