import json
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import prepare
from prepare.formats.images.photo import encode_jpeg
from prepare.formats.images.recordio import encode_face
from prepare.recipes import RECIPES, recipe_module
from tests.class_sets import shard
from tests.engine import own_data
from tests.running import contents


def _jpegs(count):
    return [encode_jpeg(np.full((8, 8, 3), shade % 256, np.uint8)) for shade in range(count)]


def _write(recipe, folder):
    """Tiny samples, but enough for five parts or blocks. Returns a file that every output needs."""
    if recipe == "convert":
        folder.mkdir()
        for number in range(5):
            (folder / f"{number}.txt").write_text(str(number))
        return folder / "0.txt"
    sample = recipe_module(recipe, "sample").write_sample
    if recipe == "modelnet40":
        sample(folder, 300, points=20)
        return folder / "modelnet40_shape_names.txt"
    if recipe == "clouds":
        folder.mkdir()
        for number in range(1100):
            (folder / f"{number}.xyz").write_text(f"{number} 2 1\n" * 4)
        return folder / "0.xyz"
    if recipe == "masks":
        sample(folder, 280, size=(8, 16))
        return folder / "class_names.txt"
    if recipe == "pcap":
        sample(folder, 50_000)
        return folder / "synthetic.pcap"
    if recipe == "cityscapes":
        sample(folder, 280, size=(8, 16))
        return min(folder.glob("leftImg8bit/train/*/*"))
    folder.mkdir()
    if recipe == "boxes":
        for number, image in enumerate(_jpegs(100) * 11):
            (folder / f"{number}.jpg").write_bytes(image)
            (folder / f"{number}.txt").write_text(f"0 0.5 0.5 0.4 {number % 61 / 100}")
        (folder / "classes.txt").write_text("cat")
        return folder / "classes.txt"
    if recipe == "images":
        members = {}
        for number, image in enumerate(_jpegs(100) * 42):
            members |= {f"{number}.jpg": image, f"{number}.cls": b"%d" % (number % 7)}
        (folder / "train-000000.tgz").write_bytes(shard(members, "gz"))
        return folder / "train-000000.tgz"
    if recipe == "faces":
        images = _jpegs(100) * 170
        records = (encode_face(n, [n // 100], image) for n, image in enumerate(images))
        (folder / "train.rec").write_bytes(b"".join(records))
        return folder / "train.rec"
    for number, image in enumerate(_jpegs(100)):
        (folder / f"{number}.jpg").write_bytes(image)
    images = [{"id": n, "file_name": f"{n % 100}.jpg"} for n in range(1100)]
    boxes = [{"image_id": n, "category_id": 1, "bbox": [1, 2, 3, n % 61 / 10]} for n in range(1100)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1}]}
    (folder / "result.json").write_text(json.dumps(content))
    return folder / "result.json"


@dataclass(frozen=True)
class Job:
    """A recipe's source, and its outputs by an earlier and by the present settings."""

    recipe: str
    source: Path
    needed: Path

    def arguments(self, out):
        return [self.recipe, self.source, "--format", "hdf5", "-o", out]

    def convert(self, out, **options):
        options = options or {"workers": 1}
        function = own_data.convert if self.recipe == "convert" else getattr(prepare, self.recipe)
        return function(self.source, format="hdf5", out=out, **options)

    @property
    def earlier(self):
        return self.source.with_name("earlier")

    @property
    def undisturbed(self):
        return contents(self.source.with_name("undisturbed"))


@pytest.fixture(scope="session", params=[*RECIPES, "convert"])
def job(request, tmp_path_factory):
    source = tmp_path_factory.mktemp(request.param) / "-données à l'eau"
    job = Job(request.param, source, _write(request.param, source))
    job.convert(job.earlier, workers=1, fingerprint="content")
    job.convert(source.with_name("undisturbed"))
    return job


@pytest.fixture
def old(job, out, caplog):
    """The output folder, holding a cache that is out of date."""
    caplog.set_level(logging.INFO, "prepare")
    return shutil.copytree(job.earlier, out)
