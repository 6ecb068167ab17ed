"""Gives each name a split of a holdout. The split follows from the name and the seed alone.

So no sample changes its split when others come or go, and the shares are right within chance.
"""

from collections import Counter
from collections.abc import Iterable

import xxhash

from prepare.sources.splits import TRAIN, Holdout


def draw(name: str, seed: int) -> float:
    """A number from 0 up to 1, which is the same on every machine and in every release."""
    return (xxhash.xxh3_64_intdigest(name.encode(errors="surrogatepass"), seed) >> 11) / 2**53


def ranges_of(holdout: Holdout) -> dict[str, tuple[float, float]]:
    """The draws that each split takes. The order in which the shares were typed does not matter."""
    ranges, start = {}, 0.0
    for split, share in sorted(holdout):
        ranges[split] = start, start + share
        start += share
    return ranges | {TRAIN: (start, 1.0)}


def _split_at(number: float, ranges: dict[str, tuple[float, float]]) -> str:
    return next(split for split, (_, end) in ranges.items() if number < end)


def drawn_split(name: str, holdout: Holdout, seed: int) -> str:
    return _split_at(draw(name, seed), ranges_of(holdout))


def splits_by_name(names: Iterable[str], holdout: Holdout, seed: int) -> dict[str, str]:
    """Each name's split. A split that would stay empty takes the name that came closest to it."""
    ranges = ranges_of(holdout)
    draws = {name: draw(name, seed) for name in names}
    splits = {name: _split_at(number, ranges) for name, number in draws.items()}
    sizes = Counter(splits.values())
    for split in sorted(ranges.keys() - sizes.keys(), key=lambda split: (split != TRAIN, split)):
        middle = sum(ranges[split]) / 2
        spare = [(abs(draws[name] - middle), name) for name in draws if sizes[splits[name]] > 1]
        if spare:
            _, name = min(spare)
            sizes[splits[name]] -= 1
            splits[name] = split
    return splits
