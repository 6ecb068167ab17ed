import json

import cv2
import pytest

from tests.running import dsprep


@pytest.mark.parametrize(
    ("name", "options", "drawn"),
    [
        ("clouds_path", ["--balanced", "--batch-size", 3], "ring"),
        ("scenes_path", ["--kind", "VoxelBatches", "--eval"], "1"),
        ("frames_path", ["--preload", "--rescale", 0.7, 1.5], "road"),
        ("fragments_path", ["--eval", "-j", 0], "1"),
        ("boxes_path", [], "star"),
        ("faces_path", [], "2"),
        ("pairs_path", ["--eval"], "same"),
    ],
)
def test_speed_and_preview(request, tmp_path, name, options, drawn):
    path = request.getfixturevalue(name)
    result = json.loads(dsprep("speed", path, "--seconds", 0.3, "--json", *options).stdout)
    assert result["samples_per_second"] == result["samples"] / result["seconds"]
    assert result["samples"] > result["batches"]
    assert result["classes"][drawn] > 0
    assert sum(result["classes"].values()) == pytest.approx(1)
    dsprep("preview", path, "--augment", "-o", tmp_path / "x.png")
    assert cv2.imread(str(tmp_path / "x.png")).std() > 10


def test_speed_in_words(fragments_path):
    assert "samples a second" in dsprep("speed", fragments_path, "--seconds", 0.1).stdout
    assert (
        "--balanced does not apply" in dsprep("speed", fragments_path, "--balanced", code=2).stderr
    )
    refusal = dsprep("speed", fragments_path, "--kind", "VoxelBatches", code=2).stderr
    assert "must be 'WindowBatches' or" in refusal
    assert "needs a column 'points'" in dsprep("calibrate", fragments_path, code=2).stderr
