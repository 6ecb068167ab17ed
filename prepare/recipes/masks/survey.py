"""Reads every mask and every image's header, and decides what must be the same for the set."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from prepare.engine.recipe import BAD_SAMPLES_SHOWN, bad_samples_error
from prepare.engine.workers import results_of_workers, useful_workers
from prepare.errors import DataError
from prepare.formats.images import Size, sides_text
from prepare.formats.images.image_file import ImageFile
from prepare.formats.images.mask import PALETTE, Mask, read_mask
from prepare.formats.images.photo import turned_size
from prepare.formats.images.raster import UPRIGHT
from prepare.messages import log
from prepare.prefetch import in_order
from prepare.progress import progress
from prepare.recipes.class_file import Classes
from prepare.recipes.masks import values
from prepare.recipes.masks.columns import ENCODED, RAW
from prepare.recipes.masks.find import MaskSet, Pair
from prepare.recipes.masks.settings import Exif, Settings
from prepare.recipes.masks.values import Census, Look, Meaning
from prepare.recipes.sheet import colour_of
from prepare.recipes.shrinking import Shrinking

_MOST_THREADS = 8
_JOB_PAIRS = 32
_MANY_PAIRS = 3000  # With so many, processes repay their start. Threads only speed up large masks.


@dataclass(frozen=True)
class Decisions:
    meaning: Meaning
    palette: Sequence[Sequence[int]]
    store: str
    has_jpegs: bool
    turns: bool  # Images are turned as their EXIF data says.
    brightest: int | None  # Of the images with 16 bits.
    usual_pixels: int  # Of an image.
    usual_kept: int  # Those that shrinking leaves.


class _Seen(NamedTuple):
    image: str
    look: Look
    stored: Size
    upright: Size
    fits_upright: bool
    fits_stored: bool
    is_jpeg: bool
    is_turned: bool
    brightest: int | None


def opened(pair: Pair) -> tuple[ImageFile, Mask]:
    image = ImageFile.read(pair.image)
    if not pair.mask:
        raise DataError(f"{pair.image.name}: it has no mask")
    return image, read_mask(pair.mask)


def sizes_differ(pair: Pair, image: Size, mask: Size) -> DataError:
    assert pair.mask
    return DataError(
        f"{pair.mask.name}: its size is {sides_text(mask)}, and that of its image "
        f"{pair.image.name} is {sides_text(image)}"
    )


def _see(pair: Pair, exif: Exif, seeks_plateau: bool) -> _Seen | DataError:
    try:
        image, mask = opened(pair)
        brightest = image.checked_picture()[0].brightest() if image.bits > 8 else None
    except DataError as error:
        return error
    assert pair.mask
    upright, own = turned_size(image.size, image.orientation), mask.values.shape
    fits = turned_size(own, mask.orientation) == upright, own == image.size
    if not any(fits):
        return sizes_differ(pair, upright, own)
    if exif != "auto" and fits == ((False, True) if exif == "apply" else (True, False)):
        how = "as it is stored" if exif == "apply" else "once EXIF data has turned it"
        return DataError(f"{pair.mask.name}: it fits its image only {how}. Leave out --exif {exif}")
    look = values.look_at(mask, pair.mask.name, seeks_plateau)
    is_jpeg, is_turned = image.format == "JPEG", image.orientation != UPRIGHT
    return _Seen(image.name, look, image.size, upright, *fits, is_jpeg, is_turned, brightest)


def _see_all(pairs: Sequence[Pair], exif: Exif, seeks_plateau: bool) -> list[_Seen | DataError]:
    return [_see(pair, exif, seeks_plateau) for pair in pairs]


def _sightings(
    pairs: Sequence[Pair], census: Census, settings: Settings
) -> Generator[list[_Seen | DataError], None, None]:
    """Of _JOB_PAIRS at a time. Once the census has a plateau, no other is sought."""
    starts = range(0, len(pairs), _JOB_PAIRS)
    jobs = (
        partial(_see_all, pairs[start : start + _JOB_PAIRS], settings.exif, not census.has_plateau)
        for start in starts
    )
    workers = useful_workers(settings.workers, len(starts))
    is_packed = pairs[0].files[0].source.is_unpacked_to_read
    if workers > 1 and len(pairs) >= _MANY_PAIRS and not is_packed:
        return results_of_workers(jobs, workers)
    threads = min(_MOST_THREADS, workers)
    return in_order(jobs, threads, 2 * threads)


class _Images:
    """What the images have shown so far, with a file for each thing."""

    def __init__(self, shrinking: Shrinking) -> None:
        self._shrinking = shrinking
        self._only_upright = self._only_stored = self._turned = ""
        self._sizes: dict[bool, dict[Size, str]] = {True: {}, False: {}}  # If turned, and if not.
        self.has_jpegs, self.count, self.pixels, self.kept = False, 0, 0, 0
        self.brightest: int | None = None

    def add(self, seen: _Seen) -> None:
        if seen.is_turned:
            self._turned = self._turned or seen.image
        if not seen.fits_stored:
            self._only_upright = self._only_upright or seen.image
        if not seen.fits_upright:
            self._only_stored = self._only_stored or seen.image
        for turns, size in ((True, seen.upright), (False, seen.stored)):
            height, width = self._shrinking.size_of(size)
            if len(self._sizes[turns]) < 2:
                self._sizes[turns].setdefault((height, width), seen.image)
        self.has_jpegs |= seen.is_jpeg
        self.count += 1
        self.pixels += seen.stored[0] * seen.stored[1]
        self.kept += height * width
        if seen.brightest is not None:
            self.brightest = max(self.brightest or 1, seen.brightest)

    def turns(self, exif: Exif) -> bool:
        if exif != "auto":
            return exif == "apply"
        if self._only_stored and self._only_upright:
            raise DataError(
                f"EXIF data turns some images. The mask of {self._only_upright} fits the turned "
                f"picture, and that of {self._only_stored} fits only the stored pixels. Turn the "
                "masks that are sideways."
            )
        if self._only_stored:
            log.warning(
                "The mask of %s fits its stored pixels, and not the picture as its EXIF data turns "
                "it. So no image is turned.",
                self._only_stored,
            )
        elif self._turned and not self._only_upright:
            log.warning(
                "Images such as %s were turned as their EXIF data says, as most tools show them. "
                "For masks that were drawn on the stored pixels, pass --exif ignore.",
                self._turned,
            )
        return not self._only_stored

    def store(self, asked: str | None, turns: bool) -> str:
        sizes = [f"{file} is {sides_text(size)}" for size, file in self._sizes[turns].items()]
        if asked == RAW and len(sizes) > 1:
            raise DataError(
                f"--store raw needs images of one size, but {' and '.join(sizes)}. "
                "Use --store encoded."
            )
        return asked or (ENCODED if len(sizes) > 1 else RAW)


def _palette(meaning: Meaning, census: Census) -> list[list[int]]:
    """The masks' own colours, where they have any."""
    own: dict[int, list[int]] = {}
    for value, label in meaning.labels.items():
        if isinstance(value, str) and len(value) == len("#rrggbb") and value.startswith("#"):
            own.setdefault(label, list(bytes.fromhex(value[1:])))
        elif (
            meaning.reading == values.NUMBERS
            and PALETTE in census.kinds
            and value in census.palette
        ):
            own.setdefault(label, list(census.palette[int(value)].to_bytes(3, "big")))
    if not own and meaning.names[0].strip("_").lower() == "background":
        own[0] = [0, 0, 0]
    return [own.get(label) or colour_of(label) for label in range(len(meaning.names))]


def survey(whole: MaskSet, given: Classes | None, settings: Settings) -> Decisions:
    census = Census()
    images = _Images(settings.shrinking)
    bad = list[str]()
    pairs = whole.pairs
    sizes = [sum(file.size for file in pair.files) for pair in pairs]
    done, total = 0, sum(sizes)
    with closing(_sightings(pairs, census, settings)) as results:
        for start, job in zip(range(0, len(pairs), _JOB_PAIRS), results, strict=True):
            for seen in job:
                if isinstance(seen, DataError):
                    bad.append(str(seen))
                else:
                    census.add(seen.look)
                    images.add(seen)
            if settings.on_error == "fail" and len(bad) >= BAD_SAMPLES_SHOWN:
                break
            done += sum(sizes[start : start + _JOB_PAIRS])
            progress("Reading masks", done, total)
    if bad and (settings.on_error == "fail" or not images.count):
        raise bad_samples_error(bad)
    meaning = values.decide(census, given, whole.classes, whole.is_camvid)
    turns = images.turns(settings.exif)
    return Decisions(
        meaning,
        _palette(meaning, census),
        images.store(settings.store, turns),
        images.has_jpegs,
        turns,
        images.brightest,
        images.pixels // images.count,
        images.kept // images.count,
    )
