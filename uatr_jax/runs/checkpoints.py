"""Checkpoints, through Orbax.

One checkpoint holds the latest state, the best weights so far and the history, so they cannot
disagree after a kill, and no metric (such as a NaN) decides what is deleted.
"""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from uatr_jax.errors import UatrError

# A write can take longer than a small epoch, and what goes unsaved is merely run again. So the
# writer rests this many times as long as it wrote, up to a limit.
REST_RATIO = 15
LONGEST_REST_S = 60.0

# Orbax logs dozens of lines for each save.
logging.getLogger("absl").setLevel(logging.ERROR)


def by_name(tree: Any) -> dict[str, Any]:
    """Arrays under dotted paths, which do not depend on the classes that hold them."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """We handle SIGTERM ourselves, so JAX's service, which Orbax would ask, is off."""
        return False


class Checkpoints:
    """Saves in the background, inside a `with` block that ends by saving the last offer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._waiting: tuple[int, Mapping[str, Any], Any] | None = None
        self._rested_at = -np.inf

    def _manager(self, read_only: bool) -> ocp.CheckpointManager:
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(1),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=not read_only,
            create=False,
            read_only=read_only,
            # Or it would wait for the other processes, which never write.
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        return _Manager(self._folder, options=options)

    def restore(self, like: Mapping[str, Any]) -> tuple[dict[str, Any], Any] | None:
        """The latest trees, as NumPy arrays in the structure of `like`, and their progress.

        Where `like` has None, the arrays come under their names.
        """
        if not self._folder.is_dir():
            return None
        with self._manager(read_only=True) as manager:
            if (step := manager.latest_step()) is None:
                return None
            items = {name: ocp.args.StandardRestore() for name in like}
            try:
                stored = manager.restore(
                    step, args=ocp.args.Composite(progress=ocp.args.JsonRestore(), **items)
                )
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                cause = str(error).partition("\n")[0][:200]
                raise UatrError(
                    f"The checkpoint {self._folder / str(step)} is damaged: {cause}"
                ) from error
        return {name: self._fit(stored[name], like[name]) for name in like}, stored["progress"]

    def _fit(self, arrays: Mapping[str, np.ndarray], like: Any) -> Any:
        if like is None:
            return dict(arrays)
        wanted = by_name(like)
        for name in sorted(wanted.keys() | arrays.keys()):
            if name not in wanted or name not in arrays or wanted[name].shape != arrays[name].shape:
                raise UatrError(
                    f"The checkpoint in {self._folder} does not fit the network, at {name}."
                )
        return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])

    def offer(self, step: int, trees: Mapping[str, Any], progress: Any) -> None:
        """Saves now if the writer is free and rested. The arrays must not be donated later."""
        self._waiting = (step, trees, progress)
        if self._writing is None or self._writing.done():
            self._wait()
            if time.monotonic() >= self._rested_at:
                self._start()

    def _start(self) -> None:
        if self._waiting:
            self._writing = self._writer.submit(self._save, *self._waiting)
            self._waiting = None

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _save(self, step: int, trees: Mapping[str, Any], progress: Any) -> None:
        start = time.monotonic()
        self._folder.mkdir(exist_ok=True)
        items = {
            name: ocp.args.StandardSave(by_name(jax.device_get(tree)))
            for name, tree in trees.items()
        }
        with self._manager(read_only=False) as manager:
            manager.save(
                step, args=ocp.args.Composite(progress=ocp.args.JsonSave(progress), **items)
            )
        now = time.monotonic()
        self._rested_at = now + min(REST_RATIO * (now - start), LONGEST_REST_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self._start()
            self._wait()
