"""The epochs of a stack of runs, or of a lone one. In each round every run trains one."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from uatr_jax import runtime
from uatr_jax.data.features import Features
from uatr_jax.ops import tuning
from uatr_jax.process.console import progress
from uatr_jax.training import parallel
from uatr_jax.training.learner import Learner
from uatr_jax.training.stack import Stack

MID_EPOCH_CHECKPOINT_S = 30.0


def _for_each(learners: Sequence[Learner], action: Callable[..., None], *each: Any) -> None:
    """Calls `action(learner, its own of each)` for those that are going on."""
    for learner, *own in zip(learners, *each, strict=True):
        if learner.place:
            with learner.failing_alone():
                action(learner, *own)


def _is_going_on(learners: Sequence[Learner]) -> bool:
    return any(learner.place for learner in learners)


def _compile(stack: Stack, learner: Learner) -> None:
    """Now, so that no epoch's rate includes it."""
    compiled = stack.compile(learner.state)
    if tuning.current().scratch_on_heap and (memory := compiled.memory_analysis()):
        runtime.fit_allocator(memory.temp_size_in_bytes)


def _train_epoch(stack: Stack, inputs: Features, learners: Sequence[Learner], bar: tqdm) -> None:
    queued: list[tuple[np.ndarray, Any]] = []
    since = time.perf_counter()

    def settle(keep: int) -> None:
        while len(queued) > keep:
            counts, sums = jax.device_get(queued.pop(0))
            each = [{name: sums[name].flat[run] for name in sums} for run in range(len(counts))]
            _for_each(learners, Learner.count_steps, counts.tolist(), each)
            bar.update(int(counts.sum()))

    def pause() -> None:
        settle(keep=0)
        for learner in learners:
            learner.done.seconds += time.perf_counter() - since

    # A run that has failed is given its last sound state, so no NaN stays in the stack.
    state = stack.join([learner.state for learner in learners])
    calls = stack.calls(state, inputs, [learner.place for learner in learners])
    for state, counts, sums in calls:
        queued.append((counts, sums))
        settle(keep=1)  # Waiting for the call before leaves the device with work.
        if not _is_going_on(learners):
            return
        if time.perf_counter() - since > MID_EPOCH_CHECKPOINT_S:
            pause()
            since = time.perf_counter()
            _for_each(learners, Learner.save_within_epoch, stack.split(parallel.replicate(state)))
    pause()
    _for_each(learners, Learner.end_epoch, stack.split(state))


def fit(stack: Stack, inputs: Features, learners: Sequence[Learner]) -> None:
    """Trains until each run has its `best` weights, or a `failure` of its own."""
    with contextlib.ExitStack() as held:
        for learner in learners:
            held.push(learner.held)
        _for_each(learners, Learner.begin)
        if not _is_going_on(learners):
            return
        _compile(stack, learners[0])
        total = sum(learner.total_steps for learner in learners)
        taken = sum(learner.steps_taken for learner in learners)
        with progress("Training", total=total, initial=taken, unit="step", delay=0) as bar:
            while _is_going_on(learners):
                _train_epoch(stack, inputs, learners, bar)
