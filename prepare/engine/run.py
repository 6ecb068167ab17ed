"""One conversion, from start to end: find, compare, build what is out of date, publish."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prepare.cache import companions
from prepare.cache.reader import read_manifest
from prepare.engine.layout import Layout
from prepare.engine.recipe import AnyRecipe
from prepare.engine.result import Output, Result
from prepare.engine.targets import State, Target, list_targets, state_of
from prepare.errors import DataError, RunError
from prepare.formats.source import warning_of_doubts
from prepare.messages import log
from prepare.progress import showing_progress


def run(name: str, recipe: AnyRecipe, layouts: Sequence[Layout]) -> Result:
    """`name` is the recipe's, for the manifests."""
    started = time.perf_counter()
    with warning_of_doubts():
        found = recipe.find()
    folder = recipe.out or found.home
    targets = list_targets(name, recipe, found.splits, layouts, folder)
    states = list(map(state_of, targets))
    written: dict[Path, str | None] = {}
    if not recipe.check and _outdated(targets, states):
        with showing_progress(recipe.progress_unit):
            written = _bring_up_to_date(folder, found.job, targets)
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
        for maker in (recipe, target.layout)
        for warning in maker.warnings(state.manifest, target.path)
    ]
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)
    # A bad file that several splits are made from is in each of their manifests.
    skipped = {bad["reason"]: bad for m in manifests.values() for bad in m["skipped"]}
    summary = list(recipe.summary(list(manifests.values()))) if written else []
    return Result(outputs, list(skipped.values()), summary, round(time.perf_counter() - started, 3))


def _describe(target: Target, state: State, written: dict[Path, str | None]) -> list[Output]:
    """The output, and any further shards."""
    output = partial(Output, split=target.split.name, format=target.layout.name)
    if state.outdated or not state.manifest:
        path = target.layout.shown(target.path)
        return [output(path, status="out-of-date", reason=state.outdated)]
    shards = [name for name, about in companions.of(state.manifest).items() if about["samples"]]
    manifests = {target.path: state.manifest}
    for path in map(target.path.with_name, shards):
        manifests[path] = read_manifest(path) or state.manifest
    outputs = []
    for path, manifest in manifests.items():
        size = manifest["details"].get("bytes") or path.stat().st_size  # It may stand for a folder.
        outputs.append(
            output(
                target.layout.shown(path),
                status="written" if target.path in written else "up-to-date",
                reason=written.get(target.path),
                samples=manifest["samples"],
                bytes=size,
                counts=manifest["counts"],
            )
        )
    return outputs


def _outdated(targets: Sequence[Target], states: Sequence[State]) -> list[tuple[Target, State]]:
    """The targets to build. Refuses to replace what dsprep did not write."""
    outdated = [pair for pair in zip(targets, states, strict=True) if pair[1].outdated]
    for target, state in outdated:
        if target.path.is_dir():
            raise RunError(f"{target.path} is a folder. Move it, or choose another --out.")
        if state.foreign and not target.recipe.force:
            raise RunError(
                f"{target.path} is in the way: {state.outdated}. "
                "Pass --force to replace it, or choose another --out."
            )
    return outdated


def _bring_up_to_date(folder: Path, job: str, targets: Sequence[Target]) -> dict[Path, str | None]:
    """Returns the files it wrote, each with the reason."""
    from prepare.engine.build import build, open_runner
    from prepare.engine.publish import publish
    from prepare.engine.workspace import open_workspace

    try:
        with open_runner(targets) as runner, open_workspace(folder, job) as workspace:
            # Another run may have done the work while this one waited.
            outdated = _outdated(targets, list(map(state_of, targets)))
            for target, state in outdated:
                if state.manifest:
                    log.info("Rebuilding %s: %s.", target.path.name, state.outdated)
            if building := [target for target, _ in outdated]:
                build(building, workspace, runner)
                _require_unchanged(building)
                publish(workspace, outdated, targets[0].recipe.force)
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
