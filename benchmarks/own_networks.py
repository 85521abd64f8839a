"""Networks in plain Flax beside their PyTorch twins: in our trainer, and in a user's own loop."""

import argparse
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
import optax
import torch
from flax import nnx

import uatr_jax
from benchmarks import plain_flax
from benchmarks.epochs import Examples, our_epoch, random_examples
from benchmarks.measure import OURS, Row, race
from benchmarks.networks import ADAM, TORCH_ADAM
from benchmarks.papers import CLASSES
from benchmarks.peer_epochs import Peer
from benchmarks.twins import plain_flax as twins
from benchmarks.twins.training import cross_entropy
from benchmarks.twins.weights import as_torch
from uatr_jax import models

# Batches and shapes. Nothing was tuned on the second of each.
SIZES = {
    "Dense": ((16, (64, 108, 1)), (6, (128, 216, 3))),
    "Separable": ((16, (128, 216, 1)), (48, (48, 64, 3))),
    "Waveform": ((16, (32_000, 1)), (4, (110_248, 1))),
}
OWN_LOOP = f"{OURS}, in a loop of one's own"


def _twin_of(name: str, network: nnx.Module, channels: int) -> torch.nn.Module:
    twin, ours = getattr(twins, name)(channels, CLASSES), as_torch(nnx.state(network))
    theirs = twin.state_dict()
    twin.load_state_dict(
        theirs | {key: own.reshape(theirs[key].shape) for key, own in ours.items()}
    )
    return twin


def _own_loop(network: nnx.Module, examples: Examples) -> Callable[[], object]:
    """As Flax's tutorial has it, with one line added."""
    uatr_jax.accelerate(network)
    optimizer = nnx.Optimizer(network, optax.adam(1e-3), wrt=nnx.Param)

    def loss(network: nnx.Module, x: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(network(x), labels).mean()

    @nnx.jit
    def step(network: nnx.Module, optimizer: nnx.Optimizer, *batch: jax.Array) -> jax.Array:
        value, gradients = nnx.value_and_grad(loss)(network, *batch)
        optimizer.update(network, gradients)
        return value

    def run() -> None:
        step(network, optimizer, *examples)
        jax.block_until_ready(network.head.kernel[...])

    return run


def _contest(name: str, given: argparse.Namespace) -> Iterator[Row]:
    kind = getattr(plain_flax, name)
    for index, (batch_size, shape) in enumerate(SIZES[name][: given.sizes]):
        torch.compiler.reset()
        work = f"plain Flax, {name.lower()}: step, {batch_size} of {'x'.join(map(str, shape))}"
        examples = x, _ = random_examples(batch_size, shape)
        network = kind(shape, CLASSES, rngs=nnx.Rngs(0))
        twin = _twin_of(name, network, shape[-1])
        theirs = twin(
            torch.from_numpy(x).permute(0, 3, 1, 2) if x.ndim == 4 else torch.from_numpy(x)
        )
        ours = nnx.jit(lambda own, x: own(x))(uatr_jax.accelerate(nnx.clone(network)), x)
        gap = np.abs(ours - theirs.detach().numpy()).max() / np.abs(ours).max()
        yield Row(work, "logits less the twin's, relative", float(gap), at_most=1e-3)

        registered = models.as_network(kind)(shape, CLASSES, rngs=nnx.Rngs(0))
        jobs = {
            OURS: our_epoch(registered, "cross_entropy", ADAM, examples, batch_size),
            OWN_LOOP: _own_loop(network, examples),
        }
        peer = Peer(twin, cross_entropy, TORCH_ADAM)
        jobs |= peer.epochs(examples, batch_size, index < given.compiled_sizes)
        yield from race(work, jobs, items=1, item="step", at_least=1)


dense = functools.partial(_contest, "Dense")
separable = functools.partial(_contest, "Separable")
waveform = functools.partial(_contest, "Waveform")
