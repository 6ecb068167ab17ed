"""`--min-packets` and `--protocol`: which flows are left, and how the others are counted."""

import pytest

import prepare
from prepare.errors import DataError, SettingsError
from tests.captures import ICMP, TCP, UDP
from tests.flows import SECOND, Packet, converted, label_names, write
from tests.running import dsprep

ICMPV6, GRE = 58, 47
FLOWS = [(TCP, 1), (TCP, 3), (UDP, 2), (UDP, 4), (ICMP, 3), (ICMPV6, 1), (GRE, 5)]  # With packets.


@pytest.fixture
def source(tmp_path):
    """Flow n starts at n seconds. Its other packets are in a second capture."""
    packets = []
    for number, (protocol, count) in enumerate(FLOWS):
        prefix = "2001:db8::" if protocol == ICMPV6 else "10.0.0."
        ends = (f"{prefix}1", number), (f"{prefix}2", 80)
        times = [(10 * turn + number) * SECOND for turn in range(count)]
        packets += [Packet(time, *ends, protocol, bytes(64)) for time in times]
    packets.sort(key=lambda packet: packet.time)
    write(tmp_path / "set/a.pcap", packets[: len(FLOWS)])
    write(tmp_path / "set/b.pcap", packets[len(FLOWS) :])
    return tmp_path / "set"


@pytest.mark.parametrize("mode", ["sequence", "session", "flow", "packet", "byte"])
@pytest.mark.parametrize(
    ("options", "kept", "flows", "packets"),
    [
        ({"min_packets": 3}, {1, 3, 4, 6}, {"short_flow": 3}, {"short_flow": 4}),
        ({"protocol": "icmp"}, {4, 5}, {"other_protocol": 5}, {"other_protocol": 15}),
        (
            {"protocol": ["tcp", "udp"], "min_packets": 2},
            {1, 2, 3},
            {"other_protocol": 3, "short_flow": 1},
            {"other_protocol": 9, "short_flow": 1},
        ),
    ],
)
def test_filters_drop_whole_flows_and_count_them(source, mode, options, kept, flows, packets):
    size = {"sequence": {}, "session": {}, "byte": {"chunk": 1}}.get(mode, {"chunk": 64})
    (cache,) = converted(source, mode=mode, flow_rule="connection", **size, **options)
    assert set((cache.flat("time_ns") // SECOND % 10).tolist()) == kept
    counts = cache.manifest["counts"]
    assert counts["flows"] == {"found": 7, **flows}
    assert counts["left_out_by_reason"] == packets
    assert counts["packets"]["used"] == 19 - sum(packets.values())


def test_a_packet_of_no_flow_passes_no_filter(source):
    (cache,) = converted(source, mode="packet", min_packets=4)
    assert cache.flat("flow").tolist() == [3] * 4
    reasons = cache.manifest["counts"]["left_out_by_reason"]
    assert reasons == {"not_tcp_or_udp": 9, "short_flow": 6}


@pytest.mark.parametrize("mode", ["sequence", "session"])
def test_tables_label_the_flows_that_pass(source, mode, caplog):
    rows = [f"10.0.0.1,{port},10.0.0.2,80,tcp,0,1,{name}" for port, name in enumerate("ab")]
    table = source.with_name("table.csv")
    table.write_text("\n".join(["host_a,port_a,host_b,port_b,protocol,start,end,label", *rows]))
    options = {"min_packets": 3, "protocol": "tcp,udp", "flow_labels": table}
    (cache,) = converted(source, mode=mode, **options)
    assert (label_names(cache), cache.flat("flow").tolist()) == (["b"], [1])
    counts = cache.manifest["counts"]
    assert (counts["flows"]["matched"], counts["flows"]["unmatched"]) == (1, 1)
    assert counts["left_out_by_reason"] == {"unmatched": 4, "other_protocol": 9, "short_flow": 3}
    assert not caplog.text


def test_the_summary_tells_of_the_filters_and_of_a_class_that_lost_all(tmp_path):
    write(tmp_path / "chat.pcap", [Packet(1), Packet(2), Packet(3, protocol=UDP)])
    write(tmp_path / "scan.pcap", [Packet(n, ("10.0.0.1", n)) for n in range(3)])
    options = "--min-packets 2 --protocol tcp --skip-empty --label-by file -m sequence -j 1 -n x"
    done = dsprep("pcap", tmp_path, *options.split())
    for line in ("--protocol left out 1 flow.", "--min-packets left out 3 flows.", "scan: 0 flows"):
        assert line in done.stdout + done.stderr
    settings = prepare.open_cache(tmp_path / "x_sequence20.h5").manifest["settings"]
    assert [settings[n] for n in ("min_packets", "protocol", "skip_empty")] == [2, ["tcp"], True]


def test_a_holdout_shares_out_only_the_flows_that_pass(source):
    caches = converted(source, min_packets=3, holdout="val=0.5", holdout_by="capture-time")
    assert [cache.flat("flow").tolist() for cache in caches] == [[1, 3], [4, 6]]


@pytest.mark.parametrize("mode", ["sequence", "session"])
def test_filters_that_leave_nothing_are_named(source, mode):
    with pytest.raises(DataError, match=r"of \d flows, none passes .*min.packets"):
        converted(source, mode=mode, min_packets=9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"protocol": "icmp"}, "only of TCP and UDP"), ({"skip_empty": True}, "sequence")],
)
def test_what_a_session_cannot_have_is_refused(source, options, cause):
    with pytest.raises(SettingsError, match=cause):
        converted(source, mode="session", **options)
