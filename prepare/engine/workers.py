"""Runs tasks in this process or on a pool of workers, and gives their blocks in order."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection

import loky

from prepare.engine.gc_threshold import collect_seldom
from prepare.engine.parts import SavedBlock, Task, run_task, stream_task
from prepare.errors import RunError
from prepare.messages import log

_TASKS_PER_WORKER = 2  # With fewer, starting a worker costs more than it saves.
_PATIENCE_SECONDS = 2.0  # Loading compiled kernels takes less; compiling them takes more.
_FEEDER_SECONDS = 0.5  # It takes a moment, unless it is stuck writing to a killed worker.
_WORKER_ENVIRONMENT = {
    # The workers already fill the CPUs, and an idle thread pool in each is slow to start.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "OPENCV_FOR_THREADS_NUM": "1",
    # glibc then reuses one block's memory for the next, instead of faulting in fresh pages.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def _start_worker(lifeline: Connection, setup: Callable[[], None] | None) -> None:
    """Leave Ctrl-C to the parent, and exit when the parent does, however it ends."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()
    threading.Thread(target=watch, daemon=True).start()
    if setup:
        setup()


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


@contextmanager
def open_pool(
    workers: int,
    warm_ups: Sequence[Callable[[], object]] = (),
    setup: Callable[[], None] | None = None,
) -> Iterator[Executor]:
    """Each worker runs `setup`, which is pickled as it is spawned. Each warm-up runs on one."""
    threads_before = set(threading.enumerate())
    lifeline, held_end = multiprocessing.Pipe(duplex=False)
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(lifeline, setup), env=_WORKER_ENVIRONMENT
    )
    with lifeline, held_end:
        try:
            with _interrupts_held():
                warming = [pool.submit(call) for call in warm_ups or [int]]  # Starts the workers.
            with _explaining_the_pause():
                for future in warming:
                    future.result()
            yield pool
        except BrokenExecutor:
            raise RunError(
                "A worker process died, most likely killed for lack of memory. A conversion "
                "resumes when run again, and needs less memory with fewer --workers."
            ) from None
        finally:
            pool.shutdown(kill_workers=True)
            # loky leaves this daemon thread to free two semaphores. If the process ends meanwhile,
            # its resource tracker prints warnings.
            for thread in set(threading.enumerate()) - threads_before:
                if thread.name == "QueueFeederThread":
                    thread.join(_FEEDER_SECONDS)


@contextmanager
def _explaining_the_pause() -> Iterator[None]:
    message = "Starting. If this is the first use of a kernel, it is compiled now, and kept."
    timer = threading.Timer(_PATIENCE_SECONDS, log.info, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def useful_workers(asked: int | None, tasks: int) -> int:
    return min(asked or int(loky.cpu_count()), tasks // _TASKS_PER_WORKER)


def run_tasks(
    workers: int | None, tasks: Sequence[Task], advance: Callable[[int], None]
) -> Generator[Iterable[SavedBlock], None, None]:
    """Each task's blocks. Inline, they come as they are made, and `advance` hears of each.

    Closing the generator stops all work.
    """
    workers = useful_workers(workers, len(tasks))
    if workers > 1:
        with open_pool(workers, tasks[0].recipe.warm_ups(tasks[0].part)) as pool:
            for future in [pool.submit(run_task, task) for task in tasks]:
                yield future.result()
    elif tasks:
        with _explaining_the_pause():
            for warm_up in tasks[0].recipe.warm_ups(tasks[0].part):
                warm_up()
        for task in tasks:
            with closing(stream_task(task, advance)) as blocks:
                yield blocks
