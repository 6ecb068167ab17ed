"""Gives each label its class number, once for all splits."""

from collections import defaultdict
from typing import NamedTuple

from prepare.errors import DataError
from prepare.formats.source import fold
from prepare.messages import count_text, log, some_of_them
from prepare.recipes.class_file import Classes, value_of
from prepare.recipes.classes import warn_of_spellings
from prepare.recipes.images.sets import Label, LabelledSet
from prepare.sources.splits import is_for_training

_MERGE = "list the classes in a --classes file, which can also merge them"


class Numbering(NamedTuple):
    numbers: dict[Label, int]  # Of the labels that occur. Some may be IGNORED.
    names: list[str]  # Empty if the source has only numbers.


def _require_matching(names_by_split: dict[str, set[str]]) -> None:
    """A split that spells its classes otherwise than train would be scored on other numbers."""
    trained = set[str]().union(*(own for s, own in names_by_split.items() if is_for_training(s)))
    for split, names in names_by_split.items() if trained else ():
        spellings = {fold(name): name for name in sorted(trained - names)}
        for name in sorted(names - trained):
            if twin := spellings.get(fold(name)):
                raise DataError(
                    f"The class {name!r} of {split} is spelled {twin!r} for training. Rename one, "
                    f"or {_MERGE}."
                )
        if names.isdisjoint(trained):
            raise DataError(
                f"No class of {split} is trained on: it has {some_of_them(sorted(names))}, and "
                f"training has {some_of_them(sorted(trained))}. Leave it out with --exclude. If "
                f"it is meant so, {_MERGE}."
            )
        if unseen := sorted(names - trained):
            found = count_text(len(unseen), "class")
            log.warning("%s has %s that training lacks: %s.", split, found, some_of_them(unseen))


def _given_numbers(given: Classes, names: dict[Label, str]) -> dict[Label, int]:
    """A list either has the labels among its names, or names them by its lines. Never both."""
    by_name = {value_of(name): number for number, name in enumerate(given.names)}
    has_labels = given.is_list and any(value_of(name) in by_name for name in names.values())
    numbers = {}
    for label, name in names.items():
        number = by_name.get(value_of(name)) if has_labels else given.number_of([name])
        if number is None:
            raise DataError(f"{given.unlisted(name)}. The name ignore leaves its images out.")
        numbers[label] = number
    return numbers


def numbering_of(whole: LabelledSet, given: Classes | None) -> Numbering:
    used, names_by_split = dict[Label, str](), defaultdict[str, set[str]](set)
    for split, label in dict.fromkeys((own.split, own.facts.label) for own in whole.inputs):
        if label is not None:
            used[label] = whole.classes.get(label, str(label))
            names_by_split[split].add(used[label])
    if given:
        return Numbering(_given_numbers(given, used), list(given.names))
    if not whole.classes:
        return Numbering({label: int(label) for label in used}, [])
    if not whole.is_numbered:
        _require_matching(names_by_split)
        if whole.layout in ("table", "parquet"):
            warn_of_spellings(used.values())
    numbers = {label: number for number, label in enumerate(whole.classes)}
    return Numbering(numbers, list(whole.classes.values()))
