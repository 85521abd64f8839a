"""Uses the library in a fresh process, and prints, as JSON, what each use changed in it.

Arguments: a config file with a sweep named `one`, its data, and a folder to write in.
"""

import ctypes
import gc
import importlib
import json
import locale
import logging
import multiprocessing
import os
import pkgutil
import platform
import random
import signal
import sys
import threading
import warnings
from pathlib import Path

# What these do when imported, they do in any program that uses Flax and SciPy.
import flax.nnx  # noqa: F401
import jax
import matplotlib
import numpy as np
import scipy.sparse
import scipy.special  # noqa: F401
from jax._src import compilation_cache


def large_blocks_are_mapped():
    """glibc cannot be asked for its settings, but marks a block that it mapped in its header."""
    if platform.libc_ver()[0] != "glibc":
        return None
    block = np.empty(2**28, np.uint8)
    return bool(ctypes.c_size_t.from_address(block.ctypes.data - 8).value & 2)


def snapshot():
    loggers = {name: logging.getLogger(name) for name in ("root", "jax")}
    absl = logging.root.manager.loggerDict.get("absl")
    return {
        "allocator": large_blocks_are_mapped(),
        **{f"flag {name}": value for name, value in jax.config.values.items()},
        "open compilation cache": compilation_cache._cache,
        "JAX's functions": {
            (name, id(value))
            for module in (jax, jax.numpy, jax.lax, jax.nn)
            for name, value in vars(module).items()
            if callable(value)
        },
        "environment": set(os.environ.items()),
        **{
            f"{name} logger": (logger.level, logger.propagate, list(logger.handlers))
            for name, logger in loggers.items()
        },
        "absl's level": getattr(absl, "level", logging.NOTSET),
        "logging": (logging.root.manager.disable, logging.getLoggerClass(), warnings.showwarning),
        "warnings filters": set(warnings.filters),
        "signal handlers": {number: signal.getsignal(number) for number in signal.Signals},
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "streams": (sys.stdout, sys.stderr),
        "interpreter": (sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold()),
        "import path": list(sys.path),
        "locale": locale.setlocale(locale.LC_ALL),
        # As a plain dictionary, which does not choose a backend when it is read.
        "matplotlib": {(key, repr(value)) for key, value in dict.items(matplotlib.rcParams)},
        "NumPy's random state": hash(repr(np.random.get_state())),
        "NumPy's options": (np.geterr(), np.get_printoptions()),
        "Python's random state": hash(random.getstate()),
        "working directory": Path.cwd(),
        "affinity": os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
        "threads": {thread.name for thread in threading.enumerate() if not thread.daemon},
        "start method": multiprocessing.get_start_method(allow_none=True),
    }


def changes(before, after):
    return {
        key: str(value ^ after[key] if isinstance(value, set) else f"{value} -> {after[key]}")
        for key, value in before.items()
        if value != after[key]
    }


def uses(file, data, scratch):
    """Does one thing after another, and names each when it is done."""
    import uatr_jax

    for module in pkgutil.walk_packages(uatr_jax.__path__, "uatr_jax."):
        importlib.import_module(module.name)
        yield f"import {module.name}"
    config = uatr_jax.load_config(file)
    uatr_jax.frontends.build("fbank").output_shape((8000,))
    yield "frontends.build"
    uatr_jax.audit_dataset(config, scratch / "audit")
    yield "audit_dataset"
    uatr_jax.train_and_evaluate(config, run := scratch / "one/only/0")
    yield "train_and_evaluate"
    model = uatr_jax.load(run)
    yield "load"
    model.predict(next(data.rglob("*.wav")))
    yield "predict"
    model.evaluate()
    yield "evaluate"
    model.export(scratch / "model.onnx")
    yield "export"
    uatr_jax.run_sweep(file, "one", scratch, repeats=1)
    yield "run_sweep"
    uatr_jax.summarise([scratch / "one"], latency=False)
    yield "summarise"
    uatr_jax.tune_process()
    yield "tune_process"


if __name__ == "__main__":
    found, before = {}, snapshot()
    for use in uses(*map(Path, sys.argv[1:])):
        if changed := changes(before, after := snapshot()):
            found[use] = changed
        before = after
    print(json.dumps(found))
