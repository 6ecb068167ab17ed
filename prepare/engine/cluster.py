"""Runs tasks on workers that dsprep did not start: a Dask cluster's, or any executor's.

They must share the filesystem. Each task first checks that its worker does, since files that a
worker cannot see would otherwise pass for bad samples.
"""

import json
import logging
import os
import pickle
import socket
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from prepare import __version__
from prepare.engine.parts import Advance, Arrivals, SavedPart, Task, load_part, save_part
from prepare.engine.shipping import shipping
from prepare.engine.targets import Target
from prepare.errors import RunError, SettingsError
from prepare.messages import log

_CONNECT_SECONDS = 5
_POLL_SECONDS = 2
_PROBED_FOLDERS = 20
_GONE = "The workers or their scheduler went away. The same command resumes."

Witnesses = Sequence[tuple[str, int]]  # Files that a worker must see, each with its size.


def _require_visible(witnesses: Witnesses) -> None:
    for path, size in witnesses:
        if not os.path.isfile(path) or os.path.getsize(path) != size:
            raise RunError(
                f"The worker on {socket.gethostname()} cannot see {path} as this command does. The "
                "source and --out must be on a filesystem that all workers share, at the same path."
            )


def _save_while_wanted(task: Task, token: Witnesses) -> SavedPart:
    """The token goes when the run ends, which stops a part that nobody waits for."""
    return save_part(task, lambda source_bytes: _require_visible(token))


def _run_checked(job: Callable[[], SavedPart], witnesses: Witnesses) -> SavedPart:
    _require_visible(witnesses)
    return job()


def _run_pickled(job: bytes) -> object:
    return pickle.loads(job)()


def _source_witnesses(targets: Sequence[Target]) -> Witnesses:
    files = {f.source.path: f for t in targets for f in t.split.files if f.stamp is not None}
    return [
        (str(place), place.stat().st_size)
        if file.source.is_archive
        else (str(file.path), file.size)
        for place, file in list(files.items())[:_PROBED_FOLDERS]
    ]


def _guarded_call() -> Callable[[bytes], Any]:
    """A local function travels with its code, so it runs even where dsprep differs or is absent."""
    version = __version__

    def call(job: bytes) -> Any:
        try:
            from prepare import __version__ as found
        except ImportError:
            found = None  # type: ignore[assignment]
        if found != version:
            has = f"dsprep {found}" if found else "no dsprep"
            raise ImportError(
                f"The worker on {socket.gethostname()} has {has}, and this is {version}."
            )
        return pickle.loads(job)()

    return call


class Cluster:
    def __init__(self, executor: Any, witnesses: Witnesses) -> None:
        self._executor, self._witnesses = executor, witnesses

    def run(self, tasks: Sequence[Task], advance: Advance) -> Generator[Arrivals, None, None]:
        futures: deque[Any] = deque()
        token = tasks[0].folder / f"running-{uuid.uuid4().hex}"
        witnesses = [*self._witnesses, (str(token), 0)]
        try:
            token.touch()
            with self._explaining(), shipping(tasks) as shipment:
                self._check(witnesses)
                for number, task in enumerate(tasks):
                    job = shipment.job(partial(_save_while_wanted, task, witnesses[-1:]))
                    checked = pickle.dumps(partial(_run_checked, job, witnesses))
                    futures.append(self._submit(checked, number))
                for task in tasks:
                    saved = self._result(futures[0])
                    # Dask would do a part again if the worker that holds its result were lost.
                    self._cancel([futures.popleft()])
                    yield load_part(task, saved)
        finally:
            token.unlink(missing_ok=True)
            self._cancel(futures)

    def _check(self, witnesses: Witnesses) -> None:
        """Ask all workers at once, where that is possible."""

    def _submit(self, job: bytes, number: int) -> Any:
        return self._executor.submit(partial(_run_pickled, job))

    def _result(self, future: Any) -> Any:
        return future.result()

    def _cancel(self, futures: Sequence[Any]) -> None:
        for future in futures:
            future.cancel()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (BrokenExecutor, CancelledError):
            raise RunError(_GONE) from None


class _Dask(Cluster):
    _call = staticmethod(_guarded_call())
    _is_idle = False

    def _check(self, witnesses: Witnesses) -> None:
        """One that is busy or lost is passed over."""
        import distributed

        job = pickle.dumps(partial(_require_visible, witnesses))
        checks = [
            self._executor.submit(self._call, job, workers=[address], pure=False)
            for address in self._executor.nthreads()
        ]
        try:
            deadline = time.monotonic() + _CONNECT_SECONDS
            for check in checks:
                with suppress(distributed.TimeoutError, distributed.KilledWorker):
                    check.result(max(0.01, deadline - time.monotonic()))
        finally:
            self._cancel(checks)

    def _submit(self, job: bytes, number: int) -> Any:
        """Earlier parts go first, since the outputs are written in order."""
        key = f"dsprep-{uuid.uuid4().hex}"
        return self._executor.submit(self._call, job, key=key, priority=-number)

    def _result(self, future: Any) -> Any:
        import distributed

        while True:
            with suppress(distributed.TimeoutError):
                return future.result(_POLL_SECONDS)
            if future.status == "error":  # The task's own timeout, such as a mount's.
                return future.result()
            was_idle, self._is_idle = self._is_idle, not self._executor.nthreads()
            if self._is_idle and not was_idle:
                log.warning("The cluster has no workers. Waiting for one.")

    def _cancel(self, futures: Sequence[Any]) -> None:
        for future in futures:
            future.release()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            yield
        except (CancelledError, CommClosedError, ClosedClientError):
            raise RunError(_GONE) from None
        except ImportError as error:
            raise RunError(f"{error} Install the same packages on every worker.") from None
        except KilledWorker:
            raise RunError(
                "Several workers died on one part, most likely for lack of memory. Give them "
                "more, or fewer threads. The same command resumes."
            ) from None


def _client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise RunError("--scheduler needs Dask: pip install 'dsprep[dask]'.") from None
    is_file = os.path.isfile(scheduler)
    if not is_file and ":" not in scheduler:  # Dask would wait for the file for ever.
        raise SettingsError(
            f"scheduler must be an address such as tcp://host:8786, or a scheduler file that "
            f"exists, got {scheduler!r}."
        )
    try:
        address = json.loads(Path(scheduler).read_bytes())["address"] if is_file else scheduler
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise SettingsError(f"{scheduler} gives no address of a scheduler ({error}).") from None
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"Cannot reach a Dask scheduler at {scheduler} ({error}). Start it, or leave "
            "--scheduler out to run here."
        ) from None


@contextmanager
def open_cluster(scheduler: Any, targets: Sequence[Target]) -> Iterator[Cluster]:
    """An executor or a client that the caller gave stays open."""
    witnesses = _source_witnesses(targets)
    if isinstance(scheduler, str | os.PathLike):
        client = _client(os.fspath(scheduler))
        remarks = logging.getLogger("distributed.client")
        level = remarks.level
        remarks.setLevel(logging.CRITICAL)  # It logs a traceback for what is reported here.
        try:
            yield _Dask(client, witnesses)
        finally:
            with suppress(OSError):
                client.close(_CONNECT_SECONDS)
            remarks.setLevel(level)
    elif getattr(scheduler, "status", None) == "closed":
        raise SettingsError("scheduler is a Dask client that is closed.")
    else:
        yield (Cluster if isinstance(scheduler, Executor) else _Dask)(scheduler, witnesses)
