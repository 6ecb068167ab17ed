"""The files a run should leave, and whether they are there already."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prepare.cache import companions
from prepare.cache.manifest import (
    FORMAT_VERSION,
    Fingerprint,
    Manifest,
    Origin,
    Skipped,
    checksum,
    stream_checksum,
)
from prepare.cache.reader import read_manifest
from prepare.engine.layout import Layout
from prepare.engine.recipe import AnyRecipe, Split
from prepare.errors import DataError, SettingsError
from prepare.formats.source import Member, readable_again
from prepare.messages import count_text, some_of_them

_HASHING_THREADS = 4  # Reading, inflating and hashing all release the GIL.


@dataclass(frozen=True)
class Target:
    recipe: AnyRecipe
    path: Path
    layout: Layout
    split: Split
    origin: Origin
    key: str  # It changes with anything that could change the data.


@dataclass(frozen=True)
class State:
    """What is under a target's name now."""

    manifest: Manifest | None = None
    outdated: str | None = None  # Why the target must be built, if it must.
    foreign: bool = False  # The name is taken by something that only --force may replace.


def digest(value: object) -> str:
    return checksum(json.dumps(value).encode())


def _content_stamp(file: Member) -> str | None:
    with suppress(DataError), file.open() as stream:  # Converting it will say what is wrong.
        return stream_checksum(stream)
    return None


def _fingerprint(split: Split, method: str) -> Fingerprint:
    files = split.files
    stamps: list[int | str | None] = [file.stamp for file in files]
    if method == "content":
        with ThreadPoolExecutor(_HASHING_THREADS) as pool:
            stamps = list(pool.map(_content_stamp, files))
    found: Fingerprint = {
        "method": method,
        "files": len([file for file in files if file.stamp is not None]),
        "bytes": sum(file.size for file in files),
        "digest": digest([(f.name, f.size, stamp) for f, stamp in zip(files, stamps, strict=True)]),
    }
    if split.digests:
        found["others"] = dict(split.digests)
    return found


def list_targets(
    name: str, recipe: AnyRecipe, splits: Sequence[Split], layouts: Sequence[Layout], folder: Path
) -> list[Target]:
    targets = []
    for split in splits:
        origin: Origin = {
            "format_version": FORMAT_VERSION,
            "recipe": name,
            "recipe_version": split.version,
            "split": split.name,
            "settings": json.loads(json.dumps(split.settings)),  # As they will be read back.
            "source": _fingerprint(split, recipe.fingerprint),
        }
        key = digest([origin, list(split.class_names)])
        for layout in layouts:
            path = folder / layout.file_name(split)
            targets.append(Target(recipe, path, layout, split, origin, key))
    if len({str(target.path).casefold() for target in targets}) < len(targets):
        names = some_of_them([target.path.name for target in targets])
        raise SettingsError(f"Two of the outputs would have one name ({names}). Rename a split.")
    return targets


def _source_change(old: Fingerprint, new: Fingerprint) -> str | None:
    if old["method"] != new["method"]:
        return f"it was made with --fingerprint {old['method']}"
    for measure in ("files", "bytes"):
        if old[measure] != new[measure]:
            return f"the source changed from {old[measure]:,} to {new[measure]:,} {measure}"
    others = old.get("others", {}), new.get("others", {})
    for name in {**others[0], **others[1]}:
        if others[0].get(name) != others[1].get(name):
            return f"the {name} changed"
    if old["digest"] != new["digest"]:
        what = "contents" if new["method"] == "content" else "modification times"
        return f"the source changed (its files' names or {what})"
    return None


def reason_to_retry(skipped: Sequence[Skipped], target: Target) -> str | None:
    """Why the samples that an earlier run left out must be tried again, if they must."""
    if skipped and target.recipe.on_error == "fail":
        return f"it was made with --on-error skip, less {count_text(len(skipped), 'sample')}"
    if file := readable_again((sample["reason"] for sample in skipped), target.split.files):
        return f"{file.name} could not be read then, and now can"
    return None


def _change(old: Manifest, target: Target) -> str | None:
    new = target.origin
    if (old["recipe"], old["split"]) != (new["recipe"], new["split"]):
        return f"it holds the {old['split']} split of {old['recipe']}"
    if old["recipe_version"] != new["recipe_version"]:
        return f"it was made by version {old['recipe_version']} of the {old['recipe']} recipe"
    for name in {**new["settings"], **old["settings"]}:
        before, now = old["settings"].get(name), new["settings"].get(name)
        if json.dumps(before) != json.dumps(now):  # NaN is not equal to itself.
            return f"{name} changed from {before} to {now}"
    if change := _source_change(old["source"], new["source"]):
        return change
    # Names that only a survey finds follow from the source.
    if target.split.class_names and old["class_names"] != list(target.split.class_names):
        return "the class names changed"
    if change := reason_to_retry(old["skipped"], target):
        return change
    if fault := companions.first_fault(old, target.path.with_name):
        return fault
    return "--force was given" if target.recipe.force else None


def state_of(target: Target) -> State:
    if not target.path.exists():
        return State(outdated="it does not exist")
    try:
        manifest = read_manifest(target.path)
    except DataError as error:
        problem = str(error).removeprefix(f"{target.path}: ").partition(". ")[0].rstrip(".")
        return State(outdated=problem, foreign=True)
    if manifest is None:
        return State(outdated="dsprep did not write it, or it is cut short", foreign=True)
    return State(manifest, _change(manifest, target))
