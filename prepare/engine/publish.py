"""Gives ready outputs their final names, each after its companions."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from prepare.cache import companions
from prepare.cache.manifest import HDF5, Companion
from prepare.cache.reader import caches_beside, read_manifest
from prepare.engine.disk import make_folder, replace, sync_folder
from prepare.engine.locks import locked
from prepare.engine.targets import State, Target
from prepare.engine.workspace import Workspace
from prepare.errors import DataError, RunError
from prepare.messages import log, some_of_them

Companions = dict[str, Companion]


class _Move(NamedTuple):
    ready: Path
    path: Path
    old: Companions
    new: Companions


def _is_cache(path: Path) -> bool:
    try:
        return read_manifest(path) is not None
    except DataError:
        return False


def _require_free(path: Path, ours: set[str], force: bool) -> None:
    if path.is_dir():
        raise RunError(f"{path} is a folder. Move it, and run the command again.")
    if path.exists() and not (force or companions.checksum_of(path) in ours or _is_cache(path)):
        raise RunError(
            f"{path} is in the way, and no cache here knows it as it is. Move it, or pass --force "
            "to replace it. The converted data is kept for that."
        )


def _make_way(moves: Sequence[_Move], force: bool) -> None:
    """Several outputs may share a list, which any of them may have written last."""
    known = {move.path.name: move.old for move in moves}
    for path in {move.path.suffix: move.path for move in moves}.values():
        known |= {name: companions.of(other) for name, other in caches_beside(path)}
    coming = {name: about["checksum"] for move in moves for name, about in move.new.items()}
    ours = {
        *coming.values(),
        *(about["checksum"] for each in known.values() for about in each.values()),
    }
    for name in coming:
        _require_free(moves[0].path.with_name(name), ours, force)
    for other in sorted(known.keys() - {move.path.name for move in moves}):
        if changed := [
            n for n, about in known[other].items() if coming.get(n) not in (None, about["checksum"])
        ]:
            log.warning("%s no longer fits %s. Convert it again.", other, some_of_them(changed))


def _rename(ready: Path, path: Path, old: Companions, new: Companions) -> None:
    for name in new:
        replace(companions.staged(ready, name), path.with_name(name))
    for name in old.keys() - new.keys():  # DGCNN would read a stale shard along with the rest.
        if old[name]["samples"] and _is_cache(path.with_name(name)):
            path.with_name(name).unlink()
    replace(ready, path)


def publish(workspace: Workspace, built: Sequence[tuple[Target, State]], force: bool) -> None:
    moves = []
    for target, state in built:
        ready = workspace.ready(target)
        new = {} if target.format == HDF5 else companions.of(read_manifest(ready))
        moves.append(_Move(ready, target.path, companions.of(state.manifest), new))
    out = workspace.folder.parent
    workspace.require_lock()
    # Runs with other settings have other workspaces, and must not interleave their shards.
    with locked(out / ".dsprep.lock") if any(move.new for move in moves) else nullcontext():
        _make_way([move for move in moves if move.new], force)
        for move in moves:
            make_folder(move.path.parent)
        for move in moves:
            _rename(*move)
    for folder in {out, *(move.path.parent for move in moves)}:
        sync_folder(folder)
