"""Memory that processes share, and that has no name by which it could outlive them."""

import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import Any

import psutil

from prepare.engine.report import size_text

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class SharedMemory:
    """It reaches a process by fork, or by being pickled while that process is spawned."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self.data = mmap.mmap(descriptor, 0)

    @classmethod
    def of_size(cls, size: int) -> "SharedMemory":
        if hasattr(os, "memfd_create"):  # Unlike /dev/shm, Docker does not keep it to 64 MB.
            descriptor = os.memfd_create("dsprep-preload")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, size)
        return cls(descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (DupFd(self._descriptor),)


def _inherit(duplicate: Any) -> SharedMemory:
    return SharedMemory(duplicate.detach())


def require_memory(size: int, remedy: str) -> None:
    """Each of torchrun's ranks on this machine will ask for as much, or already has."""
    ranks, memory = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), psutil.virtual_memory()
    free = memory.available + min(getattr(memory, "shared", 0), (ranks - 1) * size)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # No such file, or no limit.
            free = min(
                free, int(Path(path).read_text()) - ranks * psutil.Process().memory_info().rss
            )
    if ranks * size > free:
        each = f" for each of {ranks} ranks on this machine" if ranks > 1 else ""
        raise MemoryError(
            f"Preloading needs {size_text(size)}{each}, and {size_text(max(0, free))} of memory "
            f"is available. {remedy}"
        )
