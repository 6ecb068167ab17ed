"""Shares samples among a holdout's splits. Train is number 0."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prepare.errors import DataError, SettingsError
from prepare.messages import count_text
from prepare.recipes.draws import splits_by_name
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
    things = np.flatnonzero(present)
    split_numbers = np.full(len(present), NO_SPLIT, np.int8)
    if holdout:
        things = things[np.argsort(_scrambled(things, seed))]
    split_numbers[things] = np.repeat(range(1 + len(holdout)), split_sizes(holdout, len(things)))
    return split_numbers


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
