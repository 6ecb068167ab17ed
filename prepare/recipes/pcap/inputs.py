"""Everything that a conversion reads, and what each label stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from prepare.errors import DataError
from prepare.formats.label_rules import Rule, read_rules, whole_number
from prepare.formats.source import Member
from prepare.recipes.pcap.find import class_of_each, find_captures
from prepare.recipes.pcap.settings import ANOMALY, NORMAL, Settings

_NORMAL_NAME = re.compile(r"normal|benign|-1", re.IGNORECASE)


@dataclass(frozen=True)
class Inputs:
    captures: Sequence[Member]
    capture_labels: Sequence[int]  # For the packets that nothing else labels.
    label_file: Member | None  # The ground truth, or the rules.
    rules: Sequence[Rule]
    rule_labels: Sequence[int]
    class_names: Sequence[str]  # Empty where labels are plain numbers.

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
            labels.append(attacks.setdefault(rule.label.casefold(), fresh)[0])
    return labels, ["(unused)", *(name for _, name in attacks.values()), "normal"]


def find_inputs(settings: Settings, sources: Sequence[Path]) -> Inputs:
    captures = find_captures(sources)
    if settings.label_by:
        classes = class_of_each(captures, settings.label_by)
        labels = {name: label for label, name in enumerate(sorted(set(classes)))}
        return Inputs(captures, [labels[name] for name in classes], None, (), (), list(labels))
    defaults = [ANOMALY if settings.bad else NORMAL] * len(captures)
    if settings.rules:
        file = Member.at(settings.rules)
        rules = read_rules(file)
        return Inputs(captures, defaults, file, rules, *_number_rules(file, rules))
    ground = Member.at(settings.ground) if settings.ground else None
    return Inputs(captures, defaults, ground, (), (), ())
