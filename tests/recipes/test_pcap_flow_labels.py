"""`--flow-labels`: published tables, as they come and as users save them again."""

import csv
import gzip
import json

import pytest

import prepare
from prepare import DataError
from prepare.formats import large_tables
from tests.captures import ICMP, UDP
from tests.flows import SECOND, Packet, converted, label_names, write
from tests.running import dsprep

NOON = 1_499_353_200  # 2017-07-06 12:00 in Halifax.
PLAIN = "host_a,port_a,host_b,port_b,protocol,start,end,label\n"
CIC = (
    "Source IP, Source Port, Destination IP, Destination Port, Protocol, Timestamp, "
    "Flow Duration, Label\n"
    "10.0.0.1,1,10.0.0.2,80,6,6/7/2017 9:00,218501,BENIGN\n"
    "10.0.0.2,80,10.0.0.1,2,6,6/7/2017 12:00,5,Web Attack \N{EN DASH} XSS\n"
    "10.0.0.1,3,10.0.0.2,80,6,6/7/2017 3:00,5,PortScan\n"
    "10.0.0.1,0,10.0.0.2,0,0,6/7/2017 3:00,5,Ping\n"
)
CIC_LABELS = ["normal", "Web Attack \N{EN DASH} XSS", "PortScan", "Ping"]


def at(seconds, port, **fields):
    return Packet(round((NOON + seconds) * 1000) * SECOND // 1000, ("10.0.0.1", port), **fields)


@pytest.fixture
def source(tmp_path):
    """The last flow is in no table."""
    ping = at(10_840, 0, protocol=ICMP, payload=b"ping")
    packets = [at(-10_770, 1), at(30, 2), at(10_830, 3), ping, at(10_850, 4)]
    return write(tmp_path / "a.pcap", packets)


def labelled(source, table, **options):
    path = source.with_name("table.csv")
    path.write_bytes(table if isinstance(table, bytes) else table.encode())
    return converted(source, flow_labels=path, **options)[0]


def plain(*rows):
    """Each row is a port, its seconds from noon, and a label."""
    lines = (
        f"10.0.0.1,{port},10.0.0.2,80,tcp,{NOON + a},{NOON + b},{label}\n"
        for port, a, b, label in rows
    )
    return PLAIN + "".join(lines)


SAVED = {
    "as published": lambda text: text.encode("cp1252") + b",,,,,,,\n" * 3,
    "a BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR alone": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: "Thursday, labelled\n\n" + text,
    "a header in lower case": lambda text: text[:80].lower() + text[80:],
    "quoted": lambda text: "".join(
        '"' + line.replace(",", '","') + '"\n' for line in text.splitlines()
    ),
    "two files joined": lambda text: text.encode("utf-8-sig") * 2,
    "empty lines": lambda text: text.replace("\n", "\n\n"),
    "no last break": str.strip,
    "ports as floats": lambda text: text.replace(",80,", ",80.0,"),
    "24 hours": lambda text: text.replace(" 3:00", " 15:00"),
    "AM and PM": lambda text: text.replace("9:00", "9:00 AM").replace(":00,5", ":00 PM,5"),
    "compressed": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_however_it_was_saved(source, how, monkeypatch):
    monkeypatch.setattr(large_tables, "_STRETCH_BYTES", 200)
    cache = labelled(source, SAVED[how](CIC), time_zone="America/Halifax")
    assert label_names(cache) == CIC_LABELS
    assert cache.flat("flow").tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CIC.encode("utf-16"), "Save it as CSV in UTF-8"),
        (CIC.replace("Source IP", "x").replace("Timestamp", "y"), "MachineLearningCSV does not"),
        (
            CIC.replace("6/7/2017 12", "7/26/2017 12"),
            "line 3, timestamp: expected a date with its day",
        ),
        (CIC.replace(",3,", ",65536,"), "line 4, source_port: expected a port"),
        (CIC.replace("PortScan", ""), "line 4, label: expected a label"),
        (CIC.replace("PortScan", "Port,Scan"), "line 4: expected 8 cells, found 9"),
        (CIC[:-20], "line 5: expected 8 cells"),
        (CIC.replace("10.0.0.", "10.9.9."), "No row has the addresses"),
        (CIC.replace("2017", "2018"), "no offset makes their times fit"),
        (PLAIN + "10.0.0.1,1,10.0.0.2,80,6,06/07/2017 09:00,,x\n", "expected epoch seconds"),
        ("a,b\n1,2\n", "expected a table of flows"),
        ("", "is empty"),
    ],
    ids=range(12),
)
def test_a_table_that_cannot_be_trusted_is_refused(source, table, message):
    with pytest.raises(DataError, match=message):
        labelled(source, table, time_zone="America/Halifax")
    assert not list(source.parent.glob("*.h5"))


@pytest.mark.parametrize("zone", [None, "UTC", "-04:00"])
def test_a_missing_or_wrong_zone_is_refused_with_the_offset_that_fits(source, zone):
    with pytest.raises(DataError, match=r"-03:00.* 100% of the flows"):
        labelled(source, CIC, time_zone=zone)
    assert label_names(labelled(source, CIC, time_zone="-03:00")) == CIC_LABELS


def test_an_unmatched_flow_is_counted_and_normal_only_on_request(source):
    table = source.with_name("table.csv")
    table.write_text(CIC)
    command = "pcap", source, "-m", "sequence", "--flow-labels", table, "--time-zone", "-03:00"
    said = dsprep(*command).stdout
    assert "5 found, 4 matched, 1 unmatched and dropped, 0 with rows that conflict" in said
    assert "Label PortScan: 1 flow, 1 of 1 row matched" in said
    cache = labelled(source, CIC, time_zone="-03:00", unmatched="normal")
    assert label_names(cache) == [*CIC_LABELS, "normal"]


@pytest.mark.parametrize(
    ("start", "matches"), [(30.001, True), (30.002, False), (31, True), (31.0, True), (32, False)]
)
def test_a_row_is_widened_by_what_its_clock_can_tell(source, start, matches):
    cache = labelled(source, plain((2, start, 40, "late"), (3, 10_830, 10_830, "other")))
    assert ("late" in label_names(cache)) == matches


def test_an_attack_beats_normal_and_the_first_attack_wins(source):
    rows = (2, 0, 40, "normal"), (2, 20, 40, "second"), (2, 10, 40, "first"), (2, 10, 40, "tied")
    cache = labelled(source, plain(*rows))
    assert label_names(cache) == ["first"]
    assert cache.manifest["counts"]["flows"]["conflicts"] == 1


def test_a_full_stop_or_wide_letters_make_no_other_name(source):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "SCAN")
    rows = (1, -10_770, -10_770, "normal."), (2, 30, 30, "scan"), (3, 10_830, 10_830, wide)
    cache = labelled(source, plain(*rows, (4, 10_850, 10_850, "scan.")).replace("tcp", "tcp.", 1))
    assert label_names(cache) == ["normal", "scan", "scan", "scan"]


def test_a_reused_port_has_each_connection_s_own_label(tmp_path):
    packets = [at(0, 1), at(500, 1), at(500, 1, protocol=UDP)]
    table = plain((1, 500, 501, "scan"), (1, 0, 1, "Benign"))
    assert label_names(labelled(write(tmp_path / "a.pcap", packets), table)) == ["normal", "scan"]


@pytest.mark.parametrize("mode", ["packet", "session"])
def test_fragments_get_their_flows_labels(source, mode):
    assert label_names(labelled(source, CIC, time_zone="-03:00", mode=mode)) == CIC_LABELS


def test_classes_fix_the_numbers_merge_and_ignore(source):
    classes = source.with_name("classes.csv")
    rows = f"PortScan,attack\nBENIGN,fine\n{CIC_LABELS[1]},attack\n"
    classes.write_text(f"value,name\n{rows}Ping,ignore\n")
    cache = labelled(source, CIC, time_zone="-03:00", classes=classes)
    assert (cache.manifest["class_names"], cache.flat("label").tolist()) == (
        ["attack", "fine"],
        [1, 0, 0],
    )
    classes.write_text(f"value,name\n{rows}")
    with pytest.raises(DataError, match="Ping"):
        labelled(source, CIC, time_zone="-03:00", classes=classes)


def test_a_class_that_is_mapped_to_normal_loses_to_an_attack(source):
    classes = source.with_name("classes.csv")
    classes.write_text("value,name\nweb,normal\nscan,attack\n")
    cache = labelled(source, plain((2, 0, 40, "web"), (2, 20, 40, "scan")), classes=classes)
    assert label_names(cache) == ["attack"]


def test_a_recent_table_of_the_small_hours_is_not_moved_to_the_afternoon(tmp_path):
    source = write(tmp_path / "a.pcap", [at(1461 * 86_400 - 9 * 3600, 3)])  # 2021-07-06 03:00
    table = CIC.replace("2017", "2021").replace("Source", "Src").replace("Destination", "Dst")
    assert label_names(labelled(source, table, time_zone="-03:00")) == ["PortScan"]


def test_doubts_about_tables(source, caplog):
    table = plain((2, 30, 30, "0"), (3, 10_830, 10_830, "1"))
    labelled(source, table.replace("tcp", "HTTP", 1), unmatched="normal")
    assert "have the protocol HTTP" in caplog.text
    assert "label -1, and the tables use 0" in caplog.text
    (folder := source.with_name("tables")).mkdir()
    for name in ("monday.csv", "tuesday.txt"):
        (folder / name).write_text(table)
    converted(source, flow_labels=folder)
    assert "Passed over tuesday.txt" in caplog.text


def test_one_table_in_another_zone_is_noticed(tmp_path, caplog):
    source = write(tmp_path / "a.pcap", [at(port, port) for port in range(1, 8)])
    rows = (
        f"10.0.0.1,{port},10.0.0.2,80,tcp,2017-07-06 {12 if port < 6 else 15}:00:0{port},,x\n"
        for port in range(1, 8)
    )
    assert len(labelled(source, PLAIN + "".join(rows), time_zone="-03:00")) == 5
    assert "match at +00:00" in caplog.text


def test_a_csv_keeps_labels_as_text_and_can_be_given_back(source, out):
    table = source.with_name("table.csv")
    table.write_text(plain((2, 30, 30, "=1+1"), (3, 10_830, 10_830, '"a,""b"""')))
    prepare.pcap(source, mode="sequence", flow_labels=table, format="csv", out=out)
    with (out / "a_pcap_sequence20.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["port_a"], row["label"], row["bytes_forward"]) for row in rows] == [
        ("2", "'=1+1", "40"),
        ("3", 'a,"b"', "40"),
    ]
    assert label_names(converted(source, flow_labels=out / "a_pcap_sequence20.csv")[0]) == [
        "=1+1",
        'a,"b"',
    ]
    dsprep("verify", out / "a_pcap_sequence20.csv")
    (out / "a_pcap_sequence20.csv").write_text(PLAIN)
    dsprep("verify", out / "a_pcap_sequence20.csv", code=1)


def test_every_published_layout(samples, out):
    folder = samples / "flows"
    for name, case in json.loads((folder / "expected.json").read_text())["tables"].items():
        options = {"flow_labels": folder / "tables" / name, "out": out}
        if offset := case.get("best_offset"):
            with pytest.raises(DataError, match=f"time_zone='\\{offset}"):
                converted(folder / case["capture"], **options)
            options["time_zone"] = case["arguments"][-1]
        (cache,) = converted(folder / case["capture"], **options)
        found = dict(zip(cache.flat("flow").tolist(), label_names(cache), strict=True))
        assert [found.get(flow) for flow in range(len(case["labels"]))] == case["labels"]
        assert cache.manifest["counts"]["flows"]["conflicts"] == case["conflicts"]
