"""Puts what a conversion of clouds decided and met into words."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from prepare.cache.manifest import Manifest, examples_text
from prepare.formats.points.fields import COUNTING_ROW, IN_DEGREES, STRAY_BYTE
from prepare.messages import count_text, shares_text, some_of_them
from prepare.recipes.classes import renumbered_beside

FAR, DARK, UNCLASSIFIED = "far_from_origin", "dark_colours", "unclassified"
NOT_FINITE = "features_not_finite"

_WARNINGS = {
    FAR: "reach over 16,384 units from their origin, where float32 no longer keeps millimetres",
    DARK: "have far lower colour values than the others, and come out nearly black. If they are "
    "on a smaller scale, convert them apart",
    UNCLASSIFIED: "have only the classes 0 and 1, which in LAS mean unclassified",
    NOT_FINITE: "have normals or intensities that are NaN or infinite. A cell with one has no mean",
    COUNTING_ROW: "start with the row 0 1 2, which was read as a point. It may be a header",
    IN_DEGREES: "seem to be in degrees, which float32 rounds by a metre. Use a projected copy",
}


def summary(manifests: Sequence[Manifest]) -> Iterator[str]:
    details, columns = manifests[0]["details"], manifests[0]["columns"]
    read = [
        name for name in ("points", "colors", "normals", "intensity", "labels") if name in columns
    ]
    scale = f" Colours were divided by {details['colour_scale']:,}." if "colors" in read else ""
    layout = "" if details["layout"] == "files" else f" of {details['layout']}"
    yield f"Read the {', '.join(read)}{layout}.{scale}"
    if details["skipped_fields"]:
        yield f"Skipped the fields {', '.join(details['skipped_fields'])[:500]}."
    for manifest in manifests:
        points = manifest["counts"]["points"]
        dropped = f" ({points['dropped']:,} not finite)" if points["dropped"] else ""
        yield (
            f"{manifest['split']}: {count_text(manifest['samples'], 'cloud')}, "
            f"{points['read']:,} points read{dropped}, {points['kept']:,} kept"
        )
        if classes := manifest["counts"]["classes"]:
            absent = [name for name in manifest["class_names"] if name not in classes]
            lacking = f"; none of {some_of_them(absent)}" if absent else ""
            yield f"  {shares_text(classes)}{lacking}"
        if note := manifest["notes"].get(STRAY_BYTE):
            rows = count_text(note["count"], "row")
            yield f"  stray bytes mended in {rows} ({examples_text(note)})"


def warnings(manifest: Manifest, path: Path) -> Iterator[str]:
    for kind, problem in _WARNINGS.items():
        if note := manifest["notes"].get(kind):
            yield f"Some clouds ({examples_text(note)}) {problem}."
    yield from renumbered_beside(manifest, path, "If they belong together, pass --classes.")
