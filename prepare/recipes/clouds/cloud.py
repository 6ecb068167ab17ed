"""One cloud of a source, as it is known before it is read."""

from collections.abc import Sequence
from typing import NamedTuple

from prepare.formats.source import Member
from prepare.sources.inputs import Input

S3DIS, KITTI, FILES = "S3DIS", "SemanticKITTI", "files"


class Facts(NamedTuple):
    layout: str
    has_label_file: bool = False  # It is the last of the cloud's files.
    folder_class: tuple[int, str] | None = None  # Its number and name, under --label-by.


Cloud = Input[Facts]  # Its `item` is its path from the source's root, with any wrapper.


def is_las(file: Member) -> bool:
    return file.name.lower().endswith((".las", ".laz"))


def files_of(cloud: Cloud) -> tuple[Sequence[Member], Member | None]:
    """Its files of points, and any file of labels. A room of S3DIS has a file for each object."""
    if cloud.facts.has_label_file:
        return cloud.files[:-1], cloud.files[-1]
    return cloud.files, None
