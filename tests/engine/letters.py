"""A recipe of inputs in few lines: each letter of a text file is a sample, numbered for the set."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from prepare.engine.recipe import Found, Recipe, Sample, Sizing, Split
from prepare.engine.run import run
from prepare.errors import DataError
from prepare.formats.source import Source
from prepare.layouts.hdf5 import Hdf5
from prepare.settings import path, whole
from prepare.sources.inputs import Input, looks_of


def _text(input):
    text = input.files[0].read(2**20).decode()
    if not text.isalpha():
        raise DataError(f"{input.name}: expected letters")
    return text


@dataclass(frozen=True)
class Letters(Recipe):
    """Each folder of the source is a split."""

    source: Path = path("")
    repeats: int = whole(2, "")

    def run(self):
        return run("letters", self, [Hdf5()])

    def find(self):
        source = Source.at(self.source)
        inputs = [
            Input(name.rpartition("/")[2], name.partition("/")[0], [source.member(name)], None)
            for name in source.walk()
            if name.endswith(".txt")
        ]
        names = dict.fromkeys(input.split for input in inputs)
        splits = [Split(name, [], [], settings=self.recorded(), has_survey=True) for name in names]
        return Found(source.home, "letters_{}".format, splits, inputs)

    def look(self, input):
        return sorted(set(_text(input)))

    def decide(self, splits):
        looks = (look for split in splits for _, look in looks_of(split.own_inputs, list[str]))
        letters = sorted({letter for look in looks for letter in look})
        return [replace(split, class_names=letters, decisions=letters) for split in splits]

    @property
    def ragged_columns(self):
        return ["copies"]

    def sizing(self, split):
        return Sizing(part_inputs=3, block_bytes=2000)

    def read(self, input, decisions):
        for place, letter in enumerate(_text(input)):
            label = np.int64(decisions.index(letter))
            columns = {
                "name": input.name,
                "label": label,
                "copies": np.full(place * self.repeats, label),
            }
            yield Sample(columns, {"classes": {letter: 1}})
