"""Everything that a conversion reads, and what each label stands for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from prepare.errors import DataError
from prepare.formats import compression
from prepare.formats.packets.label_rules import Rule, read_rules
from prepare.formats.source import Member, Source, fold
from prepare.formats.tables import whole_number
from prepare.messages import some_of_them
from prepare.recipes.classes import warn_of_other_splits
from prepare.recipes.pcap.find import class_of_each, find_captures
from prepare.recipes.pcap.settings import ANOMALY, NORMAL, Settings

_NORMAL_NAME = re.compile(r"normal|benign|-1", re.IGNORECASE)


@dataclass(frozen=True)
class Inputs:
    captures: Sequence[Member]
    doubts: Sequence[str]  # Warnings about which files they are.
    capture_labels: Sequence[int]  # For the packets that nothing else labels.
    label_file: Member | None = None  # The ground truth, or the rules.
    rules: Sequence[Rule] = ()
    rule_labels: Sequence[int] = ()
    class_names: Sequence[str] = ()  # Empty where labels are plain numbers.

    @property
    def files(self) -> list[Member]:
        return [*self.captures, *([self.label_file] if self.label_file else [])]

    def label_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)


def _number_rules(file: Member, rules: Sequence[Rule]) -> tuple[list[int], list[str]]:
    """Each rule's label, and the class names if the rules give names.

    Attacks count from 1, so that `label > 0` finds them. The names end with "normal", so that
    `class_names[label]` is right for -1 too.
    """
    numbers = [whole_number(rule.label) for rule in rules]
    if None not in numbers:
        return [number for number in numbers if number is not None], []
    labels, attacks = [], dict[str, tuple[int, str]]()
    for rule, number in zip(rules, numbers, strict=True):
        if _NORMAL_NAME.fullmatch(rule.label):
            labels.append(NORMAL)
        elif number is not None:
            raise DataError(
                f"{file.name}, line {rule.line}: the label {rule.label} is a number, and others "
                "are names. Use one kind throughout."
            )
        else:
            fresh = len(attacks) + 1, rule.label
            labels.append(attacks.setdefault(fold(rule.label), fresh)[0])
    return labels, ["(unused)", *(name for _, name in attacks.values()), "normal"]


def _doubts(captures: Sequence[Member], strays: Sequence[str]) -> Iterator[str]:
    if strays:
        yield f"Passed over {some_of_them(strays)}: no capture. Unpack any archive that holds some."
    uses = Counter(
        file.path.with_suffix("") if file.path.suffix in compression.SUFFIXES else file.path
        for file in captures
    )
    if repeats := [path.name for path, count in uses.items() if count > 1]:
        yield f"{some_of_them(repeats)}: given twice or more, perhaps compressed, and so repeated."


def find_inputs(settings: Settings, sources: Sequence[Path]) -> Inputs:
    captures, strays = find_captures(sources)
    defaults = [ANOMALY if settings.bad else NORMAL] * len(captures)
    inputs = Inputs(captures, list(_doubts(captures, strays)), defaults)
    if settings.label_by:
        classes = class_of_each(captures, settings.label_by)
        labels = {name: label for label, name in enumerate(sorted(set(classes)))}
        if settings.label_by == "folder" and len(sources) == 1 and sources[0].is_dir():
            warn_of_other_splits(Source.at(sources[0]), [*labels])
        return replace(inputs, capture_labels=[labels[c] for c in classes], class_names=[*labels])
    if settings.rules:
        file = Member.at(settings.rules)
        numbers, names = _number_rules(file, rules := read_rules(file))
        return replace(inputs, label_file=file, rules=rules, rule_labels=numbers, class_names=names)
    return replace(inputs, label_file=Member.at(settings.ground)) if settings.ground else inputs
