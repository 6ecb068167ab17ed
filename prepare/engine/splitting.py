"""Turns what a recipe found into the splits of a run: it excludes, holds out, and lists files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from prepare.engine.recipe import AnyRecipe, Found, Split
from prepare.errors import DataError, SettingsError
from prepare.formats.source import Member, hiding, warning_of_doubts
from prepare.messages import log, some_of_them
from prepare.sources.holdout import hold_out, in_every_split, training_splits
from prepare.sources.inputs import AnyInput


def _files_of(splits: Sequence[Split], inputs: Sequence[AnyInput]) -> list[Member]:
    lists = dict.fromkeys(file for split in splits for file in (*split.files, *split.shared_files))
    own = (input.files for input in inputs if input.packed_bytes is None)
    return [*lists, *chain.from_iterable(own)]


def _without_excluded(recipe: AnyRecipe, found: Found[Split]) -> Found[Split]:
    inputs = [input for input in found.inputs if not recipe.exclusion.has_input(input)]
    left = {input.split for input in inputs}
    splits = [split for split in found.splits if split.streams or split.name in left]
    if not splits:
        raise DataError("--exclude leaves nothing to convert.")
    if unmatched := list(recipe.exclusion.unmatched):
        log.warning("Nothing matches %s, which --exclude names.", some_of_them(unmatched))
    return replace(found, splits=splits, inputs=inputs)


def _holdout_splits(
    recipe: AnyRecipe, found: Found[Split], training: dict[str, str]
) -> list[Split]:
    """`training` has the source's splits that give inputs, each with its name afterwards."""
    sources = [split for split in found.splits if split.name in training]
    if not sources:
        names = some_of_them([split.name for split in found.splits])
        raise SettingsError(f"--holdout takes from a training split, and there is only {names}.")
    inputs = [input for input in found.inputs if input.split in training]
    for input in inputs:
        input.split = training[input.split]
    copies, unit = 1, {}
    if recipe.holdout_unit:
        copies, unit = 1 + len(recipe.holdout), {"holdout_by": recipe.holdout_unit}
        inputs = in_every_split(inputs, recipe.holdout)
    else:
        hold_out(inputs, recipe.holdout, recipe.seed, recipe.group_by)
    present = {input.split for input in inputs}
    named = {training[split.name]: split for split in sources}
    named |= {name: sources[0] for name, _ in recipe.holdout}
    files = _files_of(sources, inputs)
    settings = {**recipe.holdout_settings, **unit, **sources[0].settings}
    return [
        replace(split, name=name, files=files, inputs=inputs, copies=copies, settings=settings)
        for name, split in named.items()
        if name in present
    ]


def find_splits(recipe: AnyRecipe) -> Found[Split]:
    """Each split of the result has its stem, its inputs, and all the files that it depends on."""
    with warning_of_doubts(), hiding(recipe.exclusion.has_entry if recipe.exclude else None):
        found = recipe.find()
    if recipe.exclude:
        found = _without_excluded(recipe, found)
    held, training = list[Split](), dict[str, str]()
    if recipe.holdout and not any(split.streams for split in found.splits):
        names = [split.name for split in found.splits if split.may_be_held_out]
        names += found.other_splits
        training = training_splits(names, recipe.holdout)
        held = _holdout_splits(recipe, found, training)
    splits = list[Split]()
    for split in found.splits:
        if split.name in training:
            splits += held
            held = []
        elif split.streams:
            splits.append(split)
        else:
            inputs = [input for input in found.inputs if input.split == split.name]
            splits.append(replace(split, files=_files_of([split], inputs), inputs=inputs))
    if splits[0].has_survey:
        # The files' order must not change with the holdout, which the settings record.
        files = _files_of(found.splits, found.inputs)
        splits = [replace(split, files=files) for split in splits]
    splits = [replace(split, stem=found.stem_of(split.name)) for split in splits]
    return replace(found, splits=splits)
