"""What the commands share: `--config.KEY=VALUE` flags, and endings without a traceback."""

import argparse
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from uatr_jax.errors import UatrError
from uatr_jax.io.files import explain

_PREFIX = "--config."
# Importing and tracing make millions of objects that stay. Python would keep searching them.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def parser(command: str, description: str | None, **more: Any) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"python -m uatr_jax.{command}", description=description, allow_abbrev=False, **more
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", required=True, help="a finished run folder")
    add_own_parts(parser)


def add_own_parts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", help="only for a network or loss of your own: its config file"
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, metavar="FILE", help="such as configs/bahtnet.py"
    )


def path(text: str) -> Path:
    """A shell leaves the `~` in `--output=~/x` as it is."""
    return Path(text).expanduser()


def parse(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None = None
) -> tuple[argparse.Namespace, dict[str, str]]:
    """The declared options, and the text given for each dotted config key."""
    remaining, declared, overrides = list(sys.argv[1:] if arguments is None else arguments), [], {}
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith(_PREFIX):
            declared.append(argument)
            continue
        key, equals, text = argument.removeprefix(_PREFIX).partition("=")
        if not equals:
            takes_next = remaining and not remaining[0].startswith("--")
            text = remaining.pop(0) if takes_next else "True"
        overrides[key] = text
    return parser.parse_args(declared), overrides


def run(command: Callable[[], object], when_stopped: str = "Stopped.") -> NoReturn:
    """Runs a command and exits. SIGTERM, which a cloud sends before it preempts, is Ctrl-C."""
    stopped_by: list[int] = []

    def stop(number: int, _frame: object) -> None:
        stopped_by.append(number)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second would cut the checkpoint short.
        raise KeyboardInterrupt

    def on_unraisable(report: Any) -> None:
        # Python drops an interrupt that lands in a garbage-collection callback, and JAX has one.
        if report.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGTERM, stop)
            threading.Timer(0.05, os.kill, (os.getpid(), stopped_by[-1])).start()
        else:
            sys.__unraisablehook__(report)

    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    sys.unraisablehook = on_unraisable
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        command()
    except BaseException as error:
        if stopped_by:  # An interrupted import can surface as any exception.
            print(when_stopped and f"\n{when_stopped}\n", end="", file=sys.stderr, flush=True)
            os._exit(128 + stopped_by[0])  # Does not wait for threads that prepare data.
        if isinstance(error, UatrError | OSError):
            sys.unraisablehook = lambda _: None  # Reads still in flight would bury the message.
            sys.exit(f"Error: {explain(error) if isinstance(error, OSError) else error}")
        raise
    gc.freeze()  # Or Python would search them all again as it ends.
    sys.exit(0)
