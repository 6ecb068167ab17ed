"""Runs the installed command as a user would."""

import signal
import subprocess
import sys
import time
from pathlib import Path

DSPREP = str(Path(sys.executable).with_name("dsprep"))
ROOT = Path(__file__).parents[1]


def _command(arguments):
    is_own_data = arguments[:1] == ("convert",)
    program = [sys.executable, ROOT / "tests/engine/own_data.py"] if is_own_data else [DSPREP]
    return [*program, *map(str, arguments)]


def dsprep(*arguments, code=0, **options):
    command = _command(arguments)
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def start(*arguments):
    command, pipe = _command(arguments), subprocess.PIPE
    options = {"stdout": pipe, "stderr": pipe, "text": True, "start_new_session": True}
    # A shell's background job, as the tests may be, would pass on that it ignores Ctrl-C.
    return subprocess.Popen(
        command, **options, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def contents(folder):
    """Everything in a folder, hidden or not. A folder within it shows as None."""
    return {path.name: path.read_bytes() if path.is_file() else None for path in folder.iterdir()}
