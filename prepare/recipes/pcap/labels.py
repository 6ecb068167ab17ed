"""Gives each packet its label: from the ground truth, the rules, or its capture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepare.formats.packets.ground_truth import GroundTruth
from prepare.formats.packets.label_rules import Network, Rule
from prepare.kernels.packets.records import NO_TIME
from prepare.kernels.packets.rules import ANY, RULE, first_matches
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.settings import NORMAL
from prepare.recipes.pcap.traffic import Batch


def _host(network: Network | None) -> tuple[int, ...]:
    if network is None:
        return 0, 0, 0, 0, 0
    address, mask = int(network.network_address), int(network.netmask)
    return network.version, *divmod(address, 2**64), *divmod(mask, 2**64)


def _record(rule: Rule) -> tuple[Any, ...]:
    """A packet without a time has the lowest, so only a rule without times can match it."""
    earliest = NO_TIME + (rule.end is not None)
    return (
        earliest if rule.start is None else rule.start,
        2**63 - 1 if rule.end is None else rule.end,
        *(rule.port or (ANY, ANY)),
        ANY if rule.protocol is None else rule.protocol,
        _host(rule.host_a),
        _host(rule.host_b),
    )


class Labeller:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs, file = inputs, inputs.label_file
        self._ground = GroundTruth(file) if file and not inputs.rules else None
        self._rules = np.array([_record(rule) for rule in inputs.rules], RULE)
        self._rule_labels = np.array([*inputs.rule_labels, NORMAL], np.int32)
        self._matches = np.zeros(len(self._rule_labels), np.int64)
        self._packets = 0

    def labels(self, batch: Batch) -> NDArray[np.int32] | None:
        """None once the ground truth has run out. The packets are still counted, for `finish`."""
        self._packets += len(batch)
        if self._ground:
            labels = self._ground.take(len(batch))
            return labels if len(labels) == len(batch) else None
        if len(self._rules):
            rows = first_matches(batch.packets, batch.headers, self._rules)
            self._matches += np.bincount(rows, minlength=len(self._matches))
            return self._rule_labels[rows]
        return np.full(len(batch), self._inputs.capture_labels[batch.capture], np.int32)

    def finish(self) -> dict[str, int]:
        """Checks the ground truth's length. Returns each rule's matches."""
        if self._ground:
            self._ground.require_rows(self._packets)
        matches = zip(self._inputs.rules, self._matches.tolist(), strict=False)
        return {f"line {rule.line} ({rule.label})": count for rule, count in matches}
