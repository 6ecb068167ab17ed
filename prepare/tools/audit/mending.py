"""Works out which training inputs to leave out, so that no leak remains."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from prepare.cache.reader import caches_beside
from prepare.cache.samples import Cache
from prepare.errors import DataError
from prepare.formats.source import fold
from prepare.layouts.opening import open_cache
from prepare.messages import one_line
from prepare.tools.audit.findings import Findings
from prepare.tools.audit.splits import Split

_BY_ROWS = "use `cache.subset` to train without the rows that --json gives"


class Mending(NamedTuple):
    lines: list[str]  # For --exclude-from.
    samples: int  # How many the inputs gave, with those that are no copies.
    copies: int
    recipe: str
    emptied: list[str]  # The splits of which nothing would be left.


def _inputs(cache: Cache) -> Iterator[str]:
    return map(cache.source, range(len(cache)))


def _names_elsewhere(findings: Findings, split: Split) -> set[str]:
    """A bare name would take its namesake from any split, so those that were not audited count."""
    paths = {other.path for other in findings.splits if other is not split}
    for name, manifest in caches_beside(split.path):
        is_alike = all(manifest[key] == split.manifest[key] for key in ("recipe", "format"))
        if is_alike and manifest["split"] != split.name:
            paths.add(split.path.with_name(name))
    names = set[str]()
    for path in paths:
        with suppress(DataError):  # It does not know its inputs.
            names.update(map(fold, _inputs(open_cache(path))))
    return names


def _require_removable(findings: Findings, split: Split, names: Collection[str]) -> None:
    """Packs and captures can be left out only whole."""
    if pack := split.manifest["details"].get("pack"):
        raise DataError(f"The faces of {pack} cannot be left out one by one, so {_BY_ROWS}.")
    for other in findings.splits:
        if split.manifest["recipe"] == other.manifest["recipe"] == "pcap" and not other.is_training:
            shared = next((name for name in _inputs(other.cache) if name in names), None)
            if shared:
                raise DataError(
                    f"{shared} gives samples to both {split.name} and {other.name}. Convert with "
                    f"--holdout-by capture, or {_BY_ROWS}."
                )


def _line(name: str, split: Split, elsewhere: set[str]) -> str:
    if name.splitlines() != [name]:
        raise DataError(f"The name {one_line(name)} does not fit on a line, so {_BY_ROWS}.")
    is_plain = name == name.strip() and not name.startswith(("#", "\ufeff"))
    return name if is_plain and fold(name) not in elsewhere else f"{split.name}/{name}"


def mending_of(datasets: Sequence[Findings]) -> Mending:
    """Raises DataError, with another remedy, where no list can mend the leaks."""
    lines, sources = dict[str, None](), set[str]()
    samples, copies, recipe, emptied = 0, 0, "", list[str]()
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
            _require_removable(findings, split, names)
            elsewhere = _names_elsewhere(findings, split)
            lines |= dict.fromkeys(_line(name, split, elsewhere) for name in names)
            lost = sum(1 for name in _inputs(split.cache) if name in names)
            given += lost
            if lost == len(split):
                emptied.append(split.name)
            recipe = split.manifest["recipe"]
        samples, copies = max((samples, copies), (given, sum(map(len, leaking.values()))))
    return Mending(list(lines), samples, copies, recipe, emptied)
