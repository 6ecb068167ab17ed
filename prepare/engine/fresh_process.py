"""Makes one call in a new Python process. Unlike a pool, that also works from a daemon."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar, cast

from prepare.errors import RunError

T = TypeVar("T")

_PROGRAM = """
import pickle, sys
sys.path[:], call = pickle.load(sys.stdin.buffer)
try:
    answer = pickle.loads(call)(), None
except Exception as error:
    answer = None, error
pickle.dump(answer, sys.stdout.buffer)
"""


def call_in_fresh_process(call: Callable[[], T]) -> T:
    job = pickle.dumps((sys.path, pickle.dumps(call)))
    done = subprocess.run([sys.executable, "-c", _PROGRAM], input=job, stdout=subprocess.PIPE)
    if done.returncode:
        raise RunError(f"A helper process ended with the code {done.returncode}.")
    result, error = pickle.loads(done.stdout)
    if error:
        raise error
    return cast(T, result)
