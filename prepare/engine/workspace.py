"""The hidden folder in which outputs are built, and the steps that make a file durable.

An output is written as `<key>.partial`, synced, and renamed to `<key>.ready`. Only when all are
ready do they take their final names.
"""

import os
import shutil
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from prepare.cache import companions
from prepare.engine.targets import Target
from prepare.errors import DataError, RunError, SettingsError
from prepare.messages import log, size_text

_SYNC_SECONDS = 0.1


def _sync(descriptor: int) -> None:
    """Put a file on the disk, and let the system reuse the memory that cached it.

    An output then cannot push the source out of the page cache, and its next bytes go into pages
    that are already mapped. In a virtual machine those cost far less than fresh ones.
    """
    os.fsync(descriptor)
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # It is only advice.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network filesystems cannot.
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@dataclass(frozen=True)
class Workspace:
    folder: Path

    def key(self, target: Target) -> str:
        return f"{target.key}-{target.format}"

    def partial(self, target: Target) -> Path:
        return self.folder / f"{self.key(target)}.partial"

    def ready(self, target: Target) -> Path:
        return self.folder / f"{self.key(target)}.ready"

    def keep_only(self, keys: Collection[str]) -> None:
        for path in self.folder.iterdir():
            if path.is_dir():  # A killed part's scratch.
                shutil.rmtree(path, ignore_errors=True)
            elif path.name.partition(".")[0] not in keys:
                path.unlink(missing_ok=True)

    def require_space(self, needed: int) -> None:
        free = shutil.disk_usage(self.folder).free
        if free < needed:
            raise RunError(
                f"{self.folder.parent} has {size_text(free)} free, and the run needs about "
                f"{size_text(needed)}. Free some space, or choose another folder with --out."
            )

    @contextmanager
    def writing(self, target: Target) -> Iterator[Path]:
        """The path to write. It is synced all along, so the disk works while the CPUs do."""
        path, written = self.partial(target), threading.Event()
        with path.open("ab") as file, ThreadPoolExecutor(1) as background:

            def keep_syncing() -> None:
                while not written.wait(_SYNC_SECONDS):
                    _sync(file.fileno())

            syncing = background.submit(keep_syncing)
            try:
                yield path
            finally:
                written.set()
            syncing.result()  # A failed sync is reported only once, so it must not be lost.
            _sync(file.fileno())

    @contextmanager
    def staging(self, target: Target) -> Iterator[Path]:
        """As `writing`, after which the target is ready."""
        with self.writing(target) as path:
            yield path
        for companion in self.folder.glob(companions.staged(path, "*").name):
            with companion.open("ab") as file:
                _sync(file.fileno())
        os.replace(path, self.ready(target))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another dsprep run that is writing to %s.", path.parent)
        lock.acquire()
    except OSError as error:
        raise RunError(
            f"Cannot write to {path.parent} ({error.strerror}). Choose another folder with --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Safe only while the lock is held.
            path.unlink()
        lock.release()


@contextmanager
def open_workspace(out: Path, job: str) -> Iterator[Workspace]:
    """Wait for other runs of this job. The folder is kept only if there is a run to resume."""
    folder = out / f".dsprep-{job}"
    with locked(out / f".dsprep-{job}.lock"):
        folder.mkdir(exist_ok=True)
        try:
            yield Workspace(folder)
        except (DataError, SettingsError):
            shutil.rmtree(folder, ignore_errors=True)
            raise
        except BaseException:
            with suppress(OSError):
                if not any(path.stat().st_size for path in folder.iterdir()):
                    shutil.rmtree(folder)
            raise
        shutil.rmtree(folder, ignore_errors=True)
