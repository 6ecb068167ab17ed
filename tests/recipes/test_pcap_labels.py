import pytest

import prepare
from prepare import DataError
from prepare.formats.packets import ground_truth
from tests.captures import ICMP, MACS, UDP, Pcapng, ethernet, ipv4, ipv6, pcap, tcp, udp

TRAFFIC = [  # Packet n is at n seconds.
    ethernet(ipv4(tcp(1000, 80))),
    ethernet(ipv4(tcp(80, 1000), source="10.0.0.2", target="10.0.0.1")),
    ethernet(ipv4(udp(1000, 53), UDP, source="10.0.1.9")),
    ethernet(ipv6(tcp(1000, 22))),
    ethernet(ipv4(bytes(8), ICMP)),
    MACS + b"\x08\x06" + bytes(28),
]
HEADER = "start,end,host_a,host_b,port,protocol,label\n"


@pytest.fixture
def labels(tmp_path):
    def labels(capture=None, **files):
        (tmp_path / "x.pcap").write_bytes(capture or pcap(TRAFFIC))
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        paths = {name: tmp_path / name for name in files}
        labels.result = prepare.pcap(tmp_path / "x.pcap", mode="packet", force=True, **paths)
        labels.cache = prepare.open_cache(labels.result.outputs[0].path)
        return [fragment["label"] for fragment in labels.cache]

    return labels


@pytest.mark.parametrize(
    "text",
    [
        "-1\n1\n-1\n0\n7\n1",
        "\ufefflabel\r\n-1\r\n1\r\n-1\r\n0\r\n7\r\n1\r\n\r\n\r\n",
        "".join(f"{label:.18e}\n" for label in (-1, 1, -1, 0, 7, 1)),
        "-1\r1\r-1\r0\r7\r1\r",
        "2017 attack labels\n\nLabel;Kind\n-1;a\n+1;b\n;\n-1;c\n0;\n7;d\n1;e\n;\n",
        '"label","note"\n"-1","a, b"\n1.0,\n -1 ,\n# none\n0\t4\n7 x\n1,\n',
    ],
)
def test_a_ground_truth_as_people_save_it(labels, text):
    assert labels(ground=text) == [-1, 1, -1, 0, 7, 1]


def test_a_ground_truth_longer_than_a_read(labels, monkeypatch):
    monkeypatch.setattr(ground_truth, "_CHUNK_CHARACTERS", 7)
    assert labels(ground="label\r\n-1\r\n1\r\n\r\n-1\r\n0\r\n7\r\n1\r\n") == [-1, 1, -1, 0, 7, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n" * 5, "has 5 labels, but there are 6 packets"),
        ("1\n" * 7, "has 7 labels, but there are 6 packets"),
        ("NaN\n" + "1\n" * 5, "has 5 labels under the header 'NaN'"),
        ("kind,label\n" + "x,1\n" * 30, "labels must be the first column"),
        ("", "has 0 labels"),
        ("1\n1\nbad\n1\n1\n1\n", "line 3: expected an integer label .* found 'bad'"),
        ("0.5\n1\n1\n1\n1\n1\n1\n", "line 1: expected an integer"),
        ("label\n1\n,x\n1\n1\n1\n1\n1\n", "line 3: expected an integer"),
        ("BENIGN\n" * 6, "line 1: expected an integer"),
        ("".join(f"{n},-1\n" for n in range(6)), "labels must be the first column"),
        (",is_attack\n" + "".join(f"{101 + 2 * n},1\n" for n in range(6)), "must be the first"),
        ("port label\n" + "80 1\n" * 6, "labels must be the first column"),
        ("port,attack\n" + "80,1\n" * 6, "labels must be the first column"),
        ("length,Label\n" + "60,-1\n" * 6, "labels must be the first column"),
        ("1\0\n\0" * 6, "Save it as CSV in UTF-8"),
        ("".join(f"{n}\n" for n in range(5000)), "more than 4,096 different values"),
    ],
    ids=lambda value: value[:24].strip("\0").replace("\0", ""),
)
def test_a_bad_ground_truth(labels, text, message):
    with pytest.raises(DataError, match=f"^ground.*{message}"):
        labels(ground=text)


@pytest.mark.parametrize(
    ("row", "matched"),
    [
        (",,,,,", "123456"),
        ("2,4,,,,", "234"),
        ("2.000000001,,,,,", "3456"),
        (",1970-01-01T00:00:02Z,,,,", "12"),
        ("1969-12-31 21:00:04.5-03:00,1970-01-01T05:31+0530,,,,", "56"),
        (",,10.0.0.1,10.0.0.2,,", "125"),
        (",,,10.0.1.9,,", "3"),
        (",,10.0.0.1,10.0.0.1,,", ""),
        (",,10.0.0.0/16,10.0.0.2,,", "1235"),
        (",,2001:DB8::2,,,", "4"),
        (",,::a00:1,,,", ""),
        (",,,,80,", "12"),
        (",,,,0,", ""),
        (",,,,20-60,", "34"),
        (",,,,1000.0,UDP", "3"),
        (",,,,,6", "124"),
        (",,,,,icmp", "5"),
        (",,,,,0", ""),
    ],
)
def test_what_a_rule_matches(labels, row, matched):
    found = labels(rules=f"{HEADER}{row},1")
    assert found == [1 if str(number) in matched else -1 for number in range(1, 7)]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ",,,,80,tcp,3\n,3,,,,,2\n",
        ",,,,80,tcp,3\n,3,,,,,2",
        "\ufeffSchedule, day 1\r\n\r\n"
        + HEADER.upper().replace(",", ";")
        + ";;;;80;TCP;3\r\n;;;;;;\r\n;3,5;;;;;2\r\n",
        "Label\tProtocol\tPort\tEnd\n3\ttcp\t80\t\n2\t\t\t3\n",
        'start,end,host a,host-b, port, protocol,label,note\n,,,, "80",tcp,3,"a, b"\n,3,,,,,2',
    ],
)
def test_the_first_rule_wins_however_the_file_is_saved(labels, text):
    assert labels(rules=text) == [3, 3, 2, -1, -1, -1]
    assert list(labels.result.outputs[0].counts["rule_matches"].values()) == [2, 1]


def test_named_rules(labels, caplog):
    found = labels(rules=HEADER + ",1,,,,,BENIGN\n,2,,,,,DoS\n,3,,,,,Scan\n,4,,,,,dos\n,4,,,,,x\n")
    names = labels.cache.manifest["class_names"]
    assert found == [-1, 1, 2, 1, -1, -1]
    assert [names[label] for label in found[:3]] == ["normal", "DoS", "Scan"]
    assert "Rule on line 4 (Scan): 1 packet matched" in labels.result.summary
    assert "No packet matched the rules on line 6 (x)" in caplog.text


def test_a_packet_without_a_time_matches_only_a_rule_without_one(labels):
    ng = Pcapng()
    capture = ng.file(TRAFFIC[:1]) + ng.simple_packet(TRAFFIC[0])
    assert labels(capture, rules=HEADER + ",9,,,,,1\n0,,,,,,2\n,,,,,,3\n") == [1, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "2017-07-04T09:20:00,,,,,,1", "line 2, start: expected .* with an offset"),
        (HEADER + "04/07/2017 09:20,,,,,,1", "line 2, start"),
        (HEADER + "1499170800000,,,,,,1", "line 2, start"),
        (HEADER + "1.49917E+09,,,,,,1", "line 2, start"),
        (HEADER + "5,4,,,,,1", "line 2: the end, 4, is before"),
        (HEADER + ",,10.0.0,,,,1", "line 2, host_a: expected an IP address"),
        (HEADER + ",,,,70000,,1", "line 2, port"),
        (HEADER + ',,,,"8,000",,1', "line 2, port"),
        (HEADER + ",,,,,http,1", "line 2, protocol"),
        (HEADER + ",,,,80,,", "line 2: the label is empty"),
        (HEADER + ",,,80,tcp,1", "line 2: expected the cells .* found 6"),
        (HEADER + ",,,,80,443,tcp,1", "line 2: expected the cells .* found 8"),
        (HEADER + ",,,,80,,DoS\n,,,,,,2", "line 3: the label 2 is a number"),
        ("start,end,src,dst,port,protocol,label\n,,10.0.0.1,,,,1", "line 1: expected the columns"),
        (",,,,53,udp,1\n" + HEADER + ",,,,80,tcp,1", "line 1: a rule must come after the header"),
        (HEADER.replace("\n", ",dst_port\n") + ",,,,,,1,80", "line 1: expected the columns"),
        (HEADER + "09.20,,,,,,1", "line 2, start"),
        (HEADER + "20170704,,,,,,1", "line 2, start"),
        (HEADER, "has 0 rules"),
    ],
)
def test_bad_rules(labels, text, message):
    with pytest.raises(DataError, match=f"^rules.*{message}"):
        labels(rules=text)


def test_without_labels_it_says_that_all_is_normal(labels):
    assert labels() == [-1] * 6
    assert "No labels were given, so everything is marked normal (-1)." in labels.result.summary


@pytest.mark.parametrize(
    ("by", "names", "expected"),
    [("folder", ["benign", "malware"], [0, 0, 1]), ("file", ["a.b", "skype", "zeus"], [1, 0, 2])],
)
def test_classes_from_paths_never_share_a_flow(tmp_path, by, names, expected):
    for name in ("benign/skype.pcap", "malware/zeus.PCAP", "benign/smb/a.b.pcapng"):
        (path := tmp_path / "set" / "wrapper" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pcap(TRAFFIC[:2]))
    (output,) = prepare.pcap(tmp_path / "set", mode="session", label_by=by).outputs
    cache = prepare.open_cache(output.path)
    assert cache.manifest["class_names"] == names
    assert [fragment["label"] for fragment in cache] == expected
