"""The real Lightning and Accelerate, on two processes."""

import json
import subprocess
import sys
from importlib.util import find_spec
from itertools import chain

import pytest

from tests.running import ROOT


@pytest.mark.parametrize("trainer", ["lightning", "accelerate"])
def test_two_ranks(trainer, clouds_path, clouds, tmp_path):
    if not find_spec(trainer):
        pytest.skip(f"{trainer} is not installed")
    script = ROOT / "tests/loading/ranks.py"
    commands = [[sys.executable, script, trainer, rank, clouds_path, tmp_path] for rank in "01"]
    processes = [subprocess.Popen(command, cwd=tmp_path) for command in commands]
    assert [process.wait(200) for process in processes] == [0, 0]
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01"]
    for first, second in zip(*(rank["whole"] for rank in ranks), strict=True):
        assert len(first) == len(second) > 3
        assert not set(chain(*first[:-1])) & set(chain(*second[:-1]))
    for rank in ranks:
        epochs = rank["whole"]
        assert epochs[0] != epochs[1] != epochs[2]
        assert rank["cut"] == [epoch[:3] for epoch in epochs]
        assert rank["resumed"] == [epochs[1][2:], epochs[2]]
    assert sorted(ranks[0]["evaluated"] + ranks[1]["evaluated"]) == list(range(len(clouds)))
