"""Measures `prepare.convert` beside a plain loop, and on a million tiny items."""

import sys

from measure import Run, arguments, clear, in_turns, report, run

_PROGRAM = """
import sys, time
import numpy as np

def read(item, seconds):
    end = time.thread_time() + seconds
    while seconds and time.thread_time() < end:
        pass
    return {"x": np.full(8, item[0], np.float32), "label": item[0] % 10, "name": item[1]}

count, seconds, workers, out = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
items = [(number, f"item {number}") for number in range(count)]
if workers:
    import prepare
    prepare.convert(items, read, settings={"seconds": seconds}, workers=workers, out=out)
else:
    samples = [read(item, seconds) for item in items]
"""


def main() -> None:
    out, size = arguments().folder / "out", arguments().size

    def job(count: int, seconds: float, workers: int, is_fresh: bool = True) -> Run:
        if is_fresh:
            clear(out)
        return run(sys.executable, "-c", _PROGRAM, round(count * size), seconds, workers, out)

    loop, one, two, *_ = in_turns(
        {
            "A plain loop over 10,000 items of 1 ms": lambda: job(10_000, 0.001, 0),
            "One worker": lambda: job(10_000, 0.001, 1),
            "Two workers": lambda: job(10_000, 0.001, 2),
            "A million tiny items": lambda: job(10**6, 0, 2),
            "The same, up to date": lambda: job(10**6, 0, 2, is_fresh=False),
        }
    ).values()
    report("convert, one worker", one.seconds, "a plain loop", loop.seconds)
    report("convert, two workers", two.seconds, "a plain loop", loop.seconds)


if __name__ == "__main__":
    main()
