"""`--holdout-by`: what stays together, and which classes reach which splits."""

import pytest

from tests.captures import ICMP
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
    assert set(label_names(val)) == {"chat", "mail"}
    assert len(train) + len(val) == 140


@MODES
def test_by_capture_every_class_reaches_every_split(source, mode):
    train, val = split(source, mode=mode, holdout_by="capture")
    captures = [{time // 10_000 for time in seconds(cache)} for cache in (train, val)]
    assert not captures[0] & captures[1]
    assert set(label_names(train)) == set(label_names(val)) == {"chat", "mail"}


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


def write_days(folder, days):
    """Each has eight flows, and a packet of no flow. A packet's time tells it from all others."""
    for day in days:
        packets = [
            Packet((10_000 * day + port) * SECOND, (f"10.0.{day}.1", port), payload=bytes(40))
            for port in range(8)
        ]
        ping = Packet((10_000 * day + 8) * SECOND, (f"10.0.{day}.1", 0), protocol=ICMP)
        write(folder / f"day_{day}.pcap", [*packets, ping])


def splits_by_time(source, **options):
    size = {} if options["mode"] == "sequence" else {"chunk": 49}
    caches = converted(source, holdout="val=0.2,test=0.2", force=True, **size, **options)
    return [set(enumerate_alike(seconds(cache))) for cache in caches]


def enumerate_alike(times):
    return [(time, times[:row].count(time)) for row, time in enumerate(times)]


@pytest.mark.parametrize("mode", ["byte", "packet", "flow", "session", "sequence"])
@pytest.mark.parametrize("by", [None, "capture"])
def test_captures_that_come_and_go_move_no_other_sample(tmp_path, mode, by):
    options = {"mode": mode, "holdout_by": by, "out": tmp_path / "out"}
    write_days(tmp_path / "set/week", range(10, 90))
    before = splits_by_time(tmp_path / "set", **options)
    assert all(len(own) > 0.08 * sum(map(len, before)) for own in before)

    (tmp_path / "set").rename(tmp_path / "moved")
    (tmp_path / "moved/week/day_20.pcap").unlink()
    write_days(tmp_path / "moved/earlier", [1, 2])
    write_days(tmp_path / "other", [95])
    after = splits_by_time([tmp_path / "moved", tmp_path / "other"], **options)
    for old, new in zip(before, after, strict=True):
        changed = {time // 10_000 for time, _ in old ^ new}
        assert changed <= {1, 2, 20, 95}


def test_captures_of_one_name_in_several_sources_are_drawn_apart(tmp_path):
    files = [write(tmp_path / f"{n}/a.pcap", [Packet(n * 1000 * SECOND)]) for n in range(40)]
    train, val = converted(files, holdout="val=0.5", holdout_by="capture")
    assert min(len(train), len(val)) > 10


def test_the_shares_are_right_within_chance(tmp_path):
    source = write(tmp_path / "a.pcap", [Packet(n, ("10.0.0.1", n)) for n in range(5000)])
    _, val, test = converted(source, holdout="val=0.1,test=0.3")
    assert (len(val), len(test)) == (pytest.approx(500, abs=70), pytest.approx(1500, abs=100))
