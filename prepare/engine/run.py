"""One conversion, from start to end: find, compare, build what is out of date, publish."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prepare.cache import companions
from prepare.cache.manifest import HDF5
from prepare.cache.reader import read_manifest
from prepare.checks import require_flags
from prepare.engine.options import Options
from prepare.engine.recipe import Recipe
from prepare.engine.result import Output, Result
from prepare.engine.targets import State, Target, list_targets, state_of
from prepare.errors import DataError, RunError
from prepare.formats.source import warning_of_doubts
from prepare.messages import log
from prepare.progress import showing_progress


def run(recipe: Recipe[Any, Any], sources: Sequence[Path], options: Options) -> Result:
    started = time.perf_counter()
    require_flags(recipe)
    with warning_of_doubts():
        home, splits = recipe.find(sources)
    folder = home if options.out is None else Path(options.out)
    targets = list_targets(recipe, splits, folder, options.fingerprint)
    states = [state_of(target, options) for target in targets]
    written: dict[Path, str | None] = {}
    if not options.check and _outdated(targets, states, options):
        with showing_progress():
            written = _bring_up_to_date(recipe, folder, targets, options)
        states = [State(read_manifest(target.path)) for target in targets]

    outputs, manifests = [], {}
    for target, state in zip(targets, states, strict=True):
        outputs += _describe(target, state, written)
        if state.manifest and not state.outdated:
            manifests[target.split.name] = state.manifest
    warnings = [
        warning
        for target, state in zip(targets, states, strict=True)
        if state.manifest and target.path in written
        for warning in recipe.warnings(state.manifest, target.path)
    ]
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)
    # A bad file that several splits are made from is in each of their manifests.
    skipped = {bad["reason"]: bad for m in manifests.values() for bad in m["skipped"]}
    summary = list(recipe.summary(list(manifests.values()))) if written else []
    return Result(outputs, list(skipped.values()), summary, round(time.perf_counter() - started, 3))


def _describe(target: Target, state: State, written: dict[Path, str | None]) -> list[Output]:
    """The output, and any further shards."""
    named = target.split.name, target.format
    if state.outdated or not state.manifest:
        return [Output(target.path, *named, "out-of-date", state.outdated, None, None, None)]
    news = "written" if target.path in written else "up-to-date", written.get(target.path)
    shards = [name for name, about in companions.of(state.manifest).items() if about["samples"]]
    manifests = {target.path: state.manifest}
    for path in map(target.path.with_name, shards):
        manifests[path] = read_manifest(path) or state.manifest
    return [
        Output(path, *named, *news, manifest["samples"], path.stat().st_size, manifest["counts"])
        for path, manifest in manifests.items()
    ]


def _outdated(
    targets: Sequence[Target], states: Sequence[State], options: Options
) -> list[tuple[Target, State]]:
    """The targets to build. Refuses to replace what dsprep did not write."""
    outdated = [pair for pair in zip(targets, states, strict=True) if pair[1].outdated]
    for target, state in outdated:
        if target.path.is_dir():
            raise RunError(f"{target.path} is a folder. Move it, or choose another --out.")
        if state.foreign and not options.force:
            raise RunError(
                f"{target.path} is in the way: {state.outdated}. "
                "Pass --force to replace it, or choose another --out."
            )
    return outdated


def _bring_up_to_date(
    recipe: Recipe[Any, Any], folder: Path, targets: Sequence[Target], options: Options
) -> dict[Path, str | None]:
    """Returns the files it wrote, each with the reason."""
    from prepare.engine.build import build, open_runner
    from prepare.engine.publish import publish
    from prepare.engine.workspace import open_workspace

    # Runs that share any output share this name, whichever splits and formats they ask for.
    job = recipe.file_name(replace(targets[0].split, name="work"), HDF5).removesuffix(".h5")
    try:
        with open_runner(options, targets) as runner, open_workspace(folder, job) as workspace:
            # Another run may have done the work while this one waited.
            outdated = _outdated(targets, [state_of(t, options) for t in targets], options)
            for target, state in outdated:
                if state.manifest:
                    log.info("Rebuilding %s: %s.", target.path.name, state.outdated)
            if building := [target for target, _ in outdated]:
                build(recipe, building, workspace, runner, options)
                _require_unchanged(building)
                publish(workspace, outdated, options.force)
    except RunError:
        raise
    except OSError as error:
        raise RunError(
            f"Cannot write to {folder} ({error.strerror or error}). "
            "Mend that and run the command again to resume, or choose another --out."
        ) from error
    return {target.path: state.outdated for target, state in outdated}


def _require_unchanged(targets: Sequence[Target]) -> None:
    for files in {id(target.split.files): target.split.files for target in targets}.values():
        for file in files:
            if file.has_changed():
                raise DataError(
                    f"{file.name} changed during the run, so nothing was written. "
                    "Run the command again once the source is complete."
                )
