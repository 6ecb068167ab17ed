"""Everything that a conversion reads, and what each label stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from prepare.cache.manifest import UNUSED_CLASS
from prepare.errors import DataError
from prepare.formats.packets.label_rules import (
    NORMAL_NAME,
    NORMAL_SPELLINGS,
    Rule,
    is_normal,
    is_unlabelled,
    plain_word,
    read_rules,
)
from prepare.formats.source import Member
from prepare.formats.tables import whole_number
from prepare.recipes.class_file import IGNORED, Classes, read_classes
from prepare.recipes.pcap.find import find_captures, find_tables
from prepare.recipes.pcap.folders import class_of_each, classes_beside, require_no_splits
from prepare.recipes.pcap.settings import ANOMALY, NORMAL, UNMATCHED, Settings

UNMATCHED_NAME = "(unmatched)"


@dataclass(frozen=True)
class Inputs:
    captures: Sequence[Member]
    drawn_by: Sequence[str]  # For each capture, the name that decides its split.
    strays: Sequence[str]  # The files beside them that were passed over.
    capture_labels: Sequence[int]  # For the packets that nothing else labels.
    label_file: Member | None = None  # The ground truth, or the rules.
    rules: Sequence[Rule] = ()
    rule_labels: Sequence[int] = ()
    tables: Sequence[Member] = ()
    maybe_tables: Sequence[Member] = ()  # Those of them whose names leave it open.
    label_names: Sequence[str] = ()  # Empty where labels are plain numbers.
    class_file: Member | None = None
    classes: Classes | None = None  # They turn the labels into the numbers that are written.

    @property
    def files(self) -> list[Member]:
        return [*self.captures, *self.tables, *filter(None, (self.label_file, self.class_file))]

    @property
    def class_names(self) -> Sequence[str]:
        return self.classes.names if self.classes else self.label_names

    @property
    def may_drop(self) -> bool:
        """Whether a label can leave a packet out."""
        return bool(self.tables or self.classes) or UNMATCHED in self.rule_labels

    def of_captures(self, some: slice) -> "Inputs":
        return replace(self, captures=self.captures[some], capture_labels=self.capture_labels[some])

    def label_name(self, label: int) -> str:
        if label == UNMATCHED:
            return UNMATCHED_NAME
        return self.label_names[label] if self.label_names else str(label)

    def class_name(self, number: int) -> str:
        return self.classes.names[number] if self.classes else self.label_name(number)

    def class_of(self, label: int) -> int:
        """Its number under `--classes`, or IGNORED."""
        assert self.classes
        if label == UNMATCHED:
            return IGNORED
        name = self.label_name(label)
        spellings = [name, *NORMAL_SPELLINGS] if is_normal(name) else [name]
        if (number := self.classes.number_of(spellings)) is None:
            raise DataError(
                f"The label {self.classes.unlisted(NORMAL_NAME if name == '-1' else name)}."
            )
        return number

    def require_listed(self, labels: Iterable[int]) -> None:
        for label in labels if self.classes else ():
            self.class_of(label)


def number_labels(
    labels: Sequence[str], places: Sequence[str], classes: Classes | None
) -> tuple[list[int], list[str]]:
    """Each label's number, and the names if the labels are names. `places` say where each is.

    Attacks count from 1, so that `label > 0` finds them. The names end with "normal", so that
    `class_names[label]` is right for -1 too. A word such as `Unknown` is UNMATCHED, unless
    `classes` names it.
    """

    def says_nothing(label: str) -> bool:
        return is_unlabelled(label) and (not classes or classes.number_of([label]) is None)

    numbers = [UNMATCHED if says_nothing(label) else whole_number(label) for label in labels]
    if None not in numbers:
        return [number for number in numbers if number is not None], []
    found, attacks = [], dict[str, tuple[int, str]]()
    for label, number, place in zip(labels, numbers, places, strict=True):
        if number == UNMATCHED:
            found.append(UNMATCHED)
        elif is_normal(label):
            found.append(NORMAL)
        elif number is not None and not classes:
            raise DataError(
                f"{place}: the label {label} is a number, and others are names. "
                "Use one kind throughout."
            )
        else:
            found.append(attacks.setdefault(plain_word(label), (len(attacks) + 1, label))[0])
    return found, [UNUSED_CLASS, *(name for _, name in attacks.values()), NORMAL_NAME]


def _by_name(inputs: Inputs, label_by: str, sources: Sequence[Path]) -> Inputs:
    classes = class_of_each(inputs.captures, label_by)
    names = set(classes)
    if label_by == "folder" and len(sources) == 1 and not inputs.classes:
        names |= classes_beside(sources[0], names)
    labels = {name: label for label, name in enumerate(sorted(names))}
    return replace(inputs, capture_labels=[labels[name] for name in classes], label_names=[*labels])


def _by_rules(inputs: Inputs, file: Member, unmatched: str) -> Inputs:
    rules = read_rules(file)
    places = [f"{file.name}, line {rule.line}" for rule in rules]
    numbers, names = number_labels([rule.label for rule in rules], places, inputs.classes)
    if unmatched == "normal":
        numbers = [NORMAL if number == UNMATCHED else number for number in numbers]
    return replace(inputs, label_file=file, rules=rules, rule_labels=numbers, label_names=names)


def find_inputs(settings: Settings, sources: Sequence[Path]) -> Inputs:
    captures, drawn_by, strays = find_captures(sources)
    require_no_splits(captures, settings)
    labels = [ANOMALY if settings.bad else NORMAL] * len(captures)
    inputs = Inputs(captures, drawn_by, strays, labels)
    if settings.classes:
        file = Member.at(settings.classes)
        inputs = replace(inputs, class_file=file, classes=read_classes(file))
    if settings.label_by:
        inputs = _by_name(inputs, settings.label_by, sources)
    elif settings.rules:
        inputs = _by_rules(inputs, Member.at(settings.rules), settings.unmatched)
    elif settings.flow_labels:
        tables, maybe_tables = find_tables(settings.flow_labels)
        inputs = replace(inputs, tables=tables, maybe_tables=maybe_tables)
    elif settings.ground:
        inputs = replace(inputs, label_file=Member.at(settings.ground))
    inputs.require_listed(inputs.capture_labels if settings.label_by else inputs.rule_labels)
    return inputs
