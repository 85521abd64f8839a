"""Epochs to time: ours through the trainer that the command uses, and PyTorch's. Needs no TFDS."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
import torch

from benchmarks.twins.training import Objective, epoch_runner
from uatr_jax import losses, models, runtime
from uatr_jax.config import OptimizerSettings
from uatr_jax.data.features import Features
from uatr_jax.frontends import AudioFrontEnd
from uatr_jax.models.classifier import Classifier
from uatr_jax.training import optimizers, parallel
from uatr_jax.training.steps import Programs, Steps
from uatr_jax.training.trainer import Trainer

CLASSES = 4
ON_CPU = jax.default_backend() == "cpu"
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclasses.dataclass(frozen=True)
class _Stored(AudioFrontEnd):
    """Stands in for a front end: the features are given."""

    shape: tuple[int, ...]

    def transform(self, wave: jax.Array) -> jax.Array:
        return wave.reshape(self.shape)


def random_examples(count: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    features = np.random.default_rng(0).standard_normal((count, *shape), np.float32)
    return features, np.arange(count, dtype=np.int32) % CLASSES


def our_epoch(
    network: models.Network,
    loss: str,
    optimizer: OptimizerSettings,
    examples: tuple[np.ndarray, np.ndarray],
    batch_size: int,
    steps_per_call: int | None = None,
) -> Callable[[], None]:
    stored, labels = examples
    flat, frontend = stored.reshape(len(stored), -1), _Stored(stored.shape[1:])
    features = Features(flat.__getitem__, len(flat), frontend, parallel.by_example(), math.inf)
    model = Classifier(network, np.float32(0), np.float32(1), runtime.choose_precision("auto"))
    counts = (1,) * CLASSES
    programs = Programs(
        model, losses.build(loss, counts), functools.partial(optimizers.build, optimizer)
    )
    steps = Steps(programs, model, counts, 10**6)
    trainer = Trainer(steps, features, labels, np.arange(len(flat)), batch_size, 0, steps_per_call)
    state = steps.initial_state()

    def epoch() -> None:
        nonlocal state
        *_, (state, _, totals) = trainer.train(state, 0)
        jax.block_until_ready(totals)

    return epoch


def torch_epochs(
    twin: torch.nn.Module,
    objective: Objective,
    optimizer: Callable[..., torch.optim.Optimizer],
    examples: tuple[np.ndarray, np.ndarray],
    batch_size: int,
    compile_peers: bool,
) -> dict[str, Callable[[], None]]:
    torch.backends.cudnn.benchmark = True
    features, labels = (torch.from_numpy(array).to(TORCH_DEVICE) for array in examples)
    graphs = TORCH_DEVICE == "cuda"
    ways = [(False, False), *[(False, True)] * graphs, *[(True, graphs)] * compile_peers]
    jobs = {}
    for compiled, graphed in ways:
        own = copy.deepcopy(twin).to(TORCH_DEVICE, memory_format=torch.channels_last)
        name = "PyTorch" + ", compiled" * compiled + ", CUDA graph" * graphed
        jobs[name] = epoch_runner(
            *(own, objective, optimizer(own.parameters()), features, labels.long(), batch_size),
            compiled=compiled,
            graphed=graphed,
        )
    return jobs
