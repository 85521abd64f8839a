"""Checks the fast lowerings on the whole of BAHTNet."""

import argparse
from collections.abc import Iterator

import jax
import numpy as np
import torch
from flax import nnx

from benchmarks.epochs import random_examples
from benchmarks.measure import Row
from benchmarks.papers import CLASSES
from benchmarks.twins import bahtnet as bahtnet_twin
from benchmarks.twins.weights import as_torch, copy_weights
from uatr_jax import losses, models
from uatr_jax.models.bahtnet import BAHTNet


def _distance(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> float:
    a, b = (torch.cat([side[name].flatten() for name in theirs]) for side in (ours, theirs))
    return float((a - b).norm() / b.norm())


def gradients(_: argparse.Namespace) -> Iterator[Row]:
    """The full-size network in float64, where rounding cannot flip a ReLU and hide the answer."""
    x, labels = random_examples(2, (128, 216, 3))
    network, twin = models.build("bahtnet", x.shape[1:], CLASSES), bahtnet_twin.BAHTNet(CLASSES)
    copy_weights(network, twin)
    loss = losses.build("lmf", (1,) * CLASSES)

    def of_network(network: models.Network) -> dict[str, torch.Tensor]:
        graph, *state = nnx.split(network, nnx.Param, ...)

        def objective(params: nnx.State, stats: nnx.State, x: jax.Array) -> jax.Array:
            model = nnx.merge(graph, params, stats, copy=True)
            return loss(model(x).logits, labels).mean() + model.penalty()

        with jax.enable_x64():
            inputs = jax.tree.map(lambda array: np.asarray(array, np.float64), (*state, x))
            return as_torch(jax.jit(jax.grad(objective))(*inputs))

    batch = torch.from_numpy(x).double().permute(0, 3, 1, 2), torch.from_numpy(labels).long()
    bahtnet_twin.objective(twin.double(), *batch).backward()
    references = {
        "Flax's own": of_network(BAHTNet(x.shape[1:], CLASSES, rngs=nnx.Rngs(0))),
        "the PyTorch twin's": {name: param.grad for name, param in twin.named_parameters()},
    }
    ours = of_network(network)
    for name, theirs in references.items():
        yield Row(
            "BAHTNet's gradient, relative distance",
            f"from {name}",
            _distance(ours, theirs),
            at_most=1e-6,
        )
