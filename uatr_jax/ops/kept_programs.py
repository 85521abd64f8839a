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


def _load(path: Path, command: _Command, arguments: Any) -> Compiled | None:
    try:
        stamps, kernels, program = pickle.loads(zlib.decompress(path.read_bytes()))
        unknown = map(Path, _code_files(command) - stamps.keys())
        if not all(any(map(file.is_relative_to, _INSTALLED)) for file in unknown):
            return None
        if any(files.stamp(Path(name)) != stamp for name, stamp in stamps.items()):
            return None
        cpu.register(kernels)
        compiled = serialize_executable.deserialize_and_load(*pickle.loads(program))
        os.utime(path)
    except Exception:  # A file may be missing, and a damaged one can raise anything.
        return None
    return compiled if compiled.in_tree == jax.tree.structure((arguments, {})) else None


def _keep(path: Path, command: _Command, compiled: Compiled) -> None:
    try:
        stamps = {name: files.stamp(Path(name)) for name in _code_files(command)}
        program = pickle.dumps(serialize_executable.serialize(compiled))
    except Exception:  # Not every backend can serialise every program.
        return
    # A file that has been edited since the command began may not hold the code that ran.
    if all(changed_ns < command.began_ns for *_, changed_ns in stamps.values()):
        with contextlib.suppress(OSError):
            cache.keep(path, zlib.compress(pickle.dumps((stamps, [*cpu.in_use], program)), 1))


def _compile(function: Any, arguments: tuple[Any, ...]) -> Compiled:
    with ahead.postponing():
        return function.trace(*arguments).lower().compile()


def compiled(function: Any, arguments: tuple[Any, ...], recipe: Any = None) -> Compiled:
    """A jitted `function`, compiled for the shapes of `arguments`.

    It is kept if there is a `recipe`: JSON of all that decides the function, besides the code.
    """
    caching = jax.config.values["jax_enable_compilation_cache"]
    if recipe is None or _command is None or not caching or jax.process_count() > 1:
        return _compile(function, arguments)
    shapes = [f"{leaf.dtype}{leaf.shape}" for leaf in jax.tree.leaves(arguments)]
    key = files.fingerprint(
        [recipe, shapes, str(_command.config), _command.environment, _circumstances()]
    )
    path = files.cache_dir("programs") / key
    if not (program := _load(path, _command, arguments)):
        program = _compile(function, arguments)
        _keep(path, _command, program)
    return program
