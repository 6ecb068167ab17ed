"""One cloud of a source, as it is known before it is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepare.formats.source import Member
from prepare.recipes.splits import WHOLE


@dataclass(frozen=True)
class Cloud:
    name: str
    files: Sequence[Member]  # An S3DIS room has one for each object.
    split: str = WHOLE
    label_file: Member | None = None
    path: str = ""  # From the source's root, with any wrapper and its suffix.
