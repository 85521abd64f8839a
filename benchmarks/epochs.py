"""Epochs to time, through the trainer that the command uses. Needs neither TFDS nor PyTorch."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from benchmarks.measure import OURS, Row, time_steps
from benchmarks.papers import CLASSES, Paper
from benchmarks.tasks import Alone
from uatr_jax import losses, models, runtime
from uatr_jax.config import OptimizerSettings
from uatr_jax.data.features import Features, layout_of
from uatr_jax.frontends import AudioFrontEnd
from uatr_jax.models.classifier import Classifier
from uatr_jax.ops import precision
from uatr_jax.training import optimizers, parallel
from uatr_jax.training.steps import Programs, Steps
from uatr_jax.training.trainer import Trainer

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
    programs: Programs, model: Classifier, examples: Examples, batch_size: int
) -> Callable[[], None]:
    stored, labels = examples
    flat, frontend = stored.reshape(len(stored), -1), _Stored(stored.shape[1:])
    layout = layout_of(frontend, flat.shape[1:], model.precision, parallel.by_example())
    features = Features(flat.__getitem__, len(flat), frontend, layout)
    steps = Steps(programs, model, (1,) * CLASSES, 10**6)
    trainer = Trainer(steps, features, labels, np.arange(len(flat)), batch_size, 0)
    state = steps.initial_state()

    def epoch() -> None:
        nonlocal state
        *_, (state, _, totals) = trainer.train(state, 0)
        jax.block_until_ready(totals)

    return epoch


def our_epoch(
    network: models.Network,
    loss: str,
    optimizer: OptimizerSettings,
    examples: Examples,
    batch_size: int,
) -> Callable[[], None]:
    model = Classifier(network, np.float32(0), np.float32(1), precision.choose("auto"))
    make_optimizer = functools.partial(optimizers.build, optimizer)
    programs = Programs(model, losses.build(loss, (1,) * CLASSES), make_optimizer)
    return _epoch(programs, model, examples, batch_size)


def time_paper(alone: Alone, work: str, name: str, tiny: bool) -> Iterator[Row]:
    """With its config's augmentation and resizing, both of which the peer is spared."""
    runtime.reuse_freed_memory()
    start, paper = time.perf_counter(), Paper.named(name, tiny)
    batch_size, steps = paper.settings.train.batch_size, paper.steps_to_time
    examples = random_examples(steps * batch_size, paper.frontend.compact_shape(paper.inputs))
    epoch = _epoch(*paper.programs(precision.choose("auto")), examples, batch_size)
    yield time_steps(work, OURS, epoch, steps, start, alone)
