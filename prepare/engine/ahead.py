"""Lets two stages of a stream work at once. It pays where both release the GIL."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def run_ahead(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The same items and errors, made by a thread up to `depth` ahead. None may be None."""
    thread = ThreadPoolExecutor(1)
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
        items.close()
