"""Each paper's network beside its PyTorch twin: at the paper's size, then at one not tuned on."""

import argparse
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
import torch
from flax import nnx

from benchmarks.epochs import (
    CLASSES,
    ON_CPU,
    TORCH_DEVICE,
    our_epoch,
    random_examples,
    torch_epochs,
)
from benchmarks.measure import OURS, Row, race
from benchmarks.twins import bahtnet as bahtnet_twin
from benchmarks.twins import cnn_lstm as cnn_lstm_twin
from benchmarks.twins import mgfgnet as mgfgnet_twin
from benchmarks.twins import mobilevit as mobilevit_twin
from benchmarks.twins.training import Lion, Objective
from benchmarks.twins.weights import copy_weights
from uatr_jax import models, runtime
from uatr_jax.config import OptimizerSettings

ADAM = OptimizerSettings(name="adam", learning_rate=1e-3)
TORCH_ADAM = functools.partial(torch.optim.Adam, fused=True, capturable=TORCH_DEVICE == "cuda")


def bahtnet_objective(device: str) -> Objective:
    margins = torch.full((CLASSES,), 0.5, device=device)
    return lambda twin, x, y: bahtnet_twin.lmf(twin(x), y, margins) + twin.penalty()


def bahtnet(options: argparse.Namespace) -> Iterator[Row]:
    for batch_size, shape in ((16, (128, 216, 3)), (40, (96, 130, 3)))[: options.sizes]:
        steps = 3 if ON_CPU else 96
        examples = random_examples(steps * batch_size, shape)
        network, twin = models.build("bahtnet", shape, CLASSES), bahtnet_twin.BAHTNet(CLASSES)
        copy_weights(network, twin)
        jobs = {OURS: our_epoch(network, "lmf", OptimizerSettings(), examples, batch_size)}
        jobs |= torch_epochs(
            *(twin, bahtnet_objective(TORCH_DEVICE), lambda params: Lion(params, 4e-4)),
            *(examples, batch_size, options.compile_peers),
        )
        work = f"BAHTNet train step, {batch_size} of {shape[0]}x{shape[1]}"
        yield from race(work, jobs, items=steps, item="step", at_least=0.4 if ON_CPU else None)


def cnn_lstm(options: argparse.Namespace) -> Iterator[Row]:
    """The paper's 3,920 examples, to a whole batch. With tanh, PyTorch can use its fused LSTM."""
    cases = [("sigmoid", 64, 62), ("tanh", 64, 62), ("sigmoid", 200, 45)]
    for activation, batch_size, steps in cases[: options.sizes + 1]:
        examples = random_examples(steps * batch_size, (192,))
        network = models.build("cnn_lstm", (192,), CLASSES, activation=activation)
        twin = cnn_lstm_twin.CNNLSTM(CLASSES, activation)
        twin.copy_weights(network)
        jobs = {OURS: our_epoch(network, "cross_entropy", ADAM, examples, batch_size)}
        jobs |= torch_epochs(
            twin,
            lambda twin, x, y: torch.nn.functional.cross_entropy(twin(x), y),
            *(TORCH_ADAM, examples, batch_size, options.compile_peers),
        )
        work = f"CNN-LSTM epoch, {activation}, {steps} batches of {batch_size}"
        yield from race(
            work, jobs, items=1, item="epoch", at_least=2 if activation == "sigmoid" else None
        )


def mobilevit(options: argparse.Namespace) -> Iterator[Row]:
    cases = [(True, 8, 224), (False, 8, 224), (True, 24, 80)]
    for improved, batch_size, side in cases[: options.sizes + 1]:
        steps, shape = 1 if ON_CPU else 64, (side, side, 3)
        examples, flags = (
            random_examples(steps * batch_size, shape),
            dict(skips=improved, res2net=improved),
        )
        network = models.build("mobilevit", shape, CLASSES, **flags)
        copy_weights(network, twin := mobilevit_twin.MobileViT(CLASSES, **flags))
        jobs = {OURS: our_epoch(network, "cross_entropy", ADAM, examples, batch_size)}
        jobs |= torch_epochs(
            twin,
            lambda twin, x, y: torch.nn.functional.cross_entropy(twin(x), y),
            *(TORCH_ADAM, examples, batch_size, options.compile_peers),
        )
        kind = "Improved" if improved else "Plain"
        work = f"{kind} MobileViT-XS step, {batch_size} of {side}x{side}"
        yield from race(
            work, jobs, items=steps, item="step", rounds=5, at_least=0.5 if ON_CPU else None
        )


def _inference(name: str, x: np.ndarray) -> Callable[[], object]:
    network = models.build(name, x.shape[1:], CLASSES)
    network.eval()
    graph, state = nnx.split(network)
    forward = jax.jit(
        lambda state, x: nnx.merge(graph, state)(x).logits,
        compiler_options=runtime.compiler_options(),
    )
    batch = jax.device_put(x).astype(runtime.choose_precision("auto"))
    return lambda: jax.block_until_ready(forward(state, batch))


def mgfgnet(options: argparse.Namespace) -> Iterator[Row]:
    """On CPU the batches are an eighth of the paper's."""
    for batch_size, shape in ((32, (480, 640, 3)), (64, (160, 224, 3)))[: options.sizes]:
        batch_size, steps = (batch_size // 8, 1) if ON_CPU else (batch_size, 8)
        examples = random_examples(steps * batch_size, shape)
        size = f"{batch_size} of {shape[1]}x{shape[0]}"
        networks = {name: models.build(name, shape, CLASSES) for name in ("mgfgnet", "resnet18")}
        copy_weights(networks["mgfgnet"], twin := mgfgnet_twin.MGFGNet(CLASSES))
        ours, resnet = (
            our_epoch(one, "taylor_mce", ADAM, examples, batch_size) for one in networks.values()
        )
        twins = torch_epochs(
            twin,
            lambda twin, x, y: mgfgnet_twin.taylor_mce(twin(x), y),
            *(TORCH_ADAM, examples, batch_size, options.compile_peers),
        )
        for peers in (twins, {"our ResNet18": resnet}):
            yield from race(
                f"MGFGNet train step, {size}",
                {OURS: ours} | peers,
                items=steps,
                item="step",
                rounds=5,
            )
        x = examples[0][:batch_size]
        jobs = {OURS: _inference("mgfgnet", x), "our ResNet18": _inference("resnet18", x)}
        yield from race(f"MGFGNet inference, {size}", jobs, items=batch_size, item="picture")
