"""Checkpoints, through Orbax.

One checkpoint holds the latest state, the best weights so far and the history, so they cannot
disagree after a kill, and no metric (such as a NaN) decides what is deleted.
"""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import numpy as np

from uatr_jax.errors import UatrError
from uatr_jax.process import side_effects
from uatr_jax.runs import saved
from uatr_jax.runs.reading import FORMAT_VERSION, Arrays

with side_effects.undone():
    import orbax.checkpoint as ocp

# A write can take longer than a small epoch, and what goes unsaved is merely run again. So the
# writer rests this many times as long as it wrote, up to a limit.
REST_RATIO = 15
LONGEST_REST_S = 60.0
# Runs that train together take turns, so each also rests for the others, and at least this long.
LEAST_REST_FOR_ANOTHER_S = 1.0
# Google Drive uploads each write whole.
DRIVE_REST_S = 600.0
METADATA_BYTES = 2e6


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


def _manager(folder: Path, read_only: bool) -> ocp.CheckpointManager:
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(1),
        enable_async_checkpointing=False,
        cleanup_tmp_directories=not read_only,
        create=False,
        read_only=read_only,
        # Or it would wait for the other processes, which never write.
        multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
    )
    return _Manager(folder, options=options)


def _write(folder: Path, step: int, arrays: Mapping[str, Any], progress: Any) -> None:
    # Asked first, since a write that fails halfway prints a traceback from each of Orbax's threads.
    needed = sum(array.nbytes for array in jax.tree.leaves(arrays)) + METADATA_BYTES
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"it takes {needed / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free."
        )
    items = {name: ocp.args.StandardSave(named) for name, named in arrays.items()}
    progress = {"format_version": FORMAT_VERSION, **progress}
    with _manager(folder, read_only=False) as manager:
        manager.save(step, args=ocp.args.Composite(progress=ocp.args.JsonSave(progress), **items))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


class Checkpoints:
    """Saves in the background, inside a `with` block that ends by saving the last offer.

    Each item that is restored goes through `in_current_form`, with the stored progress.
    """

    _open: ClassVar[set["Checkpoints"]] = set()
    _turn = threading.Lock()

    def __init__(
        self, folder: Path, in_current_form: Callable[[Arrays, Mapping[str, Any]], Arrays]
    ) -> None:
        self._folder, self._in_current_form = folder, in_current_form
        self._on_drive = saved.on_google_drive(folder)
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._waiting: tuple[int, Mapping[str, Any], Any] | None = None
        self._idle_since, self._last_write_s = time.monotonic(), 0.0

    def restore(self, like: Mapping[str, Any]) -> tuple[dict[str, Any], Any] | None:
        """The latest trees, as NumPy arrays in the structure of `like`, and their progress.

        Where `like` has None, the arrays come under their names.
        """
        if not self._folder.is_dir():
            return None
        if slot := saved.newest_slot(self._folder):
            with tempfile.TemporaryDirectory() as local:
                saved.unpack(slot, Path(local))
                return self._restore(Path(local), like)
        return self._restore(self._folder, like)

    def _restore(self, folder: Path, like: Mapping[str, Any]) -> tuple[dict[str, Any], Any] | None:
        with _manager(folder, read_only=True) as manager:
            if (step := manager.latest_step()) is None:
                return None
            items = {name: ocp.args.StandardRestore() for name in like}
            try:
                stored = manager.restore(
                    step, args=ocp.args.Composite(progress=ocp.args.JsonRestore(), **items)
                )
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                raise UatrError(
                    f"The checkpoint {self._folder / str(step)} is damaged: {_first_line(error)}"
                ) from error
        progress = dict(stored["progress"])
        trees = {
            name: self._fit(self._in_current_form(stored[name], progress), like[name])
            for name in like
        }
        progress.pop("format_version", None)
        return trees, progress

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
            if time.monotonic() - self._idle_since >= self._rest_s():
                self._start()

    def _rest_s(self) -> float:
        if self._on_drive:
            return DRIVE_REST_S
        own, others = REST_RATIO * self._last_write_s, max(len(self._open) - 1, 0)
        return min(own + others * max(own, LEAST_REST_FOR_ANOTHER_S), LONGEST_REST_S)

    def _start(self) -> None:
        if self._waiting:
            self._writing = self._writer.submit(self._save_in_turn, *self._waiting)
            self._waiting = None

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _save_in_turn(self, step: int, trees: Mapping[str, Any], progress: Any) -> None:
        with self._turn:
            start = time.monotonic()
            self._save(step, trees, progress)
            self._idle_since = time.monotonic()
            self._last_write_s = self._idle_since - start

    def _save(self, step: int, trees: Mapping[str, Any], progress: Any) -> None:
        arrays = {name: by_name(jax.device_get(tree)) for name, tree in trees.items()}
        try:
            self._folder.mkdir(exist_ok=True)
            if self._on_drive:
                with tempfile.TemporaryDirectory() as local:
                    _write(Path(local), step, arrays, progress)
                    saved.pack(Path(local, str(step)), self._folder)
            else:
                _write(self._folder, step, arrays, progress)
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise UatrError(
                f"A checkpoint could not be written to {self._folder}: {_first_line(error)}\n"
                "Any earlier one is kept. Make room there, or move the run folder to another disk "
                "and give it as --workdir; the same command then resumes the run."
            ) from error

    def __enter__(self) -> Self:
        self._open.add(self)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._open.discard(self)
        with self._writer:
            self._start()
            self._wait()
        if failure is None:
            saved.settle(self._folder)
