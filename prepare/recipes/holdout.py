"""Shares samples, or groups of them, among a holdout's splits. Train is number 0."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prepare.errors import DataError, SettingsError
from prepare.messages import count_text
from prepare.recipes.draws import splits_by_name
from prepare.recipes.splits import TRAIN, WHOLE, Holdout, split_names

SplitNumbers = NDArray[np.int8]

NO_SPLIT = -1
_MOST_DEALT = 2**14  # With more groups, chance comes within a percent of the shares.
_SHUFFLES = 16


def _split_mix(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    mixed = (numbers + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed


def _scrambled(numbers: NDArray[np.int64], seed: int) -> NDArray[np.uint64]:
    """By SplitMix64, since NumPy does not promise the same shuffle in every version."""
    return _split_mix(_split_mix(np.array([seed], np.uint64)) + numbers.astype(np.uint64))


def split_sizes(holdout: Holdout, count: int) -> list[int]:
    """How many of `count` each split gets: at least one, while there are enough."""
    held_out, left = [], count
    for later, (_, share) in zip(range(len(holdout), 0, -1), holdout, strict=True):
        held_out.append(max(0, min(max(1, round(share * count)), left - later)))
        left -= held_out[-1]
    return [left, *held_out]


def deal(holdout: Holdout, seed: int, present: NDArray[np.bool_]) -> SplitNumbers:
    """The split of each thing, in exact shares, or NO_SPLIT for those not `present`."""
    things = np.flatnonzero(present)
    split_numbers = np.full(len(present), NO_SPLIT, np.int8)
    if holdout:
        things = things[np.argsort(_scrambled(things, seed))]
    split_numbers[things] = np.repeat(range(1 + len(holdout)), split_sizes(holdout, len(things)))
    return split_numbers


def draw(holdout: Holdout, seed: int, numbers: NDArray[np.int64]) -> SplitNumbers:
    """The split of each of these numbers, by chance, where there are too many to deal."""
    shares = [share for _, share in holdout]
    bounds = np.cumsum([1 - sum(shares), *shares[:-1]])
    return np.searchsorted(bounds, _scrambled(numbers, seed) / 2**64).astype(np.int8)


def hold_out(
    samples: Sequence[tuple[str, str]], holdout: Holdout, seed: int, noun: str
) -> list[str]:
    """From each sample's name and split, its split once shares of train are set aside."""
    splits = [split for _, split in samples]
    names = split_names(holdout)
    if taken := sorted(set(splits).intersection(names[1:])):
        raise SettingsError(
            f"The source has a {taken[0]} split already, so --holdout cannot make one."
        )
    is_training = [split == WHOLE or split.startswith(TRAIN) for split in splits]
    if (count := is_training.count(True)) < len(names):
        raise DataError(
            f"There are too few to hold some out: {count_text(count, noun)} to train on."
        )
    training = [name for (name, _), is_in in zip(samples, is_training, strict=True) if is_in]
    drawn = splits_by_name(training, holdout, seed)
    return [
        drawn[name] if is_in and (drawn[name] != TRAIN or own == WHOLE) else own
        for (name, own), is_in in zip(samples, is_training, strict=True)
    ]


def _deal_by_class(
    holdout: Holdout, seed: int, classes: Sequence[NDArray[np.int64]]
) -> tuple[dict[int, int], int]:
    """Each group's split, and how many splits lack a class that has groups enough for all."""
    given, lacking = dict[int, int](), 0
    for groups in classes:
        shuffled = groups[np.argsort(_scrambled(groups, seed))].tolist()
        has = Counter(given[group] for group in shuffled if group in given)
        needs = [size - has[n] for n, size in enumerate(split_sizes(holdout, len(groups)))]
        empty = [n for n, need in enumerate(needs) if need > 0 and not has[n]]
        further = [n for n, need in enumerate(needs) for _ in range(need - empty.count(n))]
        free = [group for group in shuffled if group not in given]
        given.update(zip(free, [*empty, *further], strict=False))
        lacking += len(empty[len(free) :])
    return given, lacking


class GroupDealer:
    """Shares out groups of samples, so that every class reaches every split if it can.

    The groups of a small class are dealt in exact shares, the rarest class first. Those of large
    ones are drawn by chance, so that memory does not grow with them.
    """

    def __init__(self, holdout: Holdout, seed: int) -> None:
        self._holdout, self._seed = holdout, seed
        self._small, self._large = dict[int, NDArray[np.int64]](), set[int]()  # By class.
        self._dealt = self._splits = np.zeros(0, np.int64)

    def learn(self, groups: NDArray[np.int64], labels: NDArray[np.int32]) -> None:
        order = labels.argsort()
        found, firsts = np.unique(labels[order], return_index=True)
        for label, own in zip(found.tolist(), np.split(groups[order], firsts[1:]), strict=False):
            if label not in self._large:
                self._small[label] = np.union1d(self._small.get(label, own[:0]), own)
                if len(self._small[label]) > _MOST_DEALT:
                    self._large.add(label)
                    del self._small[label]

    def decide(self) -> None:
        """A group may hold several classes, so that one shuffle can fail where another does not."""
        by_size = sorted(self._small.items(), key=lambda item: (len(item[1]), item[0]))
        classes, tries = [groups for _, groups in by_size], []
        for attempt in range(_SHUFFLES):
            tries.append(_deal_by_class(self._holdout, self._seed ^ attempt << 48, classes))
            if not tries[-1][1]:
                break
        given = min(tries, key=lambda outcome: outcome[1])[0]
        self._dealt, self._splits = (
            np.array(sorted(given.items()), np.int64).reshape(-1, 2).T.copy()
        )

    def groups_of_small_classes(self) -> dict[int, int]:
        return {label: len(groups) for label, groups in sorted(self._small.items())}

    def splits(self, groups: NDArray[np.int64]) -> SplitNumbers:
        numbers = draw(self._holdout, self._seed, groups)
        if len(self._dealt):
            places = np.searchsorted(self._dealt, groups).clip(max=len(self._dealt) - 1)
            is_dealt = self._dealt[places] == groups
            numbers[is_dealt] = self._splits[places[is_dealt]]
        return numbers


class TimeDealer:
    """Train gets the earliest samples. Those of one instant stay together."""

    def __init__(self, holdout: Holdout) -> None:
        self._holdout, self._times = holdout, [np.zeros(0, np.int64)]

    def learn(self, times: NDArray[np.int64], labels: NDArray[np.int32]) -> None:
        self._times.append(times)

    def decide(self) -> None:
        times, self._times = np.concatenate(self._times), []
        times.sort()
        firsts = np.cumsum(split_sizes(self._holdout, len(times)))[:-1]
        self._starts = times[firsts[firsts < len(times)]]

    def groups_of_small_classes(self) -> dict[int, int]:
        return {}

    def splits(self, times: NDArray[np.int64]) -> SplitNumbers:
        return np.searchsorted(self._starts, times, "right").astype(np.int8)
