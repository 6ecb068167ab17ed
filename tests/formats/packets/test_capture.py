import gzip
import struct
import zlib
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from prepare import DataError
from prepare.formats.packets.capture import CutShort, make_buffers, read_batches
from prepare.formats.source import Member
from tests.captures import Pcapng, pcap

NAT = -(2**63)
PACKETS = [b"a" * 5, b"", b"bc" * 40, b"d" * 3]
NG = Pcapng()
HEAD = NG.section() + NG.interface()
BUFFERS = make_buffers(1)
many = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    """Gives (bytes, time, link) for each packet. `found` keeps those that came before an error."""

    def read(data):
        (tmp_path / "x").write_bytes(data)
        read.found = []
        for batch in read_batches(Member.at(tmp_path / "x"), BUFFERS):
            for time, start, length, link, _ in batch.packets.tolist():
                assert 0 <= start <= start + length <= len(batch.data)
                read.found.append((batch.data[start : start + length].tobytes(), time, link))
        return read.found

    return read


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("nano", [False, True])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_pcap(read, order, nano, pack):
    times = [0, 1_000, 1_700_000_000_123_456_000 + 789 * nano, (2**32 - 1) * 10**9]
    data = pcap(PACKETS, times, 0x2400_0071, order, nano)
    assert read(pack(data)) == list(zip(PACKETS, times, [113] * 4, strict=True))


def test_pcapng_sections_interfaces_and_kinds_of_packet(read):
    big = Pcapng(">")
    first = NG.interface(101, resolution=9) + NG.block(0xBAD, "I", 1) + NG.old_packet(b"b", 7, 1)
    second = big.section() + big.interface(113, snap=2) + big.simple_packet(b"cd", wire=90)
    data = HEAD + NG.packet(b"a", 5) + first + NG.simple_packet(b"abcde") + second
    assert read(data + big.old_packet(b"e", 2**33)) == [
        (b"a", 5000, 1),
        (b"b", 7, 101),
        (b"abcde", NAT, 1),
        (b"cd", NAT, 113),
        (b"e", 2**33 * 1000, 113),
    ]


@many
@given(
    st.integers(0, 2**64 - 1) | st.integers(0, 2**35),
    st.integers(0, 30) | st.integers(0, 255),
    st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, -9223372037, 9223372036]),
)
def test_pcapng_times_are_exact_or_missing(read, ticks, resolution, seconds):
    per_second = 2 ** (resolution & 127) if resolution & 128 else 10**resolution
    time = ticks * 10**9 // per_second + seconds * 10**9
    interface = NG.interface(resolution=resolution, seconds=seconds)
    ((_, found, _),) = read(NG.section() + interface + NG.packet(b"x", ticks))
    assert found == (time if abs(time) < 2**63 else NAT)


@pytest.mark.parametrize("write", [pcap, NG.file])
def test_records_may_cross_reads_and_be_longer_than_one(read, write):
    packets = [bytes([n]) * size for n, size in enumerate([70_000] * 40 + [2**22, 9])]
    assert [packet for packet, _, _ in read(write(packets))] == packets


@pytest.mark.parametrize("write", [pcap, NG.file])
def test_a_cut_anywhere_keeps_the_whole_packets(read, write):
    ends = [len(write(PACKETS[:count])) for count in range(5)]
    for size in range(4, ends[-1]):
        if size in ends or (write is not pcap and size == len(NG.section())):
            read(write(PACKETS)[:size])
        else:
            with pytest.raises(CutShort):
                read(write(PACKETS)[:size])
        assert [p for p, _, _ in read.found] == PACKETS[: sum(end <= size for end in ends[1:])]


def test_junk_after_a_gzip_loses_no_packet(read):
    with pytest.raises(DataError, match="the gzip is damaged"):
        read(gzip.compress(pcap(PACKETS)) + b"junk")
    assert len(read.found) == 4


def test_lengths_that_real_recorders_write(read):
    data = with_u32(with_u32(pcap(PACKETS), 16, 2), 36, 0)  # Above the snap and wire lengths.
    assert [packet for packet, _, _ in read(data)] == PACKETS


def test_a_cut_gzip_keeps_all_that_can_be_unzipped(read):
    packer = zlib.compressobj(wbits=31)
    with pytest.raises(CutShort):
        read(packer.compress(pcap(PACKETS)) + packer.flush(zlib.Z_SYNC_FLUSH))
    assert len(read.found) == 4


def with_u32(data, at, value):
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


ONE = NG.packet(b"abcd")
DAMAGE = {
    "byte 0: expected a pcap or pcapng capture, found 68 65 6c 6c": b"hello",
    "byte 0: .* found an empty file": b"",
    "byte 45: a packet's length is 4,294,967,295, over": with_u32(pcap(PACKETS), 53, 2**32 - 1),
    "byte 45: a record's length runs past the end": with_u32(pcap(PACKETS), 53, 9000),
    "byte 24 once unpacked: a packet's length": gzip.compress(with_u32(pcap(PACKETS), 32, 2**31)),
    "byte 82: expected a packet's header": with_u32(pcap([b"a" * 50 + bytes(50)]), 32, 42),
    "byte 45: .* a run of zeros": pcap(PACKETS[:1]) + bytes(4096),
    "byte 80: a block's length is 0;": HEAD + with_u32(ONE, 4, 0),
    "byte 80: a block's length is 37;": HEAD + with_u32(ONE, 4, 37),
    "byte 80: a block's length is 2,147,483,648;": HEAD + with_u32(ONE, 4, 2**31),
    "byte 80: a block's length is 40, but its end": HEAD + with_u32(ONE, 4, 40) + ONE,
    "byte 80: a record's length runs past the end": HEAD + with_u32(ONE, 4, 4000) + ONE,
    "byte 80: a packet's length is 5, more than": HEAD + with_u32(ONE, 20, 5),
    "byte 80: a packet is from interface 1,": HEAD + NG.packet(b"", interface=1),
    "byte 28: a packet is from interface 0,": NG.section() + NG.simple_packet(b"a"),
    "byte 28: an interface's option": with_u32(HEAD, 44, 0x7000_0002),
    "byte 0: expected a section of pcapng version 1": NG.section(version=2),
    "more than 4,096 interfaces": NG.section() + NG.interface() * 4097,
    "byte 176 once unpacked: the gzip is damaged .CRC": gzip.compress(pcap(PACKETS))[:-8]
    + bytes(8),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_with_its_offset(read, message):
    with pytest.raises(DataError, match=f"^x.*{message}"):
        read(DAMAGE[message])


def test_a_gzip_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr("prepare.formats.compression._EXPANSION_GRACE_BYTES", 2**20)
    with pytest.raises(DataError, match="expands more than 500 times"):
        read(gzip.compress(pcap([bytes(2**20)] * 40)))


@many
@given(st.sampled_from([pcap, NG.file, Pcapng(">").file]), st.data())
def test_any_corruption_gives_packets_within_the_file_or_an_error(read, write, data):
    damaged = bytearray(write(PACKETS))
    for at in data.draw(st.lists(st.integers(0, len(damaged) - 1), max_size=4)):
        damaged[at] = data.draw(st.integers(0, 255))
    with suppress(DataError, CutShort):
        read(damaged[: data.draw(st.integers(0, 2 * len(damaged)))])
    assert all(packet in damaged for packet, _, _ in read.found)
