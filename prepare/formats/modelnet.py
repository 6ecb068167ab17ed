"""The layout of `modelnet40_normal_resampled`: its class names and its list files."""

import re

from prepare.formats.source import Member

_MODELNET40 = """airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk
    door dresser flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person
    piano plant radio range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe
    xbox"""
_MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"

CLASS_NAMES = {40: tuple(_MODELNET40.split()), 10: tuple(_MODELNET10.split())}
MODELNET40_CLOUDS = {"train": 9843, "test": 2468}
CLOUD_POINTS = 10_000
MAX_LIST_BYTES = 2**26  # Some five million names; the longest official list is 0.1 MB.

_LINE_END = re.compile(r"\r\n?|\n")


def list_name(classes: int, kind: str) -> str:
    """`kind` is a split, or `shape_names`."""
    return f"modelnet{classes}_{kind}.txt"


def read_list(file: Member) -> list[tuple[int, str]]:
    """A list's entries with their line numbers, less comments and what spreadsheets add."""
    text = file.read(MAX_LIST_BYTES).decode("utf-8-sig", errors="replace")
    entries = (line.strip().strip(' \t,;"') for line in _LINE_END.split(text))
    return [(line, entry) for line, entry in enumerate(entries, 1) if entry and entry[0] != "#"]
