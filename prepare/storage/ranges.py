"""An object as a file that fetches only what is read, such as a cache's manifest."""

import io
from typing import Any

from prepare.storage import objects
from prepare.storage.address import Address, Version

_PAGE_BYTES = 2**16


class RangeReader(io.RawIOBase):
    def __init__(self, address: Address, version: Version) -> None:
        self.name = str(address)
        self._address, self._version, self._position = address, version, 0
        self._pages = dict[int, bytes]()  # HDF5 makes many small reads, at both ends of a file.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._version.size}
        self._position = origins[whence] + offset
        return self._position

    def _fetch(self, start: int, stop: int) -> bytes:
        span = range(start, min(stop, self._version.size))
        objects.copy(self._address, self._version, data := io.BytesIO(), span)
        return data.getvalue()

    def _page(self, start: int) -> bytes:
        if start not in self._pages:
            self._pages[start] = self._fetch(start, start + _PAGE_BYTES)
        return self._pages[start]

    def readall(self) -> bytes:
        return self.read(max(0, self._version.size - self._position))

    def readinto(self, buffer: Any) -> int:
        start = self._position
        stop = min(start + len(buffer), self._version.size)
        if stop <= start:
            return 0
        if stop - start > _PAGE_BYTES:
            data = self._fetch(start, stop)
        else:
            first = start - start % _PAGE_BYTES
            data = b"".join(map(self._page, range(first, stop, _PAGE_BYTES)))
            data = data[start - first : stop - first]
        buffer[: len(data)], self._position = data, stop
        return len(data)
