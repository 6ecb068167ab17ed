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
from prepare.engine.options import Options
from prepare.engine.recipe import Block, Part, Recipe, Split
from prepare.engine.run import run
from prepare.formats.source import Member, Source
from prepare.progress import listener


@dataclass(frozen=True)
class Stream(Part):
    file: Member


@dataclass(frozen=True)
class Toy(Recipe):
    name = "toy"
    version = 1
    bulk = ("frame",)

    samples: int = 5  # In each block.
    side: int = 4
    formats: tuple = ("hdf5",)

    def find(self, sources):
        source = Source.at(sources[0])
        files = [source.member(name) for name in source.names(folders=False)]
        return source.home, [Split(name, files, []) for name in ("even", "odd")]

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

    def settings(self, split):
        return {"samples": self.samples, "side": self.side}

    def file_name(self, split, format):
        return f"toy_{split.name}.h5"


if __name__ == "__main__":
    from tests.engine import toy

    source, out, workers, fatal_stage, fatal_step = sys.argv[1:]
    stages = []

    def progress(stage, done, total):
        stages.append(stage)
        if stages.count(fatal_stage) == int(fatal_step):
            os.kill(os.getpid(), signal.SIGKILL)

    listener.set(progress)
    run(toy.Toy(), [Path(source)], Options(out=out, workers=int(workers)))
