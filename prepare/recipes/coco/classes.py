"""One map of classes for all of a dataset's splits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prepare.formats.coco import Category, Key, key

_Identity = tuple[str, Key]


def _name(category: Category) -> str:
    return str(category.id if category.name is None else category.name)


def _identities(categories: Sequence[Category]) -> list[_Identity]:
    """Exports of one set often number its classes differently, so a name says more than an id.

    The id only tells apart the categories of one file that share a name.
    """
    names = [_name(category).strip().casefold() for category in categories]
    uses = Counter(names)
    return [(n, key(c.id) if uses[n] > 1 else None) for n, c in zip(names, categories, strict=True)]


class ClassMap:
    """The training split's categories in their order, then any that only other splits have."""

    def __init__(self, categories: Mapping[str, Sequence[Category]]) -> None:
        self._categories, self._labels, self.names = categories, dict[_Identity, int](), list[str]()
        self._order = sorted(categories, key=lambda split: ("train" not in split.lower(), split))
        for some in map(categories.__getitem__, self._order):
            for identity, category in zip(_identities(some), some, strict=True):
                if self._labels.setdefault(identity, len(self.names)) == len(self.names):
                    self.names.append(_name(category))

    def of(self, split: str) -> dict[int, Category]:
        """A split's own categories, by class."""
        some = self._categories[split]
        return {self._labels[i]: c for i, c in zip(_identities(some), some, strict=True)}

    def doubts(self, split: str) -> Iterator[str]:
        first = self._order[0]
        if extra := sorted(self.of(split).keys() - self.of(first).keys()):
            names = ", ".join(self.names[label] for label in extra[:5]) + ", ..." * (len(extra) > 5)
            yield f"The {split} split has classes that {first} lacks, which come last: {names}."
