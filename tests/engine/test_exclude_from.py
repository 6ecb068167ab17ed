"""`--exclude-from` leaves out exactly the inputs that it names, and takes globs too."""

import fnmatch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prepare
from prepare.errors import DataError
from prepare.sources.exclusion import Exclusion
from tests.flows import Packet
from tests.flows import write as write_capture
from tests.mask_sets import LABELS, photo, write
from tests.scans import npy

ODD = ["*", "a[1]", " a", "a ", "#a", '"a"', "a,", "A", "a\\b", "a\u2028b", "train", "é", "e\u0301"]


def left(result):
    caches = {output.split: prepare.open_cache(output.path) for output in result.outputs}
    return {f"{split}/{own.source(n)}" for split, own in caches.items() for n in range(len(own))}


@pytest.fixture
def listing(tmp_path):
    return lambda text: write(tmp_path, {"list.txt": text}) / "list.txt"


def pairs(root, names):
    files = {
        f"{name.replace('/', '/images/', 1)}.png": photo(seed=n) for n, name in enumerate(names)
    }
    return write(root, files | {name.replace("images", "masks"): LABELS for name in files})


def _one(item):
    return {"x": 1}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_name_leaves_out_only_its_input(listing, tmp_path, end):
    items = {"train": [*ODD, "a", "both"], "val": ["a1", "sub/a", "a/b", "both"]}
    everything = {f"{split}/{name}" for split, own in items.items() for name in own}
    for line in [*ODD, "a", "train/a ", "train/both"]:
        result = prepare.convert(
            items, _one, out=tmp_path / "out", workers=1, exclude_from=listing(line + end)
        )
        assert everything - left(result) == {f"train/{line.removeprefix('train/')}"}


def test_names_and_globs_mix_and_an_edit_outdates_only_its_split(listing, tmp_path, caplog):
    names = ["train/a", "train/b", "train/c", "train/d_old", "train/e", "val/sub/a", "val/b"]
    root = pairs(tmp_path / "set", names)
    text = '\ufeff# Found by eye\r\na\r\ntrain/b\r\n\r\n "C.PNG" ;\r\n*_old.*\r\nnothing\r\n'
    result = prepare.masks(root, workers=1, exclude_from=listing(text))
    assert left(result) == {"train/e", "val/sub/a", "val/b"}
    assert caplog.messages == ["Nothing matches nothing, which `exclude_from` names."]
    outputs = prepare.masks(root, check=True, exclude_from=listing(text + "# More\n")).outputs
    assert {output.status for output in outputs} == {"up-to-date"}
    result = prepare.masks(root, workers=1, exclude_from=listing(text.replace("train/b", "")))
    assert [output.converted for output in result.outputs] == [1, 0]


def test_a_line_has_the_split_that_a_holdout_gave(listing, tmp_path):
    root = write(tmp_path / "set", {f"{n}.npy": npy(np.full((4, 3), n)) for n in range(12)})
    options = {"holdout": "val=0.4", "workers": 1, "out": tmp_path / "out"}
    before = left(prepare.clouds(root, **options))
    lines = min(before), max(before)
    inside = write(root, {"leaks.txt": "\n".join(lines)}) / "leaks.txt"  # It is no cloud.
    assert left(prepare.clouds(root, exclude_from=inside, **options)) == before - set(lines)


def test_a_list_mends_a_refusal_unless_a_name_may_fit_too_much(listing, tmp_path):
    root = pairs(tmp_path / "set", ["train/a", "train/b", "val/a", "val/sub/b"])
    write(root, {"train/images/c.xyz": "?", "train/masks/c.png": LABELS})
    with pytest.raises(DataError, match="not named like an image"):
        prepare.masks(root, workers=1)
    result = prepare.masks(root, workers=1, exclude_from=listing("c.png\ntrain/a\n"))
    assert left(result) == {"train/b", "val/a", "val/sub/b"}
    with pytest.raises(DataError, match=r"several files fit its lines b\b"):
        prepare.masks(root, workers=1, exclude_from=listing("c.png\nb\n"))


def test_a_capture_is_left_out_by_its_name(listing, tmp_path):
    for name in ("a.pcap", "sub/a.pcap", "b.pcap"):
        write_capture(tmp_path / "set" / name, [Packet(1)])
    result = prepare.pcap(tmp_path / "set", mode="sequence", exclude_from=listing("a.pcap\nb*"))
    assert prepare.open_cache(result.outputs[0].path).manifest["details"]["captures"] == [
        "sub/a.pcap"
    ]


def test_a_capture_may_be_named_with_a_split_of_the_holdout(listing, tmp_path):
    for name in ("a.pcap", "b.pcap"):
        write_capture(tmp_path / "set" / name, [Packet(n, ("10.0.0.1", n)) for n in range(1, 9)])
    options = {"holdout": "val=0.5", "exclude_from": listing("val/a.pcap")}
    for output in prepare.pcap(tmp_path / "set", mode="sequence", **options).outputs:
        assert prepare.open_cache(output.path).manifest["details"]["captures"] == ["b.pcap"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\né".encode("cp1252"), "line 2: this is not UTF-8"), ("a\nb", "leaves nothing")],
)
def test_a_bad_list_is_refused(listing, tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        prepare.convert(["a", "b"], _one, out=tmp_path, exclude_from=listing(text))


_STEPS = st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=3).map("/".join)
_GLOBS = st.lists(
    st.sampled_from(["a", "b", "ab", "*", "?", "[ab]", "a/b"]), min_size=1, max_size=4
)
_FILLERS = [f"x{n}*" for n in range(210)]


@given(st.lists(_GLOBS.map("".join), max_size=3), _STEPS, st.booleans())
def test_many_globs_fit_what_each_would_alone(globs, path, are_many):
    expected = any(fnmatch.fnmatchcase(f"/{path}/", f"*/{glob}/*") for glob in globs)
    assert Exclusion(globs + _FILLERS * are_many).has_name(path) == expected
