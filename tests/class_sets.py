"""Small sets of images with one class each, in the layouts that `dsprep images` reads."""

import io
import json
import tarfile

import numpy as np
import pytest

import prepare
from prepare.formats.images import png


def picture(shade):
    """Its shade tells it from the others."""
    return png.encode(np.full((4, 6, 3), shade, np.uint8))


def shard(members, compression=""):
    """`members` is a dict, or a list of names with their data."""
    with tarfile.open(
        fileobj=(file := io.BytesIO()), mode=f"w:{compression}", format=tarfile.GNU_FORMAT
    ) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def parquet(images, paths=None, names=None, group_rows=2, **labels):
    """As `datasets` writes it. `names` are the classes of each column of `labels`."""
    arrow, writer = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    kind = arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())])
    files = list(zip(images, paths or [None] * len(images), strict=True))
    table = arrow.table({"img": arrow.array(files, kind), **labels})
    if names:
        classes = {column: {"names": names, "_type": "ClassLabel"} for column in labels}
        about = {"info": {"features": {"img": {"_type": "Image"}, **classes}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
    writer.write_table(table, file := io.BytesIO(), row_group_size=group_rows)
    return file.getvalue()


def caches(result):
    return {output.split: prepare.open_cache(output.path) for output in result.outputs}


def labelled(result):
    """By split, each image's shade with its label."""
    return {
        split: {int(sample["image"][0, 0, 0]): sample.get("label") for sample in cache}
        for split, cache in caches(result).items()
    }
