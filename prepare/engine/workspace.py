"""The hidden folder in which outputs are built.

An output is written as `<key>.partial`, synced, and renamed to `<key>.ready`. Only when all are
ready do they take their final names.
"""

import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from prepare.cache import companions
from prepare.engine.disk import make_folder, sync
from prepare.engine.locks import locked
from prepare.engine.targets import Target
from prepare.errors import DataError, RunError, SettingsError
from prepare.messages import size_text

_SYNC_SECONDS = 0.1


@dataclass(frozen=True)
class Workspace:
    folder: Path
    require_lock: Callable[[], None]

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
                    sync(file.fileno())

            syncing = background.submit(keep_syncing)
            try:
                yield path
            finally:
                written.set()
            syncing.result()  # A failed sync is reported only once, so it must not be lost.
            sync(file.fileno())

    @contextmanager
    def staging(self, target: Target) -> Iterator[Path]:
        """As `writing`, after which the target is ready."""
        with self.writing(target) as path:
            yield path
        for companion in self.folder.glob(companions.staged(path, "*").name):
            with companion.open("ab") as file:
                sync(file.fileno())
        os.replace(path, self.ready(target))


def _may_change(folder: Path) -> bool:
    rights = os.R_OK | os.W_OK
    return os.access(folder, rights) and all(os.access(path, rights) for path in folder.iterdir())


def _claim(folder: Path) -> Path:
    """What a colleague's stopped run left is resumed, or else removed, or else stepped around."""
    if folder.exists() and not _may_change(folder):
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            return _claim(folder.with_name(f"{folder.name}-2"))
    make_folder(folder)
    return folder


@contextmanager
def open_workspace(out: Path, job: str) -> Iterator[Workspace]:
    """Wait for other runs of this job. The folder is kept only if there is a run to resume."""
    with locked(out / f".dsprep-{job}.lock") as require_lock:
        folder = _claim(out / f".dsprep-{job}")
        try:
            yield Workspace(folder, require_lock)
        except (DataError, SettingsError):
            require_lock()
            shutil.rmtree(folder, ignore_errors=True)
            raise
        except BaseException:
            with suppress(OSError):
                if not any(path.stat().st_size for path in folder.iterdir()):
                    require_lock()
                    shutil.rmtree(folder)
            raise
        shutil.rmtree(folder, ignore_errors=True)
