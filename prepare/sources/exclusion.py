"""`--exclude GLOB`, which leaves files and inputs out as if the source did not have them."""

import fnmatch
import os
import re
from collections.abc import Sequence

from prepare.formats.source import Member, Source, fold
from prepare.sources.inputs import AnyInput
from prepare.storage.urls import absolute, is_url


def _pattern(glob: str) -> re.Pattern[str]:
    """A glob fits any stretch of whole names in a path. A name with brackets also fits itself."""
    text = fold(glob).replace("\\", "/").removeprefix("./").strip("/")
    globs = (f"*/{form}/*" for form in (text, text.replace("[", "[[]")))
    return re.compile("|".join(map(fnmatch.translate, globs)))


class Exclusion:
    def __init__(self, globs: Sequence[str]) -> None:
        self._patterns = {glob: _pattern(glob) for glob in globs}
        # The shell completes a path from the current folder, and not from the source's.
        self._places = {
            os.path.join(absolute(glob), ""): glob
            for glob in globs
            if is_url(glob) or (os.path.dirname(glob) and os.path.lexists(glob))
        }
        self.unmatched = dict.fromkeys(globs)  # The globs that have fitted nothing so far.

    def __bool__(self) -> bool:
        return bool(self._patterns)

    @property
    def has_fitted(self) -> bool:
        return len(self.unmatched) < len(self._patterns)

    def _match(self, globs: list[str]) -> bool:
        for glob in globs:
            self.unmatched.pop(glob, None)
        return bool(globs)

    def has_name(self, path: str) -> bool:
        path = f"/{fold(path)}/"
        return self._match([glob for glob, fits in self._patterns.items() if fits.match(path)])

    def has_entry(self, source: Source, name: str) -> bool:
        """Whether it has this file or folder of a source."""
        whole = os.path.join(str(source), name, "") if self._places else ""
        named = [glob for place, glob in self._places.items() if whole.startswith(place)]
        return self._match(named) or self.has_name(source.within + name)

    def has_file(self, file: Member) -> bool:
        return self.has_entry(file.source, file.name)

    def has_input(self, input: AnyInput) -> bool:
        return self.has_name(input.name) or any(map(self.has_file, input.files))
