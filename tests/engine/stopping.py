"""The real command, with a fault at an exact moment: `stopping.py FAULT STAGE STEP ARGUMENT...`"""

import os
import signal
import sys
import time

from prepare.commands.console import Console
from prepare.commands.group import dsprep
from prepare.commands.main import main
from prepare.engine import trays


def die_on_the_third_part(task, tray):
    if task.key.endswith("-2"):
        os.kill(os.getpid(), signal.SIGKILL)
    return trays._save(task, tray)


def swallow_an_interrupt():
    try:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(60)
    except BaseException:
        time.sleep(60)


FAULTS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "ctrl-c": lambda: os.killpg(0, signal.SIGINT),
    "terminate": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "swallow": swallow_an_interrupt,
    "touch": lambda: os.utime(os.environ["TOUCHED"]),
    "worker": lambda: None,
}

if __name__ == "__main__":
    from tests.engine import own_data, stopping

    fault, fatal_stage, fatal_step, *sys.argv[1:] = sys.argv[1:]
    steps = set()

    def progress(console, stage, done, total):
        if stage.startswith(fatal_stage) and done and len(steps) < int(fatal_step):
            steps.add(done)
            if len(steps) == int(fatal_step):
                FAULTS[fault]()

    Console._progress = progress
    if fault == "worker":
        trays._save = stopping.die_on_the_third_part
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dsprep.add_command(own_data.command)
    main()
