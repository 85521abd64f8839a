"""Compiled programs that a later command loads without tracing them.

XLA's cache is keyed by the traced program, and tracing a train step takes seconds. These are keyed
by all that goes into the trace instead, down to the file of every module. A script or notebook can
change code without touching a file, so only a command keeps them.
"""

import contextlib
import dataclasses
import os
import pickle
import sys
import sysconfig
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled

from uatr_jax.io import cache, files
from uatr_jax.ops import cpu, platform, tuning
from uatr_jax.ops.cpu import ahead
from uatr_jax.process import threads

# Installing or removing a package changes the stamp of its folder.
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


@dataclasses.dataclass(frozen=True)
class _Command:
    config: Path
    began_ns: int
    environment: dict[str, str]


_command: _Command | None = None


def keep_for_command(config: Path, began_ns: int) -> None:
    """For a new process, which has run no code of the user's but `config` and what that imports."""
    global _command
    _command = _Command(config.absolute(), began_ns, dict(os.environ))


def _circumstances() -> list[Any]:
    devices = platform.devices()
    return [
        [f"{device.id} {device.device_kind}" for device in devices],
        devices[0].client.platform_version,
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


def _load(entry: Path, command: _Command, arguments: Any) -> Compiled | None:
    try:
        stamps, kernels, name = pickle.loads(zlib.decompress(entry.read_bytes()))
        unknown = map(Path, _code_files(command) - stamps.keys())
        if not all(any(map(file.is_relative_to, _INSTALLED)) for file in unknown):
            return None
        if any(files.stamp(Path(file)) != stamp for file, stamp in stamps.items()):
            return None
        cpu.register(kernels)
        executable = files.cache_dir("programs", "executables") / name
        parts = pickle.loads(zlib.decompress(executable.read_bytes()))
        program = serialize_executable.deserialize_and_load(*parts)
        entry.touch()
        executable.touch()
    except Exception:  # A file may be missing, and a damaged one can raise anything.
        return None
    return program if program.in_tree == jax.tree.structure((arguments, {})) else None


def _write(path: Path, content: Any) -> None:
    cache.keep(path, zlib.compress(pickle.dumps(content), 1))  # For the checksum.


def _keep(entry: Path, command: _Command, program: Compiled, is_new: bool) -> None:
    """A program from XLA's cache cannot be serialised again, so entries share the executable."""
    flags = command.environment.get("XLA_FLAGS")
    name = files.fingerprint([program.as_text(), flags, _circumstances()])
    if is_new:
        executable = files.cache_dir("programs", "executables") / name
        _write(executable, serialize_executable.serialize(program))
    stamps = {file: files.stamp(Path(file)) for file in _code_files(command)}
    # A file that has been edited since the command began may not hold the code that ran.
    if all(changed_ns < command.began_ns for *_, changed_ns in stamps.values()):
        _write(entry, (stamps, sorted(cpu.in_use), name))


def _compile(function: Any, arguments: tuple[Any, ...]) -> tuple[Compiled, bool]:
    """The program, and whether it is known to be new to XLA's cache."""
    events: list[str] = []

    def note(event: str, **_: Any) -> None:
        events.append(event)

    with ahead.postponing():
        lowered = function.trace(*arguments).lower()
        jax.monitoring.register_event_listener(note)
        try:
            return lowered.compile(), "/jax/compilation_cache/cache_misses" in events
        finally:
            jax.monitoring.unregister_event_listener(note)


def compiled(function: Any, arguments: tuple[Any, ...], recipe: Any = None) -> Compiled:
    """A jitted `function`, compiled for the shapes of `arguments`.

    It is kept if there is a `recipe`: JSON of all that decides the function, besides the code.
    """
    caching = jax.config.values["jax_enable_compilation_cache"]
    if recipe is None or _command is None or not caching or jax.process_count() > 1:
        return _compile(function, arguments)[0]
    shapes = [f"{leaf.dtype}{leaf.shape}" for leaf in jax.tree.leaves(arguments)]
    key = [recipe, shapes, str(_command.config), _command.environment, _circumstances()]
    entry = files.cache_dir("programs", "entries") / files.fingerprint(key)
    if program := _load(entry, _command, arguments):
        return program
    program, is_new = _compile(function, arguments)
    with contextlib.suppress(Exception):  # Not every backend can serialise every program.
        _keep(entry, _command, program, is_new)
    return program
