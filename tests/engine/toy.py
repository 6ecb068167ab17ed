"""A recipe unlike ModelNet40: streamed parts that feed two splits, with frames and small records.

Each source file is a part, and holds how many blocks to yield. Run as a program, it converts and
kills itself at a given step: `toy.py SOURCE OUT WORKERS STAGE STEP`.
"""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prepare.cache.table import Table, ragged, text
from prepare.engine.recipe import Block, Found, Part, Recipe, Split
from prepare.engine.run import run
from prepare.formats.source import Member, Source
from prepare.layouts.hdf5 import Hdf5
from prepare.progress import listener
from prepare.settings import path, whole


@dataclass(frozen=True)
class Stream(Part):
    file: Member


@dataclass(frozen=True)
class Toy(Recipe):
    source: Path = path("")
    samples: int = whole(5, "In each block.")
    side: int = whole(4, "")
    version: int = whole(1, "", is_recorded=False)

    def find(self):
        source = Source.at(self.source)
        files = [source.member(name) for name in source.names(folders=False)]
        about = {"settings": self.recorded(), "version": self.version}
        splits = [Split(name, files, [], streams=len(files), **about) for name in ("even", "odd")]
        return Found(source.home, "toy_{}".format, splits)

    def run(self, layout=None):
        return run("toy", self, [layout or Hdf5()])

    def plan(self, splits):
        return [Stream(("even", "odd"), 100, 0, file) for file in splits[0].files]

    def convert(self, part, scratch):
        with (part.file.source.path.parent / "converted").open("a") as log:
            print(part.file.name, file=log)
        for number in range(int(part.file.read(9))):
            random = np.random.default_rng([int(part.file.name), number])
            records = [random.integers(9, size=(i % 3, 2)) for i in range(self.samples)]
            arrays = {
                **ragged("records", records),
                "name": text(["é" * (number + 1)] * self.samples),
                "frame": random.integers(256, size=(self.samples, self.side, 3), dtype=np.uint8),
            }
            split = ("even", "odd")[number % 2]
            yield Block(split, Table(arrays), 1, {"blocks": {"made": 1}})


if __name__ == "__main__":
    from tests.engine import toy

    source, out, workers, fatal_stage, fatal_step = sys.argv[1:]
    stages = []

    def progress(stage, done, total):
        stages.append(stage)
        if stages.count(fatal_stage) == int(fatal_step):
            os.kill(os.getpid(), signal.SIGKILL)

    listener.set(progress)
    toy.Toy(source=source, out=out, workers=int(workers)).run()
