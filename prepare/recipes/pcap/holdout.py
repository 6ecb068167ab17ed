"""Shares fragments, flows or packets among the splits. A side is a split's index; train is 0."""

import numpy as np
from numpy.typing import NDArray

from prepare.recipes.pcap.settings import Settings

Sides = NDArray[np.int8]

NO_SIDE = -1


def _split_mix(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    mixed = (numbers + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed


def _scrambled(numbers: NDArray[np.int64], seed: int) -> NDArray[np.uint64]:
    """By SplitMix64, since NumPy does not promise the same shuffle in every version."""
    return _split_mix(_split_mix(np.array([seed], np.uint64)) + numbers.astype(np.uint64))


def sizes(settings: Settings, count: int) -> list[int]:
    """How many of `count` each split gets: at least one, while there are enough."""
    held_out, left = [], count
    for later, (_, share) in zip(
        range(len(settings.holdout), 0, -1), settings.holdout, strict=True
    ):
        held_out.append(max(0, min(max(1, round(share * count)), left - later)))
        left -= held_out[-1]
    return [left, *held_out]


def deal(settings: Settings, present: NDArray[np.bool_]) -> Sides:
    """The side of each flow, or NO_SIDE for those not `present`."""
    flows, sides = np.flatnonzero(present), np.full(len(present), NO_SIDE, np.int8)
    if settings.holdout:
        flows = flows[np.argsort(_scrambled(flows, settings.seed))]
    sides[flows] = np.repeat(range(len(settings.splits)), sizes(settings, len(flows)))
    return sides


def draw(settings: Settings, packets: NDArray[np.int64]) -> Sides:
    """The side of each of these packet numbers, by chance, since there may be billions."""
    shares = [share for _, share in settings.holdout]
    bounds = np.cumsum([1 - sum(shares), *shares[:-1]])
    return np.searchsorted(bounds, _scrambled(packets, settings.seed) / 2**64).astype(np.int8)
