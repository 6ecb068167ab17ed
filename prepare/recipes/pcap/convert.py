"""Converts packet captures into square fragments of bytes.

The raw data is any number of pcap or pcapng files. Packet numbers, tails and flows cross files, so
they all form one part, which `stream.py` converts.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from prepare.cache.manifest import Manifest
from prepare.engine.recipe import Blocks, Found, Part, Recipe, Split
from prepare.messages import log
from prepare.recipes.function import public_function
from prepare.recipes.pcap import summary
from prepare.recipes.pcap.find import default_source, default_stem
from prepare.recipes.pcap.inputs import Inputs, find_inputs
from prepare.recipes.pcap.settings import Settings
from prepare.recipes.splits import holdout_text, stale_splits


@dataclass(frozen=True)
class CaptureSplit(Split):
    inputs: Inputs


@dataclass(frozen=True)
class Captures(Part):
    inputs: Inputs


class Pcap(Settings, Recipe[CaptureSplit, Captures]):
    def find(self) -> Found[CaptureSplit]:
        if not self.holdout and self.seed != Pcap.seed:
            log.warning("Without --holdout, --seed changes nothing.")
        sources = self.source or [default_source()]
        inputs = find_inputs(self, sources)
        home = Path(os.path.abspath(sources[0] if sources[0].is_dir() else sources[0].parent))
        stem = f"{self.name or default_stem(sources)}_{self.mode}{self.chunk}"
        settings = self.recorded() | {
            "labels": self.labels,
            "layer": "transport" if self.mode == "flow" else self.layer,
            "holdout": holdout_text(self.holdout),
            "seed": self.seed if self.holdout and self.mode != "byte" else None,
        }
        splits = [
            CaptureSplit(
                name,
                inputs.files,
                inputs.class_names,
                inputs,
                stem=f"{stem}_{name}" if self.holdout else stem,
                settings=settings,
                # In version 2, masks reach into tunnels and a timeout's flows stay together.
                version=2 if self.mask or self.flow_timeout else 1,
            )
            for name in self.splits
        ]
        return Found(home, stem, splits)

    def plan(self, splits: Sequence[CaptureSplit]) -> Sequence[Captures]:
        for doubt in splits[0].inputs.doubts:
            log.warning("%s", doubt)
        size = sum(file.size for file in splits[0].inputs.captures)
        # Records' headers seldom take half of a capture. Other settings may keep next to nothing.
        keeps_all = (self.mode, self.layer) == ("byte", "link") and len(splits) == len(self.splits)
        read = 2 * size if self.needs_survey else size
        return [Captures(self.splits, read, size // 2 if keeps_all else 0, splits[0].inputs)]

    def convert(self, part: Captures, scratch: Path) -> Blocks:
        from prepare.recipes.pcap.stream import Stream

        return Stream(self, part.inputs, scratch).blocks()

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        return summary.lines(manifests)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from summary.warnings(self, manifest, path)
        if self.holdout:
            yield from stale_splits(manifest, path)


pcap = public_function("pcap", Pcap)
