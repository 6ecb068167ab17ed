"""Tells a set's layout by its mark, has its finder list the images, and checks its splits."""

from collections.abc import Sequence
from pathlib import Path

from prepare.errors import DataError, SettingsError
from prepare.formats.images import shards
from prepare.formats.source import Member, Source
from prepare.messages import some_of_them
from prepare.recipes.image_folder import require_sound_splits
from prepare.recipes.images import packs, tables
from prepare.recipes.images.folders import find_folders
from prepare.recipes.images.sets import LabelledSet, Listed, by_folder, images_of
from prepare.recipes.images.settings import LAYOUT_NAMES, Layout, Settings
from prepare.sources.exclusion import Exclusion
from prepare.sources.locate import home_and_name
from prepare.sources.splits import WHOLE, is_for_training, training_first
from prepare.storage.urls import absolute

_NO_LABEL = {
    "folders": "it lies beside the class folders. Move it into one",
    "table": "its row has no label",
    "parquet": "it has no label, and others of its split have",
    "webdataset": "no label is beside it, and others of its split have one",
}


def _is_pack(place: Path) -> bool:
    return place.name.lower().endswith((".parquet", *shards.SUFFIXES)) and place.is_file()


def _list(places: Sequence[Path], layout: Layout | None) -> list[Listed]:
    """A tar is an archive of the set, unless it or another that was named is a labelled shard."""
    tars = [p for p in places if _is_pack(p) and p.name.lower().endswith(shards.SUFFIXES)]
    are_shards = layout == "webdataset" or (
        not layout and any(shards.has_labels(Member.at(tar)) for tar in tars)
    )
    sources = []
    for place in places:
        if _is_pack(place) and (are_shards or place not in tars):
            sources.append(Listed(place, Source.at(place.parent), place.parent.name, [place.name]))
        elif place.suffix.lower() in (".csv", ".tsv", ".txt"):
            raise DataError(
                f"{place.name} is a table. Name the images' folder, and a table of filename,label "
                "with --labels."
            )
        else:
            source = Source.at(place)
            sources.append(Listed(place, source, home_and_name(place)[1], list(source.walk())))
    return sources


def _marked_layout(sources: Sequence[Listed]) -> Layout:
    tars = (
        own.source.member(path) for own in sources for path in packs.packs_in(own, "webdataset")
    )
    marks: dict[Layout, bool] = {
        "one-hot": any(map(tables.one_hot_tables, sources)),
        "parquet": any(packs.packs_in(listed, "parquet") for listed in sources),
        "webdataset": any(map(shards.has_labels, tars)),
    }
    layouts = [layout for layout, is_marked in marks.items() if is_marked]
    if layouts and not marks["one-hot"]:  # One folder may hold the figures of a pack's README.
        has_folders = any(len(by_folder(images_of(listed))) > 1 for listed in sources)
        layouts += ["folders"] if has_folders else []
    if len(layouts) > 1:
        names = " and ".join(LAYOUT_NAMES[layout] for layout in layouts)
        options = " or ".join(f"--layout {layout}" for layout in layouts)
        raise DataError(f"The source has {names}. Choose with {options}.")
    return layouts[0] if layouts else "folders"


def _find(settings: Settings, exclusion: Exclusion) -> LabelledSet:
    if not settings.source:
        raise SettingsError("Name the dataset's folder or its archive.")
    places = list(dict.fromkeys(absolute(place) for place in settings.source))
    for place in places:
        if outer := next((parent for parent in place.parents if parent in places), None):
            raise SettingsError(f"{place} lies in {outer}, so its images would be taken twice.")
    layout = "table" if settings.labels else settings.layout
    sources = _list(places, layout)
    layout = layout or _marked_layout(sources)
    if settings.asks_for_label_column and layout not in ("table", "parquet"):
        raise SettingsError("--label-column is for --labels and for Parquet files.")
    if layout == "table":
        return tables.find_table(sources[0], settings.labels, settings.label_column, exclusion)
    if layout == "one-hot":
        return tables.find_one_hot(sources)
    if layout == "parquet":
        return packs.find_parquet(sources, settings.label_column)
    if layout == "webdataset":
        return packs.find_shards(sources)
    return find_folders(sources, bool(settings.layout), settings.like_cache)


def _check_labels(whole: LabelledSet, is_trusted: bool) -> None:
    """In a split that has labels, an image without one is a bad sample."""
    labelled = {input.split for input in whole.inputs if input.facts.label is not None}
    for input in whole.inputs:
        facts = input.facts
        if facts.problem:
            continue
        if facts.label is None and input.split in labelled:
            input.facts = facts._replace(problem=f"{input.name}: {_NO_LABEL[whole.layout]}")
        elif not (labelled or is_trusted) and (
            input.split == WHOLE or is_for_training(input.split)
        ):
            raise DataError(
                "Found no labels. Give each class a folder, or name a table with --labels, or a "
                "column with --label-column. To convert the images without labels, pass "
                f"--layout {whole.layout}."
            )


def find_set(settings: Settings, exclusion: Exclusion) -> LabelledSet:
    whole = _find(settings, exclusion)
    if not whole.inputs:
        raise DataError(f"Found no images in {some_of_them(list(map(str, settings.source)))}.")
    if exclusion:
        whole.inputs = [input for input in whole.inputs if not exclusion.has_input(input)]
    whole.inputs.sort(key=lambda input: training_first(input.split))
    require_sound_splits(whole.inputs)
    _check_labels(whole, is_trusted=settings.may_lack_labels)
    return whole
