"""Everything that a conversion reads, and what each label stands for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from prepare.cache.manifest import UNUSED_CLASS
from prepare.errors import DataError
from prepare.formats import compression
from prepare.formats.packets.label_rules import NORMAL_NAME, Rule, is_normal, plain_word, read_rules
from prepare.formats.source import Member, Source
from prepare.formats.tables import whole_number
from prepare.messages import some_of_them
from prepare.recipes.class_file import Classes, read_classes
from prepare.recipes.classes import warn_of_other_splits
from prepare.recipes.pcap.find import class_of_each, find_captures, find_tables
from prepare.recipes.pcap.settings import ANOMALY, NORMAL, UNMATCHED, Settings

_NORMAL_SPELLINGS = "normal", "benign", "-1"
UNMATCHED_NAME = "(unmatched)"


@dataclass(frozen=True)
class Inputs:
    captures: Sequence[Member]
    doubts: Sequence[str]  # Warnings about which files they are.
    capture_labels: Sequence[int]  # For the packets that nothing else labels.
    label_file: Member | None = None  # The ground truth, or the rules.
    rules: Sequence[Rule] = ()
    rule_labels: Sequence[int] = ()
    tables: Sequence[Member] = ()
    label_names: Sequence[str] = ()  # Empty where labels are plain numbers.
    class_file: Member | None = None
    classes: Classes | None = None  # They turn the labels into the numbers that are written.

    @property
    def files(self) -> list[Member]:
        return [*self.captures, *self.tables, *filter(None, (self.label_file, self.class_file))]

    @property
    def class_names(self) -> Sequence[str]:
        return self.classes.names if self.classes else self.label_names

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
        name = self.label_name(label)
        spellings = [name, *_NORMAL_SPELLINGS] if is_normal(name) else [name]
        if (number := self.classes.number_of(spellings)) is None:
            raise DataError(
                f"The label {self.classes.unlisted(NORMAL_NAME if name == '-1' else name)}."
            )
        return number

    def require_listed(self, labels: Iterable[int]) -> None:
        for label in labels if self.classes else ():
            self.class_of(label)


def number_labels(labels: Sequence[str], places: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each label's number, and the names if the labels are names. `places` say where each is.

    Attacks count from 1, so that `label > 0` finds them. The names end with "normal", so that
    `class_names[label]` is right for -1 too.
    """
    numbers = list(map(whole_number, labels))
    if None not in numbers:
        return [number for number in numbers if number is not None], []
    found, attacks = [], dict[str, tuple[int, str]]()
    for label, number, place in zip(labels, numbers, places, strict=True):
        if is_normal(label):
            found.append(NORMAL)
        elif number is not None:
            raise DataError(
                f"{place}: the label {label} is a number, and others are names. "
                "Use one kind throughout."
            )
        else:
            found.append(attacks.setdefault(plain_word(label), (len(attacks) + 1, label))[0])
    return found, [UNUSED_CLASS, *(name for _, name in attacks.values()), NORMAL_NAME]


def _doubts(captures: Sequence[Member], strays: Sequence[str]) -> Iterator[str]:
    if strays:
        yield f"Passed over {some_of_them(strays)}: no capture. Unpack any archive that holds some."
    uses = Counter(
        file.path.with_suffix("") if file.path.suffix in compression.SUFFIXES else file.path
        for file in captures
    )
    if repeats := [path.name for path, count in uses.items() if count > 1]:
        yield f"{some_of_them(repeats)}: given twice or more, perhaps compressed, and so repeated."


def _labelled(settings: Settings, sources: Sequence[Path]) -> Inputs:
    captures, strays = find_captures(sources)
    defaults = [ANOMALY if settings.bad else NORMAL] * len(captures)
    inputs = Inputs(captures, list(_doubts(captures, strays)), defaults)
    if settings.label_by:
        classes = class_of_each(captures, settings.label_by)
        labels = {name: label for label, name in enumerate(sorted(set(classes)))}
        if settings.label_by == "folder" and len(sources) == 1 and sources[0].is_dir():
            warn_of_other_splits(Source.at(sources[0]), [*labels])
        return replace(inputs, capture_labels=[labels[c] for c in classes], label_names=[*labels])
    if settings.rules:
        file = Member.at(settings.rules)
        rules = read_rules(file)
        places = [f"{file.name}, line {rule.line}" for rule in rules]
        numbers, names = number_labels([rule.label for rule in rules], places)
        return replace(inputs, label_file=file, rules=rules, rule_labels=numbers, label_names=names)
    if settings.flow_labels:
        tables, strays = find_tables(settings.flow_labels)
        doubt = f"Passed over {some_of_them(strays)}. If any is a table, name it in --flow-labels."
        return replace(inputs, tables=tables, doubts=[*inputs.doubts, *([doubt] if strays else [])])
    return replace(inputs, label_file=Member.at(settings.ground)) if settings.ground else inputs


def find_inputs(settings: Settings, sources: Sequence[Path]) -> Inputs:
    inputs = _labelled(settings, sources)
    if settings.classes:
        file = Member.at(settings.classes)
        inputs = replace(inputs, class_file=file, classes=read_classes(file))
        inputs.require_listed(inputs.capture_labels if settings.label_by else inputs.rule_labels)
    return inputs
