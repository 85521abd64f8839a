"""Epochs to time, through the step that the command uses. Needs neither TFDS nor PyTorch."""

import argparse
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from benchmarks.measure import OURS, OURS_IN_BFLOAT16, Row, race, time_steps
from benchmarks.papers import CLASSES, Paper, job_of
from benchmarks.tasks import Alone
from uatr_jax import losses, models, objectives, optimizers, runtime
from uatr_jax.config import OptimizerSettings
from uatr_jax.data.features import Features, layout_of
from uatr_jax.frontends import AudioFrontEnd
from uatr_jax.models.classifier import Classifier
from uatr_jax.ops import precision
from uatr_jax.training import parallel
from uatr_jax.training.stack import Place, Stack
from uatr_jax.training.state import TrainState
from uatr_jax.training.step import Step

STACKS = {"cnn_lstm": 30, "bahtnet": 8}

Examples = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Stored(AudioFrontEnd):
    """Stands in for a front end: the features are given."""

    shape: tuple[int, ...]

    @property
    def scaled_over(self) -> tuple[int, ...]:
        return (1,) if len(self.shape) == 3 else ()

    def transform(self, wave: jax.Array) -> jax.Array:
        return wave.reshape(self.shape)


def random_examples(count: int, shape: tuple[int, ...]) -> Examples:
    features = np.random.default_rng(0).standard_normal((count, *shape), np.float32)
    return features, np.arange(count, dtype=np.int32) % CLASSES


def _epoch(
    step: Step,
    state: TrainState,
    optimizer: OptimizerSettings,
    examples: Examples,
    batch_size: int,
    runs: int = 1,
) -> Callable[[], None]:
    stored, labels = examples
    flat, frontend = stored.reshape(len(stored), -1), _Stored(stored.shape[1:])
    layout = layout_of(frontend, flat.shape[1:], step.precision, parallel.by_example())
    features = Features(flat.__getitem__, len(flat), frontend, layout)
    stack = Stack(step, [job_of(labels, stored.shape[1:], batch_size, optimizer)] * runs)
    state = stack.join([state] * runs)

    def epoch() -> None:
        nonlocal state
        *_, (state, _, sums) = stack.calls(state, features, [Place(0)] * runs)
        jax.block_until_ready(sums)

    return epoch


def our_precisions() -> dict[str, str]:
    """By the name of their rows: the default, and bfloat16 on a CPU where that is faster."""
    if precision.fastest() == precision.choose("auto"):
        return {OURS: "auto"}
    return {OURS: "auto", OURS_IN_BFLOAT16: "bfloat16"}


def our_epoch(
    network: models.Network,
    loss: str,
    optimizer: OptimizerSettings,
    examples: Examples,
    batch_size: int,
    wanted: str = "auto",
) -> Callable[[], None]:
    model = Classifier(network, np.float32(0), np.float32(1), precision.choose(wanted))
    objective = objectives.Stateless(objectives.supervised)
    method = optimizers.build(optimizer)
    step = Step(model, objective, method, [losses.build(loss, (1,) * CLASSES)])
    return _epoch(step, TrainState.first(model, objective, method), optimizer, examples, batch_size)


def time_paper(alone: Alone, work: str, name: str, tiny: bool) -> Iterator[Row]:
    """With its config's augmentation and resizing, both of which the peer is spared."""
    runtime.tune_process()
    start, paper = time.perf_counter(), Paper.named(name, tiny)
    batch_size, steps = paper.settings.train.batch_size, paper.steps_to_time
    examples = random_examples(steps * batch_size, paper.frontend.compact_shape(paper.inputs))
    step, state = paper.step(precision.choose("auto"))
    epoch = _epoch(step, state, paper.settings.optimizer, examples, batch_size)
    yield time_steps(work, OURS, epoch, steps, start, alone)


def stacked(options: argparse.Namespace) -> Iterator[Row]:
    """A run's share of a step that many take as one program, beside its step alone."""
    for name, runs in list(STACKS.items())[: options.sizes]:
        paper = Paper.named(name)
        settings, shape = paper.settings, paper.frontend.compact_shape(paper.inputs)
        batch_size = settings.train.batch_size
        steps = 1 if jax.default_backend() == "cpu" and len(shape) > 1 else paper.steps_to_time
        examples = random_examples(steps * batch_size, shape)
        step, state = paper.step(precision.choose("auto"))
        alone, together = (
            _epoch(step, state, settings.optimizer, examples, batch_size, size)
            for size in (1, runs)
        )
        jobs = {OURS: together, "one by one": functools.partial(_repeat, alone, runs)}
        yield from race(f"{runs} runs of {name}", jobs, items=steps * runs, item="step", rounds=3)


def _repeat(job: Callable[[], None], times: int) -> None:
    for _ in range(times):
        job()
