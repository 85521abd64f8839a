"""Training beside the PyTorch twins, through the trainer that the command uses. Needs no TFDS."""

import argparse
import copy
import dataclasses
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np
import torch
from flax import nnx

from benchmarks.measure import OURS, Row, race
from benchmarks.twins import bahtnet as bahtnet_twin
from benchmarks.twins.training import Lion, Objective, epoch_runner
from benchmarks.twins.weights import as_torch, copy_weights
from uatr_jax import losses, models, runtime
from uatr_jax.config import OptimizerSettings
from uatr_jax.data.features import Features
from uatr_jax.frontends import FrontEnd
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import Conv
from uatr_jax.training import optimizers, parallel
from uatr_jax.training.steps import Steps
from uatr_jax.training.trainer import Trainer

CLASSES = 4
ON_CPU = jax.default_backend() == "cpu"
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclasses.dataclass(frozen=True)
class _Stored(FrontEnd):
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
    steps = Steps(model, losses.build(loss, (1,) * CLASSES), optimizers.build(optimizer, 10**6))
    trainer = Trainer(steps, features, labels, np.arange(len(flat)), batch_size, 0, steps_per_call)
    states = [steps.initial_state()]

    def epoch() -> None:
        for states[0], _, _ in trainer.train(states[0], 0):
            pass
        jax.block_until_ready(states)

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


def _bahtnet_objective(device: str) -> Objective:
    margins = torch.full((CLASSES,), 0.5, device=device)
    return lambda twin, x, y: bahtnet_twin.lmf(twin(x), y, margins) + twin.penalty()


def bahtnet(options: argparse.Namespace) -> Iterator[Row]:
    """The paper's size, then one that nothing was tuned on."""
    for batch_size, shape in ((16, (128, 216, 3)), (40, (96, 130, 3)))[: options.sizes]:
        steps = 3 if ON_CPU else 96
        examples = random_examples(steps * batch_size, shape)
        network, twin = models.build("bahtnet", shape, CLASSES), bahtnet_twin.BAHTNet(CLASSES)
        copy_weights(network, twin)
        jobs = {OURS: our_epoch(network, "lmf", OptimizerSettings(), examples, batch_size)}
        jobs |= torch_epochs(
            *(twin, _bahtnet_objective(TORCH_DEVICE), lambda params: Lion(params, 4e-4)),
            *(examples, batch_size, options.compile_peers),
        )
        work = f"BAHTNet train step, {batch_size} of {shape[0]}x{shape[1]}"
        yield from race(work, jobs, items=steps, item="step", at_least=0.4 if ON_CPU else None)


def _distance(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> float:
    a, b = (torch.cat([side[name].flatten() for name in theirs]) for side in (ours, theirs))
    return float((a - b).norm() / b.norm())


def gradients(_: argparse.Namespace) -> Iterator[Row]:
    """The full-size network in float64, where rounding cannot flip a ReLU and hide the answer."""
    x, labels = random_examples(2, (128, 216, 3))
    network, twin = models.build("bahtnet", x.shape[1:], CLASSES), bahtnet_twin.BAHTNet(CLASSES)
    copy_weights(network, twin)
    loss = losses.build("lmf", (1,) * CLASSES)

    def of_network(native: bool) -> dict[str, torch.Tensor]:
        network.set_attributes(Conv, native=native)
        graph, *state = nnx.split(network, nnx.Param, ...)

        def objective(params: nnx.State, stats: nnx.State, x: jax.Array) -> jax.Array:
            model = nnx.merge(graph, params, stats, copy=True)
            return loss(model(x).logits, labels).mean() + model.penalty()

        with jax.enable_x64():
            inputs = jax.tree.map(lambda array: np.asarray(array, np.float64), (*state, x))
            return as_torch(jax.jit(jax.grad(objective))(*inputs))

    batch = torch.from_numpy(x).double().permute(0, 3, 1, 2), torch.from_numpy(labels).long()
    _bahtnet_objective("cpu")(twin.double(), *batch).backward()
    references = {
        "lax.conv_general_dilated's": of_network(native=True),
        "the PyTorch twin's": {name: param.grad for name, param in twin.named_parameters()},
    }
    ours = of_network(native=False)
    for name, theirs in references.items():
        yield Row(
            "BAHTNet's gradient, relative distance",
            f"from {name}",
            _distance(ours, theirs),
            at_most=1e-6,
        )
