"""Shortens the first use of a feature, by compiling some of its kernels on a second CPU."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import current_process

from prepare.errors import RunError
from prepare.kernels.disk_cache import writable_folder
from prepare.kernels.jit import needs_compiling


@contextmanager
def compiling_beside(warm_up: Callable[[], object]) -> Iterator[None]:
    """If `warm_up` calls kernels that are not compiled yet, a worker runs it during this block.

    The block should call other kernels. Whatever the worker fails to leave on disk is compiled
    when it is needed.
    """
    with ExitStack() as stack:
        warming = None
        if needs_compiling(warm_up) and writable_folder() and not current_process().daemon:
            import loky

            from prepare.engine.pool import open_pool

            if loky.cpu_count() > 1:
                with suppress(OSError):
                    warming = stack.enter_context(open_pool(1)).submit(warm_up)
        yield
        if warming:
            with suppress(RunError):
                warming.result()
