"""Measures a rerun after 1% of new files beside a full build, in CPU time on one worker.

If DSPREP_RELEASE names another release's command, its full build takes turns with them.
"""

import filecmp
import json
import os
import random
import shutil
from pathlib import Path

from measure import DSPREP, Run, arguments, clear, in_turns, prepared, report, run

import prepare
from prepare.recipes.clouds.sample import write_sample

NEW_SHARE = 0.01
ROOM_POINTS = 10**6
JOBS = {
    "coco": (5000, []),
    "masks": (5000, []),
    "clouds": (100, ["--dl", "0.03", "--reproject"]),
    "modelnet40": (4000, ["--format", "hdf5"]),
}


def source_of(recipe: str, count: int) -> Path:
    if recipe != "clouds":
        return prepared(recipe, count)[0]
    count = round(count * arguments().size)
    if not (source := arguments().folder / f"rooms-{count}").exists():
        write_sample(draft := source.with_suffix(".draft"), count, points=ROOM_POINTS)
        draft.rename(source)
    return source


def bench(recipe: str, count: int, options: list[str]) -> None:
    source = source_of(recipe, count)
    earlier, again, full = (arguments().folder / name for name in ("earlier", "again", "out"))

    def build(out: Path, *more: str, command: object = DSPREP) -> Run:
        return run(command, recipe, source, *options, "-j", 1, "-o", out, "--json", "-q", *more)

    def from_nothing(out: Path, *more: str, command: object = DSPREP) -> Run:
        clear(out)
        return build(out, *more, command=command)

    def rerun() -> Run:
        clear(again)
        for path in earlier.iterdir():
            shutil.copy(path, again)
        os.sync()
        return build(again)

    from_nothing(full)
    caches = map(prepare.open_cache, sorted(full.glob("*.h5")))
    names = [cache.source(row) for cache in caches for row in range(len(cache))]
    new = random.Random(0).sample(names, max(1, round(NEW_SHARE * len(names))))
    from_nothing(earlier, *(f"--exclude={name}" for name in new))
    contenders = {"Rerun": rerun, "Full build": lambda: from_nothing(full)}
    if release := os.environ.get("DSPREP_RELEASE"):
        contenders["Release"] = lambda: from_nothing(full.with_name("release"), command=release)
    runs = in_turns(contenders, source)
    converted = sum(each["converted"] for each in json.loads(runs["Rerun"].stdout)["outputs"])
    assert converted == len(new), f"the rerun converted {converted} inputs, for {len(new)} new"
    assert all(filecmp.cmp(path, again / path.name, shallow=False) for path in full.iterdir())
    cpu = {name: own.cpu_seconds for name, own in runs.items()}
    report(f"{recipe}, rerun (CPU)", cpu["Rerun"], "a full build", cpu["Full build"])
    if release:
        report(f"{recipe}, full build (CPU)", cpu["Full build"], "the release", cpu["Release"])


if __name__ == "__main__":
    for name in arguments().names or JOBS:
        bench(name, *JOBS[name])
