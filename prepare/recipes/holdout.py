"""Shares samples, or groups of them, among a holdout's splits. Train is number 0."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prepare.errors import DataError, SettingsError
from prepare.messages import count_text
from prepare.recipes.splits import TRAIN, WHOLE, Holdout, split_names

SplitNumbers = NDArray[np.int8]

NO_SPLIT = -1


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
    things, split_numbers = np.flatnonzero(present), np.full(len(present), NO_SPLIT, np.int8)
    if holdout:
        things = things[np.argsort(_scrambled(things, seed))]
    split_numbers[things] = np.repeat(range(1 + len(holdout)), split_sizes(holdout, len(things)))
    return split_numbers


def draw(holdout: Holdout, seed: int, numbers: NDArray[np.int64]) -> SplitNumbers:
    """The split of each of these numbers, by chance, where there are too many to deal."""
    shares = [share for _, share in holdout]
    bounds = np.cumsum([1 - sum(shares), *shares[:-1]])
    return np.searchsorted(bounds, _scrambled(numbers, seed) / 2**64).astype(np.int8)


def hold_out(splits: Sequence[str], holdout: Holdout, seed: int, noun: str) -> list[str]:
    """Each sample's split, once shares of train, or of a set without splits, are set aside."""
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
    numbers = deal(holdout, seed, np.array(is_training)).tolist()
    return [
        names[n] if n > 0 or own == WHOLE else own for own, n in zip(splits, numbers, strict=True)
    ]
