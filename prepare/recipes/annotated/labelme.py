"""Finds a set of LabelMe's JSON files. Each is opened, since it names its image."""

import posixpath
import re
from typing import NamedTuple

from prepare.errors import DataError, Unreadable
from prepare.formats.images.annotations.labelme import read_content, read_labelme
from prepare.formats.images.annotations.record import Annotated
from prepare.formats.images.files import is_image
from prepare.recipes.annotated.listing import Listing, Pairing, split_in
from prepare.recipes.annotated.sets import AnnotatedImage, AnnotatedSet
from prepare.sources.inputs import AnyInput

MARK = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_HEAD_BYTES = 2**16


class LabelMeFile(NamedTuple):
    def annotations(self, input: AnyInput) -> Annotated:
        return read_labelme(input.files[-1], holds_image=len(input.files) == 1)


def _is_labelmes(path: str, listing: Listing) -> bool:
    with listing.member(path).open() as stream:
        return bool(MARK.search(stream.read(_HEAD_BYTES)))


def _input(path: str, listing: Listing, pairing: Pairing) -> AnnotatedImage | None:
    """None if the file is some other JSON."""
    found = pairing.candidates(path, posixpath.basename(path)[: -len(".json")])
    try:
        content = read_content(listing.member(path))
    except DataError as error:  # Converting it will say what is wrong.
        if not (found or isinstance(error, Unreadable) or _is_labelmes(path, listing)):
            return None
        if not found:
            return listing.input(path, split_in(path), LabelMeFile())
    else:
        named = content.image_path or ""
        beside = listing.get(posixpath.join(posixpath.dirname(path), named))
        if beside and is_image(beside) and pairing.images is listing:
            found = [beside]
        elif len(found) != 1:
            by_name = pairing.candidates(path, named)
            if found:
                found = [image for image in by_name if image in found] or found
            elif content.image_data:
                return listing.input(path, split_in(path), LabelMeFile())
            else:
                found = by_name
    return pairing.input(path, found, split_in(path), LabelMeFile())


def find_labelme(whole: AnnotatedSet, listing: Listing, pairing: Pairing) -> None:
    inputs = (_input(path, listing, pairing) for path in listing.ending_in(".json"))
    whole.inputs += filter(None, inputs)
    pairing.warn_of_unpaired(whole.inputs)
