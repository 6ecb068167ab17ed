"""Times a kind of batch beside its peers."""

import time
from collections.abc import Callable
from statistics import median

from measure import report

import prepare
from prepare.loading.try_out import endless

TURN_SECONDS = 0.7
ROUNDS = 7


def seconds_each(make: Callable[[], object], seconds: float = TURN_SECONDS) -> float:
    for _ in range(5 if seconds else 0):  # Uses up what workers built while another had its turn.
        started = time.perf_counter()
        make()
        if time.perf_counter() - started > seconds / 5:
            break
    count, started = 0, time.perf_counter()
    while not count or time.perf_counter() - started < seconds:
        make()
        count += 1
    return (time.perf_counter() - started) / count


def compare(title: str, cache: object, kind: object, peers: dict[str, Callable]) -> float:
    """They take turns, so noise hits them alike. Returns the seconds of one of our batches."""

    def ours(workers: int) -> Callable[[], object]:
        return endless(prepare.Loader(cache, kind, workers=workers)).__next__

    makers = {"inline": ours(0), "1 worker": ours(1), "2 workers": ours(2), **peers}
    rounds = [[seconds_each(make) for make in makers.values()] for _ in range(1 + ROUNDS)]
    times = dict(zip(makers, map(median, zip(*rounds[1:], strict=True)), strict=True))
    print(f"{title}: {times['inline'] * 1e3:.2f} ms a batch")
    for name in peers:
        report(f"batch of {title}", times["inline"], name, times[name])
    print(f"  2 workers against 1: {times['1 worker'] / times['2 workers']:.2f}x")
    return times["inline"]
