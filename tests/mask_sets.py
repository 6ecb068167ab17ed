"""Writes small sets of images and masks, and converts them."""

import io

import numpy as np
import tifffile
from PIL import Image

import prepare

LABELS = np.array([[0, 0, 1], [2, 1, 1]], np.uint8).repeat(10, axis=0).repeat(10, axis=1)
COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)


def photo(size=LABELS.shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def with_palette(indices, colours):
    picture = Image.fromarray(np.asarray(indices, np.uint8))
    picture.putpalette(np.asarray(colours, np.uint8).tobytes())
    return picture


def encoded(pixels, format, **options):
    file = io.BytesIO()
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(
        file, format, **options
    )
    return file.getvalue()


def tiff(pixels, *overviews, no_data=None, **options):
    file = io.BytesIO()
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data))]
    with tifffile.TiffWriter(file) as writer:
        writer.write(pixels, extratags=tags, **options)
        for overview in overviews:
            writer.write(overview, subfiletype=1, **options)
    return file.getvalue()


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    return root


def converted(*sources, **options):
    """By split, and then by name. With the first split's manifest."""
    result = prepare.masks(*sources, workers=1, **options)
    caches = {output.split: prepare.open_cache(output.path) for output in result.outputs}
    found = {split: {each["name"]: each for each in cache} for split, cache in caches.items()}
    return found, next(iter(caches.values())).manifest


def names(*sources, **options):
    return {split: list(own) for split, own in converted(*sources, **options)[0].items()}
