"""Keeps what other libraries do to a process, when imported or used, out of the user's."""

import contextlib
import logging
import os
import random
import warnings
from collections.abc import Iterator

import absl.logging
import numpy as np


@contextlib.contextmanager
def quiet_logging() -> Iterator[None]:
    """Orbax logs dozens of lines for each save, and TFDS warns of each config that is ours.

    Both log through absl, which gives the root logger a handler if it finds none. The user's own
    `logging.basicConfig` would then do nothing.
    """
    logger, root = absl.logging.get_absl_logger(), logging.getLogger()
    with contextlib.ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if not root.handlers and logging.lastResort:
            root.addHandler(logging.lastResort)
            undo.callback(root.removeHandler, logging.lastResort)
        yield


@contextlib.contextmanager
def undone() -> Iterator[None]:
    """Puts back the logging, warnings filters and global random states, and unsets new variables.

    It is for another library's import or call alone. Around a user's callback, it would undo what
    the user meant to do.
    """
    variables, state, numpy_state = set(os.environ), random.getstate(), np.random.get_state()
    try:
        with quiet_logging(), warnings.catch_warnings():
            yield
    finally:
        for name in os.environ.keys() - variables:
            del os.environ[name]
        random.setstate(state)
        np.random.set_state(numpy_state)
