"""Streams the packets of pcap and pcapng files, compressed or not, in batches.

A file's kind is told by its first bytes, never by its name. Listing a folder needs only that, so
the kernels are imported when packets are first read.
"""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from prepare.errors import DataError
from prepare.formats.compression import DAMAGE, MAX_EXPANSION, compression_of, expands_too_far
from prepare.formats.source import Member

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Buffers = deque[tuple[NDArray[Any], NDArray[Any]]]

_PCAPNG = b"\x0a\x0d\x0d\x0a"
_PCAP_KINDS = {  # By magic number: the nanoseconds in a tick, and the bytes of a record's header.
    0xA1B2C3D4: (1000, 16),
    0xA1B23C4D: (1, 16),
    0xA1B2CD34: (1000, 24),  # "Modified" pcap, as some routers record it.
}
_PCAP = {
    struct.pack(order + "I", magic): (order, *kind)
    for magic, kind in _PCAP_KINDS.items()
    for order in "<>"
}
_CONVERT_IT = "Convert it with `editcap -F pcapng`"
_OTHER_KINDS = {
    b"\x04\x22\x4d\x18": "LZ4. Unpack it first",
    b"7z\xbc\xaf": "a 7z archive. Unpack it first",
    b"Rar!": "a RAR archive. Unpack it first",
    b"PK\3\4": "a zip. Unpack it, or name it as a source",
    b"GMBU": f"one of Network Monitor. {_CONVERT_IT}",
    b"snoo": f"one of snoop. {_CONVERT_IT}",
    b"\xff\xfe": "UTF-16 text. If it is a list of captures, save it as UTF-8",
    b"\xfe\xff": "UTF-16 text. If it is a list of captures, save it as UTF-8",
}
_PCAP_HEADER_BYTES = 24
_READ_BYTES = 2**21  # Repays the Python around the kernels, and stays in the CPU's cache.


class Batch(NamedTuple):
    """Consecutive packets of one file."""

    data: NDArray[Any]
    packets: NDArray[Any]  # PACKET records, which point into `data`.
    file_bytes: int  # How much of the file, as stored, has been read.


class CutShort(Exception):
    """The file ends within a record, as a stopped recorder leaves it. No whole packet is lost."""


@contextmanager
def _opened(file: Member) -> Iterator[tuple[Any, IO[bytes], str | None]]:
    """The capture's own bytes, the file as stored, and the name of its compression."""
    with file.open() as stored:
        if compression := compression_of(stored):
            yield compression.open(stored), stored, compression.name
        else:
            yield stored, stored, None


def require_capture(file: Member) -> None:
    head = b""
    if file.size or file.stamp is None:  # A pipe has no size, and opening it could block.
        with _opened(file) as (stream, _, _):
            head = stream.read(len(_PCAPNG))
    if head != _PCAPNG and head not in _PCAP:
        known = (kind for start, kind in _OTHER_KINDS.items() if head.startswith(start))
        found = next(known, head.hex(" ") or "an empty file")
        raise DataError(f"{file.name}, byte 0: expected a pcap or pcapng capture, found {found}")


def is_capture(file: Member) -> bool:
    with suppress(DataError):
        require_capture(file)
        return True
    return False


def _fault_text(fault: int, value: int) -> str:
    from prepare.kernels.packets import records as r

    return {
        r.LONG_PACKET: f"a packet's length is {value:,}, over the limit of {r.MAX_PACKET_BYTES:,}",
        r.NONSENSE: "expected a packet's header; this record or the one before it is damaged",
        r.ZEROS: "expected a packet, found a run of zeros",
        r.BAD_LENGTH: (
            f"a block's length is {value:,}; expected a multiple of 4 that fits its kind, "
            f"up to {r.MAX_BLOCK_BYTES:,}"
        ),
        r.BAD_TRAILER: f"a block's length is {value:,}, but its end gives another",
        r.OVERRUN: f"a packet's length is {value:,}, more than its block holds",
        r.BAD_SECTION: "expected a section of pcapng version 1",
        r.BAD_OPTION: "an interface's option runs past its block",
        r.NO_INTERFACE: f"a packet is from interface {value:,}, which was never described",
        r.MANY_INTERFACES: f"a section has more than {r.MAX_INTERFACES:,} interfaces",
    }[fault]


class _Pcap:
    def __init__(self, head: bytes) -> None:
        if len(head) < _PCAP_HEADER_BYTES:
            raise CutShort
        order, tick_ns, header_bytes = _PCAP[head[:4]]
        link = struct.unpack_from(order + "I", head, 20)[0] & 0xFFFF
        self._layout = order == ">", tick_ns, link, header_bytes
        self._skip, self._second, self._oddities = _PCAP_HEADER_BYTES, -1, 0

    def scan(self, data: NDArray[Any], packets: NDArray[Any]) -> tuple[int, int, int, int]:
        from prepare.kernels.packets.records import scan_pcap

        count, stop, fault, value = scan_pcap(data, self._skip, self._layout, self._second, packets)
        self._skip, self._oddities = 0, value
        if count:
            self._second = int(packets["time"][count - 1]) // 10**9
        return count, stop, fault, value

    def is_damaged(self, rest: bytes) -> bool:
        """Whether a last record that runs past the end has a wrong length, and is not just cut."""
        return self._oddities > 0


class _Pcapng:
    def __init__(self) -> None:
        import numpy as np

        from prepare.kernels.packets.records import INTERFACE, MAX_INTERFACES, SECTION

        self._section, self._interfaces = np.zeros(1, SECTION), np.zeros(MAX_INTERFACES, INTERFACE)

    def scan(self, data: NDArray[Any], packets: NDArray[Any]) -> tuple[int, int, int, int]:
        from prepare.kernels.packets.records import scan_pcapng

        return scan_pcapng(data, self._section, self._interfaces, packets)

    def is_damaged(self, rest: bytes) -> bool:
        """A file that was cut does not end in a whole block."""
        trailer = rest[-4:]
        length = int.from_bytes(trailer, "big" if self._section["big_endian"][0] else "little")
        if length % 4 or not 12 <= length <= len(rest):
            return False
        return length == len(rest) or rest[4 - length : 8 - length] == trailer


def _fill(stream: Any, view: memoryview) -> tuple[int, Exception | None]:
    """The bytes read, and why unpacking broke off. `readinto` would lose what came before that."""
    size = 0
    try:
        while size < len(view) and (more := stream.readinto1(view[size:])):
            size += more
    except (EOFError, OSError, *DAMAGE) as error:
        if getattr(error, "errno", None):  # The disk is at fault, and not the data.
            raise
        return size, error
    return size, None


def make_buffers(count: int) -> Buffers:
    """For any number of files. A batch stays valid until `count` more have been asked for.

    They fit the largest record allowed, but the system maps only the pages that get used.
    """
    import numpy as np

    from prepare.kernels.packets.records import MAX_BLOCK_BYTES, MIN_RECORD_BYTES, PACKET

    size = MAX_BLOCK_BYTES + _READ_BYTES
    return deque(
        (np.empty(size, np.uint8), np.empty(size // MIN_RECORD_BYTES, PACKET)) for _ in range(count)
    )


def read_batches(file: Member, buffers: Buffers) -> Iterator[Batch]:
    """Every whole packet is yielded before a DataError or CutShort about what follows it."""
    from prepare.kernels.packets.records import NOT_WHOLE

    require_capture(file)
    with _opened(file) as (stream, stored, compression):
        layout: _Pcap | _Pcapng | None = None
        offset, rest = 0, buffers[0][0][:0]  # What is read but not scanned, and from where.
        read, broke_off = _READ_BYTES, None
        while read == _READ_BYTES:
            data, packets = buffers[0]
            data[: len(rest)] = rest
            read, broke_off = _fill(stream, data[len(rest) :][:_READ_BYTES].data)
            data = data[: len(rest) + read]
            head = data[:_PCAP_HEADER_BYTES].tobytes()
            layout = layout or (_Pcapng() if head.startswith(_PCAPNG) else _Pcap(head))
            count, stop, fault, value = layout.scan(data, packets)
            offset, rest = offset + stop, data[stop:]
            if count:
                buffers.rotate()
                yield Batch(data, packets[:count], stored.tell())
            place = f"{file.name}, byte {offset:,}{' once unpacked' if compression else ''}"
            if fault != NOT_WHOLE:
                raise DataError(f"{place}: {_fault_text(fault, value)}")
            if expands_too_far(stored.tell(), offset):
                raise DataError(
                    f"{place}: it expands more than {MAX_EXPANSION} times, which is the limit. "
                    "If it is real traffic, unpack it first"
                )
        if broke_off and not isinstance(broke_off, EOFError):
            raise DataError(f"{place}: the {compression} is damaged ({broke_off})")
        if layout and layout.is_damaged(rest.tobytes()):
            raise DataError(f"{place}: a record's length runs past the end of the file")
        if len(rest) or broke_off:
            raise CutShort
