"""Reruns, --exclude and holdouts, for masks and for Cityscapes."""

import shutil
from functools import partial

import numpy as np
import pytest

import prepare
from prepare import DataError
from tests.mask_sets import COLOURS, LABELS, converted, encoded, names, photo, with_palette, write
from tests.reruns import check_only_changes_are_converted, check_reruns, write_files

IDS = np.uint8([7, 26, 0])[LABELS]


def two_folders(versions):
    files = {}
    for n, version in versions.items():
        files[f"images/{n}.png"] = encoded(photo(seed=n + 99 * version), "PNG")
        files[f"masks/{n}.png"] = encoded(np.roll(LABELS, n + version), "PNG")
    return files


def deciding(versions):
    """Some versions change what the survey decides: a class, a size, a format or the brightness."""
    files = {}
    for n, version in versions.items():
        mask = (LABELS + (version == 1)).T if version in (1, 2) else LABELS
        image = photo(mask.shape, n + 99 * version)
        if version in (3, 4):
            image = image[..., 0].astype(np.uint16) * version
        files[f"images/{n}.png"] = encoded(image, "JPEG" if version == 5 else "PNG")
        files[f"masks/{n}.png"] = encoded(with_palette(mask, [*COLOURS, [9, 0, 9]]), "PNG")
    return files


def listed_voc(versions):
    files = {"ImageSets/Segmentation/train.txt": "".join(f"f{n}\n" for n in versions)}
    for n, version in versions.items():
        mask = LABELS.T if n % 4 else LABELS
        files[f"JPEGImages/f{n}.jpg"] = encoded(photo(mask.shape, n), "JPEG")
        files[f"SegmentationClass/f{n}.png"] = encoded(np.roll(mask, version), "PNG")
    return files


def frames(versions):
    files = {}
    for n, version in versions.items():
        start = f"train/a/a_{n:06}_000019"
        ids = np.roll(IDS, n + version)
        files[f"leftImg8bit/{start}_leftImg8bit.png"] = encoded(photo(seed=n), "PNG")
        files[f"gtFine/{start}_gtFine_labelIds.png"] = encoded(ids, "PNG")
        files[f"gtFine/{start}_gtFine_instanceIds.png"] = encoded(ids.astype(np.uint16), "PNG")
    return files


SETS = {
    "two folders": (two_folders, prepare.masks),
    "listed": (listed_voc, prepare.masks),
    "cityscapes": (frames, prepare.cityscapes),
    "encoded cityscapes": (frames, partial(prepare.cityscapes, store="encoded", instances=True)),
}


@pytest.mark.parametrize("name", SETS)
def test_only_changes_are_converted(name, tmp_path):
    check_only_changes_are_converted(*SETS[name], tmp_path)


@pytest.mark.parametrize("name", SETS)
def test_a_rerun_equals_a_forced_build(name):
    check_reruns(*SETS[name], examples=6)


def test_a_rerun_equals_a_forced_build_when_the_survey_decides_otherwise():
    check_reruns(deciding, prepare.masks, examples=20)


def test_a_decision_converts_only_if_it_changes_rows(tmp_path, out):
    def rerun(files, **options):
        write_files(tmp_path / "set", files)
        (output,) = prepare.masks(tmp_path / "set", out=out, workers=1, **options).outputs
        return output.converted, prepare.open_cache(output.path)

    files = two_folders(dict.fromkeys(range(3), 0))
    rerun(files)
    files["masks/1.png"] = encoded(LABELS + 1, "PNG")
    count, cache = rerun(files)
    assert (count, cache.manifest["class_names"]) == (1, ["0", "1", "2", "3"])
    write(tmp_path, {"classes.csv": "value,name\n3,a\n2,b\n1,c\n0,d"})
    count, cache = rerun(files, classes=tmp_path / "classes.csv")
    assert count == 3
    assert np.array_equal(cache[1]["label"], 2 - LABELS)
    assert [cache.source(row) for row in range(3)] == ["0", "1", "2"]


@pytest.mark.parametrize("glob", ["b", "b.jpg", "b_mask.png", "m/b*", "{}/m/b_mask.png"])
@pytest.mark.parametrize("listed", [{}, {"train.txt": "b\na\nc"}])
@pytest.mark.parametrize("packed", [False, True])
def test_an_excluded_file_takes_its_partner_along(glob, listed, packed, tmp_path, caplog):
    files = {f"img/{n}.jpg": photo() for n in "abc"} | {f"m/{n}_mask.png": LABELS for n in "ac"}
    source = write(tmp_path / "set", files | listed | {"m/b_mask.png": b"junk"})
    glob = glob.format(source) if not packed else glob.removeprefix("{}/")
    if packed:
        source = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    assert list(names(source, exclude=glob).values()) == [["a", "c"]]
    assert not caplog.text


@pytest.mark.parametrize("glob", ["b.jpg", "b_mask.png"])
def test_excluding_in_one_folder(glob, tmp_path, caplog):
    files = {f"{n}.jpg": photo() for n in "abc"} | {f"{n}_mask.png": LABELS for n in "abc"}
    root = write(tmp_path, files)
    assert names(images=root, masks=root, exclude=glob) == {"all": ["a", "c"]}
    assert not caplog.text


@pytest.mark.parametrize(
    ("other", "glob"),
    [("field/a_gt.png", "field"), ("m/a_2nd.png", "*_2nd.png"), ("img/a.tif", "*.tif")],
)
def test_exclude_is_the_remedy_for_a_refusal(other, glob, tmp_path):
    files = {f"img/{n}.jpg": photo() for n in "abc"} | {f"m/{n}_gt.png": LABELS for n in "abc"}
    write(tmp_path, files | {other: LABELS * 0})
    with pytest.raises(DataError, match=other.partition("/")[0]):
        prepare.masks(tmp_path)
    found, _ = converted(tmp_path, exclude=[glob, "b_gt.png"])
    assert list(found["all"]) == ["a", "c"]
    assert np.array_equal(found["all"]["a"]["label"], LABELS)


def test_an_excluded_file_elsewhere_does_not_excuse_a_missing_mask(tmp_path):
    files = {f"{s}/img/{n}.jpg": photo() for s in ("train", "val") for n in "ab"}
    write(tmp_path, files | dict.fromkeys(["train/m/a.png", "val/m/a.png", "val/m/b.png"], LABELS))
    with pytest.raises(DataError, match=r"train/img/b\.jpg: it has no mask"):
        prepare.masks(tmp_path, exclude="val")
    with pytest.raises(DataError, match="leaves no image"):
        prepare.masks(tmp_path, exclude="*.jpg")


@pytest.mark.parametrize("glob", ["a_000001_000019", "*1_000019_left*", "*1_000019_gtFine_label*"])
def test_an_excluded_file_takes_its_frame_along(glob, tmp_path, caplog):
    write(tmp_path, frames(dict.fromkeys(range(3), 0)))
    cache = prepare.open_cache(prepare.cityscapes(tmp_path, exclude=glob).outputs[0].path)
    assert [cache.source(row) for row in range(len(cache))] == [
        "a_000000_000019",
        "a_000002_000019",
    ]
    assert not caplog.text


def val_frames(versions):
    return {name.replace("/train/", "/val/"): file for name, file in frames(versions).items()}


def test_a_frame_that_was_copied_to_val_is_counted(tmp_path):
    write(tmp_path, frames({0: 0, 1: 0}) | val_frames({1: 0, 2: 0}))
    line = "val: 1 of 2 inputs has an identical file in train (a_000001_000019)."
    assert line in prepare.cityscapes(tmp_path).summary
    write(tmp_path, {"leftImg8bit/val/a/a_000001_000019_leftImg8bit.png": photo(seed=7)})
    assert [output.samples for output in prepare.cityscapes(tmp_path).outputs] == [2, 2]


def test_cityscapes_keeps_a_split_current_whatever_else_is_asked(tmp_path):
    write(tmp_path, frames({0: 0, 1: 0}) | val_frames({2: 0, 3: 0}))
    prepare.cityscapes(tmp_path)
    assert prepare.cityscapes(tmp_path, split="val").outputs[0].status == "up-to-date"
    with pytest.raises(ValueError, match="has a val split already"):
        prepare.cityscapes(tmp_path, split="train", holdout="val=0.5")


@pytest.mark.parametrize("name", ["two folders", "cityscapes"])
def test_a_group_stays_in_one_split(name, tmp_path):
    files_of, convert = SETS[name]
    write(tmp_path, files_of(dict.fromkeys(range(10, 60), 0)))
    result = convert(tmp_path, holdout="val=0.4", group_by=r"([1-5])\d", workers=1)
    train, val = (
        {sample["name"].removeprefix("a_0000")[0] for sample in prepare.open_cache(output.path)}
        for output in result.outputs
    )
    assert sorted([*train, *val]) == list("12345")


def test_roboflows_copies_of_an_image_stay_together(tmp_path):
    copies = [f"shot{n // 3}_jpg.rf.{n:032x}" for n in range(30)]
    files = {f"train/{name}.jpg": photo(seed=n) for n, name in enumerate(copies)}
    files |= {f"train/{name}_mask.png": LABELS for name in copies}
    write(tmp_path, files | {"train/_classes.csv": "Pixel Value, Class\n0, a\n1, b\n2, c"})
    train, val = names(tmp_path, holdout="val=0.4").values()
    assert sorted(train + val) == sorted(copies)
    assert {name.split("_")[0] for name in train}.isdisjoint(name.split("_")[0] for name in val)


def test_a_further_source_moves_no_sample(tmp_path, out):
    one = write(tmp_path / "one", two_folders(dict.fromkeys(range(20), 0)))
    two = write(tmp_path / "two", two_folders(dict.fromkeys(range(15, 25), 1)))
    before = names(one, out=out, holdout="val=0.4")["val"]
    after = names([one, two], out=out, holdout="val=0.4")["val"]
    assert [name for name in after if name.startswith("one/")] == [f"one/{n}" for n in before]
