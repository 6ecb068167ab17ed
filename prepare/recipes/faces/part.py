"""What the parts of all kinds of face set share: checking images, and gathering them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prepare.cache.table import Table
from prepare.engine.recipe import Block, Part
from prepare.errors import DataError
from prepare.formats.images import png
from prepare.formats.images.image_file import ImageFile
from prepare.formats.images.photo import check_photo
from prepare.formats.images.raster import turned
from prepare.formats.source import Member
from prepare.recipes.faces.set_warnings import ALIGNED_SIZE, OTHER_SIZE

PART_FILES, BLOCK_BYTES = 2048, 2**24


@dataclass(frozen=True)
class FacePart(Part, ABC):
    # By split: what planning learnt of the whole set. Only the first part carries it.
    details: Mapping[str, Mapping[str, int]] = field(default_factory=dict, kw_only=True)
    bits: int | None = field(default=None, kw_only=True)  # As in the settings.

    @abstractmethod
    def blocks(self) -> Generator[Block, None, None]: ...


class Image(NamedTuple):
    name: str
    content: bytes | Member


def _checked(name: str, content: bytes | Member, bits: int | None) -> tuple[ImageFile, list[str]]:
    """The file to store, and the kinds of note that it needs."""
    file = ImageFile(content, name) if isinstance(content, bytes) else ImageFile.read(content)
    notes, rescaled = check_photo(file, bits)
    if rescaled is not None:
        file = ImageFile(png.encode(turned(rescaled, file.orientation)), name)
    return file, notes


class Gathered:
    """One split's samples on their way into a block. A sample is one image, or a pair."""

    def __init__(self, split: str, bits: int | None) -> None:
        self.split, self._bits = split, bits
        self.images = list[bytes]()
        self.values = list[Any]()
        self.bad: list[tuple[str, str]] = []
        self._counts = Counter[str]()
        self._notes = list[tuple[str, str]]()
        self._bytes = 0

    def add(self, images: Sequence[Image], value: object) -> int:
        """Returns the bytes that it now holds more."""
        files, notes = [], []
        for name, content in images:
            try:
                file, kinds = _checked(name, content, self._bits)
                files.append(file)
                notes += [(kind, name) for kind in kinds]
            except DataError as error:
                self.bad.append((name, str(error)))
                return 0
        size = sum(len(file.data) for file in files)
        self._counts[OTHER_SIZE] += len([file for file in files if file.size != ALIGNED_SIZE])
        self._notes += notes
        self._bytes += size
        self.images += [file.data for file in files]
        self.values.append(value)
        return size

    def block(self, table: Table | None, **counts: Mapping[str, int]) -> Block:
        counts["images"] = {"all": len(self.images), OTHER_SIZE: self._counts[OTHER_SIZE]}
        return Block(self.split, table, self._bytes, counts, self._notes, self.bad)
