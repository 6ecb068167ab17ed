"""Tells what kinds of face set a source holds, and lists their files. No image is opened."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from prepare.errors import DataError
from prepare.formats import face_lists
from prepare.formats.face_lists import IMAGE_SUFFIXES
from prepare.formats.source import Member, Source, Spellings
from prepare.recipes.locate import levels, places_text, unwrap, usual_places
from prepare.recipes.named import best_folder

_USUAL_NAMES = ("faces", "faces_emore", "faces_webface_112x112", "ms1m-retinaface-t1", "glint360k")
_LIST_SUFFIXES = (".txt", ".csv", ".tsv")
_SAYS_NOTHING = re.compile(r"(^|[_.-])(train|list|pairs?)$", re.IGNORECASE)
_PROBED_FOLDERS = 20
_WHERE_FROM = (
    "InsightFace lists the usual sets at https://github.com/deepinsight/insightface. To try "
    "dsprep without one, run `dsprep sample faces DIR`."
)


@dataclass(frozen=True)
class FaceSet:
    stem: str
    files: Sequence[Member]  # The one that describes it, if any, comes first.


@dataclass(frozen=True)
class RecordPack(FaceSet):
    """`files` is the `.rec`, its `.idx` and `property`. The last two may be missing."""


@dataclass(frozen=True)
class LooseFaces(FaceSet):
    images: Sequence[Member]
    labels: Sequence[int]
    identities: Sequence[str]  # By label, if they have names.


@dataclass(frozen=True)
class PairPack(FaceSet):
    pass


@dataclass(frozen=True)
class LoosePairs(FaceSet):
    images: Sequence[Member]  # Left and right in turns.
    same: Sequence[bool]
    folds: Sequence[int]


def _stem(path: Path) -> str:
    return path.name.removesuffix(".zip").lstrip(".")[:150] or "faces"


def _file_stem(file: Member) -> str:
    """`cfp_fp_pair.txt` gives cfp_fp. `train.rec` and `pairs.txt` go by their folder."""
    return _SAYS_NOTHING.sub("", file.path.stem).lstrip(".")[:150] or _stem(file.path.parent)


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _set_files(folder: Source) -> list[Member]:
    names = folder.names(folders=False)
    packs = [folder.member(n) for n in names if n.lower().endswith((".rec", ".bin"))]
    texts = [folder.member(n) for n in names if n.lower().endswith(_LIST_SUFFIXES)]
    return packs + list(filter(face_lists.is_list, texts))


def _has_identities(folder: Source) -> bool:
    """One folder of images is more likely a wrapper, or a list's."""
    names = folder.names(folders=True)
    probed = map(folder.inside, names[:: max(1, len(names) // _PROBED_FOLDERS)])
    return sum(any(map(_is_image, each.names(folders=False))) for each in probed) > 1


def _identity_folders(root: Source) -> LooseFaces:
    images, labels, names = list[Member](), list[int](), list[str]()
    for name in root.names(folders=True):
        inside = list(root.inside(name).walk())
        own = [root.member(f"{name}/{path}") for path in inside if _is_image(path)]
        if own and not any(path.endswith(".h5") for path in inside):  # Not caches and previews.
            images += own
            labels += [len(names)] * len(own)
            names.append(name)
    return LooseFaces(_stem(Path(str(root))), images, images, labels, names)


def _listed(file: Member, given: Path | None) -> LooseFaces | LoosePairs:
    listing, root = face_lists.read(file), Source.at(given) if given else file.source
    if not (folder := best_folder(levels(root), listing.paths)):
        raise DataError(
            f"{file.name} lists {listing.paths[0]!r} and other images that are not in {root}. "
            "Name the folder that the paths start from with --images."
        )
    images = list(map(folder.file, listing.paths))
    if isinstance(listing, face_lists.Faces):
        return LooseFaces(_file_stem(file), [file, *images], images, listing.labels, ())
    return LoosePairs(_file_stem(file), [file, *images], images, listing.same, listing.folds)


def _set_of(file: Member, images: Path | None) -> FaceSet:
    suffix, siblings = file.path.suffix.lower(), Spellings(file.source.names(folders=False))
    if suffix == ".rec":
        names = [siblings.get(name) or name for name in (f"{file.path.stem}.idx", "property")]
        return RecordPack(_file_stem(file), [file, *map(file.source.member, names)])
    return PairPack(_file_stem(file), [file]) if suffix == ".bin" else _listed(file, images)


def is_training(found: FaceSet) -> bool:
    return isinstance(found, RecordPack | LooseFaces)


def _sets_at(place: Path, images: Path | None) -> tuple[Path, list[FaceSet]]:
    if place.is_file() and place.suffix.lower() != ".zip":
        return (file := Member.at(place)).source.home, [_set_of(file, images)]
    root = unwrap(Source.at(place), lambda f: bool(_set_files(f)) or _has_identities(f))
    if not root:
        raise DataError(
            f"{place} holds no .rec or .bin pack, no list of faces or pairs, and no two folders "
            f"of images. {_WHERE_FROM}"
        )
    files = _set_files(root)
    if any(
        file.name.lower().endswith(".rec") for file in files
    ):  # Lists are what it was made from.
        files = [file for file in files if not file.name.lower().endswith(_LIST_SUFFIXES)]
    sets = [_set_of(file, images) for file in files]
    if all(isinstance(each, PairPack) for each in sets) and _has_identities(root):
        sets.append(_identity_folders(root))
    return root.home, sets


def find_sets(sources: Sequence[Path], images: Path | None) -> tuple[Path, list[FaceSet]]:
    """The folder for the outputs, and the sets, with the one for training first."""
    usual = usual_places(_USUAL_NAMES)
    if not (sources := sources or [place for place in usual if place.exists()][:1]):
        raise DataError(
            f"Found no faces in:{places_text(usual)}\n"
            f"Name a pack, a list or a folder. {_WHERE_FROM}"
        )
    found = [_sets_at(source, images) for source in sources]
    sets = sorted((each for _, some in found for each in some), key=is_training, reverse=True)
    seen: dict[str | None, FaceSet] = {}
    for each in sets:
        if (first := seen.setdefault(None if is_training(each) else each.stem, each)) is not each:
            clash = "are two training sets" if is_training(each) else "would have one name"
            raise DataError(
                f"{first.files[0].path} and {each.files[0].path} {clash}. "
                "Convert them one at a time, with --name."
            )
    return found[0][0], sets
