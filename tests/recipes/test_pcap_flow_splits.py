"""`--holdout-by`: what stays together, and which classes reach which splits."""

import pytest

from tests.flows import SECOND, Packet, converted, label_names, write

MODES = pytest.mark.parametrize("mode", ["sequence", "session", "packet"])


@pytest.fixture
def source(tmp_path):
    """Five captures of chat and two of mail. Each has ten keys, which the timeout cuts in two."""
    for number in range(7):
        packets = [
            Packet((10_000 * number + 200 * turn + key) * SECOND, (f"10.0.{number}.1", key))
            for turn in range(2)
            for key in range(10)
        ]
        write(tmp_path / f"set/{'chat' if number < 5 else 'mail'}/{number}.pcap", packets)
    return tmp_path / "set"


def split(source, **options):
    usual = {"label_by": "folder", "flow_rule": "connection", "holdout": "val=0.2"}
    return converted(source, **usual | options)


def seconds(cache):
    return (cache.flat("time_ns") // SECOND).tolist()


@MODES
def test_by_flow_the_pieces_of_a_key_stay_together(source, mode):
    train, val = split(source, mode=mode)
    keys = [{(time // 10_000, time % 200) for time in seconds(cache)} for cache in (train, val)]
    assert not keys[0] & keys[1]
    assert (label_names(val).count("chat"), label_names(val).count("mail")) == (20, 8)
    assert len(train) == 112


@MODES
def test_by_capture_every_class_reaches_every_split(source, mode):
    train, val = split(source, mode=mode, holdout_by="capture")
    captures = [{time // 10_000 for time in seconds(cache)} for cache in (train, val)]
    assert not captures[0] & captures[1]
    assert label_names(val) == ["chat"] * 20 + ["mail"] * 20


def test_a_class_with_too_few_captures_is_named(source, caplog):
    split(source, holdout="val=0.2,test=0.2", holdout_by="capture")
    assert "A class needs 3 captures to reach every split: mail is in 2 captures" in caplog.text


@MODES
def test_by_time_train_gets_the_earliest(source, mode):
    caches = split(source, mode=mode, holdout="val=0.2,test=0.1", holdout_by="time")
    times = [time for cache in caches for time in seconds(cache)]
    assert times == sorted(times)
    assert list(map(len, caches)) == [98, 28, 14]


def test_the_seed_decides(source):
    drawn = [seconds(split(source, seed=seed, force=True)[1]) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
