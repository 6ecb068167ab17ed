"""Writes a port scan, and a table of CIC-IDS2017's width that labels it."""

import struct
import sys
from pathlib import Path

import numpy as np

FIRST_SECOND = 1_499_353_200  # 2017-07-06 12:00 in Halifax.
PROBES_A_SECOND = 1000
_PORTS, _BATCH = 50_000, 100_000
_PROBE = bytes.fromhex(
    "00000000 00000000 36000000 36000000"  # The record's header.
    "020000000001 020000000002 0800"
    "45000028 00004000 40060000 c6120001 c6130000"
    "9c400000 00000001 00000000 50020400 00000000"  # A SYN from port 40,000.
)
_HOST_AT, _PORT_AT = 48, 52
_OTHER_COLUMNS = 76
_HEADER = (
    "Flow ID, Source IP, Source Port, Destination IP, Destination Port, Protocol, Timestamp, "
    f"Flow Duration,{''.join(f' Feature {n},' for n in range(_OTHER_COLUMNS))} Label\n"
)


def write_scan(path: Path, count: int) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 2**16 - 1, 1))
        for start in range(0, count, _BATCH):
            numbers = np.arange(start, min(count, start + _BATCH))
            probes = np.tile(np.frombuffer(_PROBE, np.uint8), (len(numbers), 1))
            seconds, rest = np.divmod(numbers, PROBES_A_SECOND)
            for at, dtype, values in (
                (0, "<u4", FIRST_SECOND + seconds),
                (4, "<u4", rest * 10**6 // PROBES_A_SECOND),
                (_HOST_AT, ">u2", numbers // _PORTS),
                (_PORT_AT, ">u2", numbers % _PORTS + 1),
            ):
                field = values.astype(dtype)[:, None].view(np.uint8)
                probes[:, at : at + field.shape[1]] = field
            file.write(probes.data)


def write_table(path: Path, count: int) -> None:
    features = "0,12.5,1460," * (_OTHER_COLUMNS // 3) + "0,"
    with path.open("w") as file:
        file.write(_HEADER)
        for number in range(count):
            host, port = divmod(number, _PORTS)
            hours, minutes = divmod(number // PROBES_A_SECOND // 60, 60)
            ends = f"198.18.0.1,40000,198.19.0.{host},{port + 1},6"
            label = "PortScan" if number % 3 else "BENIGN"
            when = f"6/7/2017 {hours or 12}:{minutes:02}"
            file.write(
                f"{ends.replace(',', '-')},{ends},{when},{number % 9973},{features}{label}\n"
            )


if __name__ == "__main__":
    target = Path(sys.argv[1])
    draft = target.with_suffix(".draft")
    (write_table if target.suffix == ".csv" else write_scan)(draft, int(sys.argv[2]))
    draft.rename(target)
