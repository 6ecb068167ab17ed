"""Gives ready outputs their final names, each after its companions."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from prepare.cache import companions
from prepare.cache.manifest import HDF5, Companion
from prepare.cache.reader import read_manifest
from prepare.engine.targets import State, Target
from prepare.engine.workspace import Workspace, locked, sync_folder
from prepare.errors import DataError, RunError

Companions = dict[str, Companion]


def _is_cache(path: Path) -> bool:
    try:
        return read_manifest(path) is not None
    except DataError:
        return False


def _require_free(path: Path, ours: set[str]) -> None:
    if path.exists() and companions.checksum_of(path) not in ours and not _is_cache(path):
        raise RunError(
            f"{path} is in the way: dsprep did not write it as it is. "
            "Pass --force to replace it, or choose another --out."
        )


def _rename(ready: Path, path: Path, old: Companions, new: Companions) -> None:
    for name in new:
        os.replace(companions.staged(ready, name), path.with_name(name))
    for name in old.keys() - new.keys():  # DGCNN would read a stale shard along with the rest.
        if old[name]["samples"] and _is_cache(path.with_name(name)):
            path.with_name(name).unlink()
    os.replace(ready, path)


def publish(workspace: Workspace, built: Sequence[tuple[Target, State]], force: bool) -> None:
    moves = []
    for target, state in built:
        ready = workspace.ready(target)
        new = {} if target.format == HDF5 else companions.of(read_manifest(ready))
        moves.append((ready, target.path, companions.of(state.manifest), new))
    ours = {each["checksum"] for *_, old, new in moves for each in (*old.values(), *new.values())}
    for _, path, _, new in () if force else moves:
        for name in new:
            _require_free(path.with_name(name), ours)
    out = workspace.folder.parent
    # Runs with other settings have other workspaces, and must not interleave their shards.
    with locked(out / ".dsprep.lock") if ours else nullcontext():
        for move in moves:
            move[1].parent.mkdir(exist_ok=True)
        for move in moves:
            _rename(*move)
    for folder in {out, *(path.parent for _, path, _, _ in moves)}:
        sync_folder(folder)
