"""Converts packet captures into square fragments of bytes.

The raw data is any number of pcap or pcapng files. Packet numbers, tails and flows cross files, so
they all form one part, which `stream.py` converts.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepare.cache.manifest import PCAPAE
from prepare.checks import some_of
from prepare.engine.options import Options
from prepare.engine.recipe import Block, Layout, Part, Recipe, Split
from prepare.messages import log
from prepare.recipes.holdout import Shares, holdout_text, parse_holdout
from prepare.recipes.locate import Place, as_path, as_paths
from prepare.recipes.pcap import summary
from prepare.recipes.pcap.find import default_source, default_stem
from prepare.recipes.pcap.inputs import Inputs, find_inputs
from prepare.recipes.pcap.settings import FORMATS, Settings, parse_mask

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from prepare.cache.manifest import Manifest
    from prepare.engine.options import Keywords
    from prepare.engine.result import Result


@dataclass(frozen=True)
class CaptureSplit(Split):
    stem: str
    inputs: Inputs


@dataclass(frozen=True)
class Captures(Part):
    inputs: Inputs


@dataclass(frozen=True)
class Pcap(Settings, Recipe[CaptureSplit, Captures]):
    name = "pcap"
    bulk = ("data",)

    @property
    def version(self) -> int:
        """Version 2 differs only in that masks reach into tunnels, and in how timeouts cut."""
        return 2 if self.mask or self.flow_timeout else 1

    def settings(self, split: CaptureSplit) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "chunk": int(self.chunk),
            "labels": self.labels,
            "layer": "transport" if self.mode == "flow" else self.layer,
            "mask": list(self.mask),
            "flow_timeout": self.flow_timeout and float(self.flow_timeout),
            "holdout": holdout_text(self.holdout),
            "seed": int(self.seed) if self.holdout and self.mode != "byte" else None,
        }

    def file_name(self, split: CaptureSplit, format: str) -> str:
        if format == PCAPAE:  # Its reader takes any one file of a folder.
            return f"{split.name}/{split.stem}.hdf5" if self.holdout else f"{split.stem}.hdf5"
        return f"{split.stem}_{self.mode}{self.chunk}{f'_{split.name}' if self.holdout else ''}.h5"

    def find(self, sources: Sequence[Path]) -> tuple[Path, Sequence[CaptureSplit]]:
        if not self.holdout and self.seed != Pcap.seed:
            log.warning("Without --holdout, --seed changes nothing.")
        sources = sources or [default_source()]
        inputs, stem = find_inputs(self, sources), self.stem or default_stem(sources)
        home = Path(os.path.abspath(sources[0] if sources[0].is_dir() else sources[0].parent))
        about = inputs.files, inputs.class_names, stem, inputs
        return home, [CaptureSplit(name, *about) for name in self.splits]

    def plan(self, splits: Sequence[CaptureSplit]) -> Sequence[Captures]:
        for doubt in splits[0].inputs.doubts:
            log.warning("%s", doubt)
        size = sum(file.size for file in splits[0].inputs.captures)
        # Records' headers seldom take half of a capture. Other settings may keep next to nothing.
        keeps_all = (self.mode, self.layer) == ("byte", "link") and len(splits) == len(self.splits)
        read = 2 * size if self.needs_survey else size
        return [Captures(self.splits, read, size // 2 if keeps_all else 0, splits[0].inputs)]

    def convert(self, part: Captures, scratch: Path) -> Generator[Block, None, None]:
        from prepare.recipes.pcap.stream import Stream

        return Stream(self, part.inputs, scratch).blocks()

    def layout(self, split: CaptureSplit, format: str, folder: Path) -> Layout:
        from prepare.cache import groups

        return groups.write

    def summary(self, manifests: Sequence[Manifest]) -> Iterable[str]:
        return summary.lines(manifests)

    def warnings(self, manifest: Manifest, path: Path) -> Iterable[str]:
        yield from summary.warnings(self, manifest, path)
        yield from summary.leftovers(self, manifest, path)


def pcap(
    source: Place | Iterable[Place] | None = None,
    *,
    mode: str = Settings.mode,
    chunk: int = Settings.chunk,
    name: str | None = None,
    ground: Place | None = None,
    bad: bool = Settings.bad,
    label_by: str | None = None,
    rules: Place | None = None,
    mask: str | Iterable[str] = Settings.mask,
    layer: str = Settings.layer,
    flow_timeout: float | None = None,
    holdout: Shares | None = None,
    seed: int = Settings.seed,
    format: str | Iterable[str] = Settings.formats,
    **options: Unpack[Keywords],
) -> Result:
    """Cut packet captures into square fragments, as `dsprep pcap` does.

    Args:
        source: A capture, a folder or zip of them, or a text list of paths; or several of these.
        mode: "byte", "packet", "flow" or "session".
        chunk: A fragment's bytes, a perfect square.
        name: Begins the outputs' names. By default the source's, with `_` for each dot.
        ground: A CSV with one label a packet.
        bad: Label every packet 1, not -1.
        label_by: "folder" or "file", for classification sets.
        rules: A CSV of `start,end,host_a,host_b,port,protocol,label`.
        mask: Some of "mac", "ip" and "port", to be zeroed.
        layer: Where a packet's bytes start: "link", "ip", "transport" or "payload".
        flow_timeout: The seconds of silence that end a flow.
        holdout: The share of each split beside train, such as `{"val": 0.1}`.
        seed: Decides which flows are held out.
        format: "hdf5", "pcapae", or both.
        options: As for `modelnet40`, whose result and errors it shares too.
    """
    from prepare.engine.run import run

    recipe = Pcap(
        mode=mode,
        chunk=chunk,
        stem=name,
        ground=as_path(ground),
        bad=bad,
        label_by=label_by,
        rules=as_path(rules),
        mask=parse_mask(mask),
        layer=layer,
        flow_timeout=flow_timeout,
        holdout=parse_holdout(holdout),
        seed=seed,
        formats=some_of("format", format, FORMATS),
    )
    return run(recipe, as_paths(source), Options(**options))
