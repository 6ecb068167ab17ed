"""A training set as a folder of images for each identity."""

from collections.abc import Iterable, Iterator

from prepare.errors import DataError
from prepare.formats.images.face_lists import IMAGE_SUFFIXES, is_image
from prepare.formats.source import Member, Source
from prepare.recipes.image_folder import is_preview

_PROBED_FOLDERS = 20
_PLAINLY_OTHER = (".h5", ".txt", ".csv", ".json", ".xml", ".db", ".ini", ".npy", ".md")


def _images(folder: Source, names: Iterable[str]) -> list[str]:
    """A folder that starts with one of dsprep's own previews is searched for more of them."""
    images = list(filter(is_image, names))
    if images and images[0].lower().endswith(".png") and is_preview(folder.member(images[0])):
        return [name for name in images if not is_preview(folder.member(name))]
    return images


def has_identities(folder: Source) -> bool:
    """One folder of images is more likely a wrapper, or a list's."""
    names = folder.names(folders=True)
    probed = map(folder.inside, names[:: max(1, len(names) // _PROBED_FOLDERS)])
    return len([each for each in probed if _images(each, each.names(folders=False))]) > 1


def identities(root: Source, strays: list[str]) -> Iterator[tuple[str, list[Member]]]:
    """Each name with its images. Files that may be images too are added to `strays`."""
    for name in root.names(folders=True):
        inside = list((folder := root.inside(name)).walk())
        images = _images(folder, inside)
        others = (
            path for path in inside if not path.lower().endswith(IMAGE_SUFFIXES + _PLAINLY_OTHER)
        )
        strays += [f"{name}/{path}" for path in others]
        if images and all("/" in path for path in images):
            raise DataError(
                f"{folder} holds only folders, while others beside it hold images. Name the "
                "folder that has one folder of images for each identity."
            )
        if images:
            yield name, [root.member(f"{name}/{path}") for path in images]
