"""A pool of worker processes that leaves nothing behind, however it ends.

loky starts the processes, so a script needs no `__main__` guard. Its own pool is not used, since
that needs named semaphores, which a killed job leaves in /dev/shm. Here each worker has one pipe.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TypeVar, cast

import cloudpickle
import psutil
from loky.backend.process import LokyProcess

from prepare.engine.failures import Failure
from prepare.engine.gc_threshold import collect_seldom
from prepare.errors import RunError, SettingsError

T = TypeVar("T")

_WORKER_ENVIRONMENT = {
    # The workers already fill the CPUs, and an idle thread pool in each is slow to start.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "OPENCV_FOR_THREADS_NUM": "1",
    # glibc then reuses one block's memory for the next, instead of faulting in fresh pages.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def pickle_job(job: Callable[[], object]) -> bytes:
    """Functions that cannot be imported, such as a notebook's, travel with their code."""
    try:
        return cast(bytes, cloudpickle.dumps(job))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise SettingsError(
            f"The work cannot be sent to another process ({error}). Make that object inside the "
            "function, or pass workers=1."
        ) from error


def _exit_with_the_parent(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)


def _serve(jobs: Connection, lifeline: Connection, setup: Callable[[], None] | None) -> None:
    """A worker's whole life. Ctrl-C is left to the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()
    threading.Thread(target=_exit_with_the_parent, args=[lifeline], daemon=True).start()
    if setup:
        setup()
    with suppress(EOFError, ConnectionError):
        while job := jobs.recv_bytes():
            try:
                answer = pickle.loads(job)()
            except Exception as error:
                answer = Failure.of(error)
            jobs.send_bytes(cloudpickle.dumps(answer))


class Pool:
    """Jobs start in the order in which they are submitted."""

    def __init__(self, pipes: list[Connection], threads: ThreadPoolExecutor) -> None:
        self._threads, self._idle = threads, SimpleQueue[Connection]()
        self._turn = threading.Lock()
        for pipe in pipes:
            self._idle.put(pipe)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        return self.start(partial(self.run, job))

    def start(self, call: Callable[[], T]) -> Future[T]:
        """Make a call in this process when its turn comes. It may `run` a job."""
        return self._threads.submit(call)

    def run(self, job: Callable[[], T]) -> T:
        question = pickle_job(job)
        with self._turn:  # Otherwise a thread that frees a worker takes it again, out of turn.
            pipe = self._idle.get()
        try:
            pipe.send_bytes(question)
            reply = pipe.recv_bytes()
        except (EOFError, OSError):
            raise RunError(
                "A worker process died, most likely killed for lack of memory. A conversion "
                "resumes when run again, and needs less memory with fewer --workers."
            ) from None
        finally:
            self._idle.put(pipe)
        answer = pickle.loads(reply)
        if isinstance(answer, Failure):
            raise answer.error()
        return cast(T, answer)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers started in here inherit the hold, so a Ctrl-C during their imports is not theirs."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it later would lift the hold.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _kill(pid: int) -> None:
    """A polite signal would wait for a kernel to return, or be caught by the user's code."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).kill()


@contextmanager
def open_pool(workers: int, setup: Callable[[], None] | None = None) -> Iterator[Pool]:
    """Each worker first runs `setup`, which is pickled as it is spawned. Leaving kills them."""
    pipes: list[Connection] = []
    with ExitStack() as pipes_open, ExitStack() as running:
        lifeline, _held_end = map(pipes_open.enter_context, multiprocessing.Pipe(duplex=False))
        threads = ThreadPoolExecutor(workers + 1)  # The spare one has the next job pickled.
        running.callback(threads.shutdown, cancel_futures=True)
        with _interrupts_held():
            for _ in range(workers):
                ours, theirs = multiprocessing.Pipe()
                pipes.append(pipes_open.enter_context(ours))
                with theirs:
                    worker = LokyProcess(
                        target=_serve, args=(theirs, lifeline, setup), env=_WORKER_ENVIRONMENT
                    )
                    worker.start()
                running.callback(worker.join)
                running.callback(_kill, worker.pid)
        yield Pool(pipes, threads)
