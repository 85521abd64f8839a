"""Runs the train command again and again, each time with a signal at a later moment.

Arguments: the run folder, and the command's flags. It prints each exit code and log as JSON.
Each attempt is a fork of this process, so that the imports are paid for once.
"""

import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

SLOW_IMPORTS = (
    "uatr_jax.training.experiment",
    "uatr_jax.reporting.run_report",
    "orbax.checkpoint",
    "tensorboardX",
)
FIRST_CHECKPOINT = "while the first checkpoint is written"
MOMENTS = [
    (signal.SIGKILL, "Run folder"),
    (signal.SIGKILL, FIRST_CHECKPOINT),
    (signal.SIGINT, "Epoch 4/"),
    (signal.SIGKILL, "Epoch 8/"),
    (None, None),
]


def attempt(run, number, moment):
    """Signals itself, so that no load on the machine can make it miss the moment."""
    write = sys.stderr.write

    def write_and_signal(text):
        write(text)
        sys.stderr.flush()
        if moment == FIRST_CHECKPOINT and text.startswith("Epoch 2/"):
            watcher.join()
        if moment and text.startswith(moment):
            signal.raise_signal(number)

    def watch():
        while not any(run.glob("checkpoints/*")):
            time.sleep(0.002)
        os.kill(os.getpid(), number)

    if moment == FIRST_CHECKPOINT:
        (watcher := threading.Thread(target=watch, daemon=True)).start()
    sys.stderr.write = write_and_signal
    sys.argv = ["train", f"--workdir={run}", *sys.argv[2:]]
    runpy.run_module("uatr_jax.train", run_name="__main__")  # It exits.


if __name__ == "__main__":
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    endings = []
    for number, moment in MOMENTS:
        log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        if not (child := os.fork()):
            os.dup2(log.fileno(), sys.stderr.fileno())
            attempt(Path(sys.argv[1]), number, moment)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        endings.append((code, log.read()))
    print(json.dumps(endings))
