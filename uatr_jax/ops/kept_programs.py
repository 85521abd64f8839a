"""Compiled programs that a later command loads without tracing them.

XLA's cache is keyed by the traced program, and tracing a train step takes seconds. These are
checked against all that goes into the trace, down to the file of every module. A script or notebook
can change code without touching a file, so only a command keeps them.
"""

import contextlib
import dataclasses
import os
import pickle
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered

from uatr_jax.io import cache, files
from uatr_jax.ops import cpu, platform, tuning
from uatr_jax.ops.cpu import ahead
from uatr_jax.process import threads

# Installing or removing a package changes the stamp of its folder.
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_NEWLY_CACHED = "/jax/compilation_cache/cache_misses"


@dataclasses.dataclass(frozen=True)
class _Command:
    config: Path
    began_ns: int
    environment: str
    """A fingerprint of its variables."""


_command: _Command | None = None


def keep_for_command(config: Path, began_ns: int) -> None:
    """For a new process, which has run no code of the user's but `config` and what that imports."""
    global _command
    _command = _Command(config.absolute(), began_ns, files.fingerprint(dict(os.environ)))


def _circumstances() -> list[Any]:
    devices = platform.devices()
    return [
        [f"{device.id} {device.device_kind}" for device in devices],
        [devices[0].client.platform_version, *map(os.getenv, ("XLA_FLAGS", "LIBTPU_INIT_ARGS"))],
        [os.uname(), np.show_config("dicts")["SIMD Extensions"]],  # Machines may share a cache.
        [threads.CORES, cpu.signature(), repr(tuning.current())],
        {name: repr(value) for name, value in jax.config.values.items()},
        [files.stamp(folder) for folder in _INSTALLED if folder.exists()],
    ]


def _code_files(command: _Command) -> set[str]:
    # Not by `getattr`, which would make a lazy module import what it stands for.
    found = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    named = [name for name in [*found, str(command.config)] if isinstance(name, str)]
    return set(filter(os.path.isfile, named))


class _Kept(NamedTuple):
    serialised: tuple[Any, ...]
    kernels: list[str]
    traced: str
    """A fingerprint of the traced program."""
    environment: str
    stamps: dict[str, list[int]]
    """Of the code that traced it."""

    def is_current(self, command: _Command) -> bool:
        added = map(Path, _code_files(command) - self.stamps.keys())
        return (
            self.environment == command.environment
            and all(any(map(file.is_relative_to, _INSTALLED)) for file in added)
            and all(files.stamp(Path(file)) == stamp for file, stamp in self.stamps.items())
        )


def _read(path: Path) -> _Kept:
    return _Kept(*pickle.loads(zlib.decompress(path.read_bytes())))


def _load(path: Path, command: _Command, arguments: Any) -> Compiled | None:
    if not (kept := _read(path)).is_current(command):
        return None
    cpu.register(kept.kernels)
    program = serialize_executable.deserialize_and_load(*kept.serialised)
    path.touch()
    return program if program.in_tree == jax.tree.structure((arguments, {})) else None


def _keep(path: Path, command: _Command, lowered: Lowered, new: Compiled | None) -> None:
    """A program from XLA's cache cannot be serialised again, so only a `new` one is."""
    traced = files.fingerprint(lowered.as_text(debug_info=True))
    if new:
        serialised = serialize_executable.serialize(new)
    elif (earlier := _read(path)).traced == traced:
        serialised = earlier.serialised
    else:
        return
    stamps = {file: files.stamp(Path(file)) for file in _code_files(command)}
    # A file that has been edited since the command began may not hold the code that ran.
    if all(changed_ns < command.began_ns for *_, changed_ns in stamps.values()):
        kept = _Kept(serialised, sorted(cpu.in_use), traced, command.environment, stamps)
        cache.keep(path, zlib.compress(pickle.dumps(tuple(kept)), 1))  # For its checksum.


@contextlib.contextmanager
def _events() -> Iterator[list[str]]:
    events: list[str] = []

    def note(event: str, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_listener(note)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_listener(note)


def compiled(function: Any, arguments: tuple[Any, ...], recipe: Any = None) -> Compiled:
    """A jitted `function`, compiled for the shapes of `arguments`.

    It is kept if there is a `recipe`: JSON of all that decides the function, besides the code.
    """
    command = _command if recipe is not None and jax.process_count() == 1 else None
    if command:
        shapes = [f"{leaf.dtype}{leaf.shape}" for leaf in jax.tree.leaves(arguments)]
        path = files.cache_dir("programs") / files.fingerprint([recipe, shapes, _circumstances()])
        with contextlib.suppress(Exception):  # It may be missing, or damaged in any way.
            if program := _load(path, command, arguments):
                return program
    with ahead.postponing():
        lowered = function.trace(*arguments).lower()
        with _events() as events:
            program = lowered.compile()
    if command:
        with contextlib.suppress(Exception):  # Not every backend can serialise every program.
            _keep(path, command, lowered, program if _NEWLY_CACHED in events else None)
    return program
