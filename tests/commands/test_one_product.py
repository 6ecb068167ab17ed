"""What holds for all commands alike."""

import itertools

import pytest

import prepare
from prepare.commands.group import _GROUPS, _MODULES
from prepare.recipes import RECIPES, recipe_module
from prepare.recipes.suited import other_command
from tests.mask_sets import photo, write
from tests.running import dsprep

ALSO_READS = ("boxes", "coco"), ("masks", "coco"), ("masks", "boxes")
SMALL = {
    "modelnet40": {"points": 20},
    "cityscapes": {"size": (40, 80)},
    "masks": {"size": (40, 60)},
    "clouds": {"points": 300},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for recipe in RECIPES:
        recipe_module(recipe, "sample").write_sample(data / recipe, 8, **SMALL.get(recipe, {}))
    return data


def test_the_help_has_each_command_in_a_group():
    assert sorted(itertools.chain(*_GROUPS.values())) == sorted([*RECIPES, *_MODULES])
    assert "Look at a cache:\n  inspect" in dsprep("--help").stdout


def test_each_source_is_told_its_own_command(data):
    for given, suited in itertools.product(RECIPES, repeat=2):
        advice = other_command(given, [data / suited])
        reads_it = given == suited or (given, suited) in ALSO_READS
        assert advice is None if reads_it else f"`dsprep {suited}`" in advice


def test_the_advice_follows_an_error_or_a_doubtful_success(data, out, caplog):
    assert "`dsprep pcap` converts" in dsprep("coco", data / "pcap", code=1).stderr
    assert "`dsprep masks` converts" in dsprep("faces", data / "masks", code=1).stderr
    files = {"p/1.png": photo(), "q/1_mask.png": photo()}
    prepare.faces(write(out / "set", files), out=out)
    assert "`dsprep masks` converts" in caplog.text


def test_a_setting_is_spelled_as_it_was_typed(data, caplog, out):
    said = dsprep("pcap", data / "pcap", "--flow-timeout", "-1", code=2).stderr
    assert said.startswith("Error: --flow-timeout must be above 0")
    for options, message in [
        ({"flow_timeout": -1}, "^flow_timeout must be above 0"),
        ({"holdout_by": "time"}, "^`holdout_by` needs `holdout`, such as `holdout='val=0.1'`.$"),
        ({"packets": 3}, "`packets`, `bytes` and `format='csv'` need `mode='sequence'`.$"),
        ({"check": True, "force": True}, "^`check=True` writes nothing"),
    ]:
        with pytest.raises(ValueError, match=message):
            prepare.pcap(data / "pcap", **options)
    prepare.pcap(data / "pcap", seed=3, out=out)
    assert "Without `holdout`, `seed` changes nothing." in caplog.text


@pytest.mark.parametrize("recipe", ["boxes", "cityscapes", "coco", "images", "masks"])
def test_every_command_for_images_shrinks_both_ways(data, out, recipe):
    def size(**options):
        path = (
            getattr(prepare, recipe)(data / recipe, out=out, workers=1, **options).outputs[0].path
        )
        return prepare.open_cache(path)[0]["image"].shape[:2]

    whole = size()
    assert size(scale=0.5) == tuple((side + 1) // 2 for side in whole)
    assert max(size(max_side=16)) == max(size(max_side=16, scale=0.9)) == 16
    assert size(max_side=10_000) == whole


def test_inspect_counts_each_class_and_warns_of_an_absent_one(data, out):
    (faces, *_) = prepare.faces(data / "faces", out=out).outputs
    labels = prepare.open_cache(faces.path).flat("label").tolist()
    assert f"Classes\n  0  {labels.count(0)}\n" in dsprep("inspect", faces.path).stdout
    items = {"val": [0, 0, 2]}
    options = {"class_names": ["owl", "tit", "jay"], "out": out, "workers": 1}
    (birds,) = prepare.convert(items, lambda label: {"label": label}, **options).outputs
    shown = dsprep("inspect", birds.path)
    assert "  owl  2\n  tit  0\n  jay  1\n" in shown.stdout
    assert shown.stderr == "Warning: the val split lacks 1 class: tit.\n"
