"""Each network beside its PyTorch twin: at its paper's size, then at one not tuned on."""

import argparse
import copy
import dataclasses
import functools
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import torch._inductor.config
from flax import nnx

from benchmarks import onnx_peer
from benchmarks.epochs import our_epoch, our_precisions, random_examples
from benchmarks.measure import OURS, OURS_IN_BFLOAT16, Row, peer_name, race, time_steps
from benchmarks.papers import CLASSES, Paper
from benchmarks.peer_epochs import TORCH_DEVICE, Peer, Way, ways
from benchmarks.tasks import Alone
from benchmarks.twins import bahtnet as bahtnet_twin
from benchmarks.twins import cnn_lstm as cnn_lstm_twin
from benchmarks.twins import mgfgnet as mgfgnet_twin
from benchmarks.twins import mobilevit as mobilevit_twin
from benchmarks.twins.training import Lion, Objective, cross_entropy, half_precision
from benchmarks.twins.weights import copy_weights
from uatr_jax import models
from uatr_jax.config import OptimizerSettings
from uatr_jax.ops import precision
from uatr_jax.studies.compare.cost import forward

ON_CPU = jax.default_backend() == "cpu"
ADAM = OptimizerSettings(name="adam", learning_rate=1e-3)
TORCH_ADAM = functools.partial(torch.optim.Adam, fused=True, capturable=TORCH_DEVICE == "cuda")
CM3F_SIZES = ((16, (128, 216, 3)), (40, (96, 130, 3)))
CONVOLUTIONAL_FLOORS = (1.3, 1)
# What each takes of a batch at once. One example at a time can be faster, as it stays in the cache.
ONNX_PEERS = {"onnxruntime": slice(None), "onnxruntime, singly": slice(1)}


@dataclasses.dataclass(frozen=True)
class Contest:
    """Calling it times training and inference at each size: a batch and one example's shape."""

    name: str
    sizes: tuple[tuple[int, tuple[int, ...]], ...]
    twin: Callable[[], torch.nn.Module] | None = None
    """By default timm's."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    loss: tuple[str, Objective] = ("cross_entropy", cross_entropy)
    optimizer: tuple[OptimizerSettings, Callable[..., Any]] = (ADAM, TORCH_ADAM)
    floors: tuple[float | None, float | None] = (None, None)
    """On CPU, for training and inference."""

    def pair(self, shape: tuple[int, ...]) -> tuple[models.Network, torch.nn.Module]:
        network = models.build(self.name, shape, CLASSES, **self.options)
        if self.twin is None:
            from benchmarks.twins.timm_models import twin_of

            return network, twin_of(self.name, network)
        copy_weights(network, twin := self.twin())
        return network, twin

    def __call__(self, given: argparse.Namespace) -> Iterator[Row]:
        floors = self.floors if ON_CPU else (2, None)
        for index, (batch_size, shape) in enumerate(self.sizes[: given.sizes]):
            torch.compiler.reset()  # Or it gives up on a function that it has compiled too often.
            steps = 1 if ON_CPU and len(shape) > 1 else 62
            examples, compiling = (
                random_examples(steps * batch_size, shape),
                index < given.compiled_sizes,
            )
            network, twin = self.pair(shape)
            options = "".join(f", {key}={value}" for key, value in self.options.items())
            size = f"{batch_size} of {'x'.join(map(str, shape[:2]))}{options}"

            jobs = _inference(network, twin, examples[0][:batch_size], steps, compiling)
            work = f"{self.name} inference, {size}"
            yield from race(work, jobs, items=steps, item="batch", at_least=floors[1])
            yield from _errors(work, jobs)

            task = self.loss[0], self.optimizer[0], examples, batch_size
            jobs = {
                name: our_epoch(_own_copy(network), *task, wanted)
                for name, wanted in our_precisions().items()
            }
            peer = Peer(twin, self.loss[1], self.optimizer[1])
            jobs |= peer.epochs(examples, batch_size, compiling)
            work = f"{self.name} train step, {size}"
            yield from race(work, jobs, items=steps, item="step", rounds=5, at_least=floors[0])


def _own_copy(network: models.Network) -> models.Network:
    """With arrays of its own, since a train step donates them."""
    graph, state = nnx.split(network)
    return nnx.merge(graph, jax.device_put(state, may_alias=False))


def _errors(work: str, jobs: dict[str, Callable[[], np.ndarray]]) -> Iterator[Row]:
    """Of logits, from those of the peers that were not asked for bfloat16."""
    theirs = np.stack([jobs[name]() for name in ("PyTorch", *ONNX_PEERS) if name in jobs])
    for name, figure, most in (
        (OURS, "logits less the peers', relative", 1e-3 if ON_CPU else 0.1),
        (OURS_IN_BFLOAT16, "that error in bfloat16", 0.1),
        (peer_name(compiled=False, bfloat16=True), "PyTorch's error in bfloat16", None),
    ):
        if name in jobs:
            gap = np.abs(jobs[name]() - theirs).max() / np.abs(theirs).max()
            yield Row(work, figure, gap, at_most=most)


def _our_inference(
    network: models.Network, x: np.ndarray, calls: int, wanted: str
) -> Callable[[], np.ndarray]:
    ours, arrays = forward(network, wanted)
    batch = jax.device_put(x).astype(precision.of_activations(precision.choose(wanted)))
    return lambda: np.asarray([ours(arrays, batch) for _ in range(calls)][-1])


def _inference(
    network: models.Network, twin: torch.nn.Module, x: np.ndarray, calls: int, compiling: bool
) -> dict[str, Callable[[], np.ndarray]]:
    """Jobs that give the logits. Compiled, the twin's BatchNorm is folded too."""
    twin = copy.deepcopy(twin).to(TORCH_DEVICE, memory_format=torch.channels_last).eval()
    theirs = torch.from_numpy(x).to(TORCH_DEVICE)
    theirs = theirs.permute(0, 3, 1, 2) if x.ndim == 4 else theirs

    @torch.no_grad()
    @torch._inductor.config.patch(freezing=True)
    def run(model: Any, way: Way) -> np.ndarray:
        with half_precision(TORCH_DEVICE, way.bfloat16):
            return [model(theirs) for _ in range(calls)][-1].float().cpu().numpy()

    jobs = {
        name: _our_inference(network, x, calls, wanted) for name, wanted in our_precisions().items()
    }
    for way in ways(compiling):
        model = torch.compile(twin, dynamic=False) if way.compiled else twin
        jobs[peer_name(*way)] = functools.partial(run, model, way)
    if TORCH_DEVICE == "cpu":
        inputs = theirs.contiguous().numpy()
        jobs |= {name: _in_onnx(twin, inputs, part, calls) for name, part in ONNX_PEERS.items()}
    return jobs


def _in_onnx(
    twin: torch.nn.Module, x: np.ndarray, part: slice, calls: int
) -> Callable[[], np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "twin.onnx")
        onnx_peer.export(twin, x[part], path)
        logits = onnx_peer.load(path)
    return lambda: [logits(x) for _ in range(calls)][-1]


bahtnet = Contest(
    "bahtnet",
    CM3F_SIZES,
    functools.partial(bahtnet_twin.BAHTNet, CLASSES),
    loss=("lmf", bahtnet_twin.objective),
    optimizer=(OptimizerSettings(), functools.partial(Lion, lr=4e-4)),
    floors=CONVOLUTIONAL_FLOORS,
)
mgfgnet = Contest(
    "mgfgnet",
    # On CPU the first batch is an eighth of the paper's.
    ((4 if ON_CPU else 32, (480, 640, 3)), (8, (160, 224, 3))),
    functools.partial(mgfgnet_twin.MGFGNet, CLASSES),
    loss=("taylor_mce", lambda twin, x, y: mgfgnet_twin.taylor_mce(twin(x), y)),
    floors=CONVOLUTIONAL_FLOORS,
)
mobilevit = Contest(
    "mobilevit",
    ((8, (224, 224, 3)), (24, (80, 80, 3))),
    functools.partial(mobilevit_twin.MobileViT, CLASSES),
    floors=CONVOLUTIONAL_FLOORS,
)
resnet18 = Contest("resnet18", CM3F_SIZES, floors=(0.9, None))
efficientnet_b0 = Contest("efficientnet_b0", CM3F_SIZES)
densenet121 = Contest("densenet121", CM3F_SIZES)


def _cnn_lstm(activation: str, *batches: int) -> Contest:
    return Contest(
        "cnn_lstm",
        tuple((batch_size, (192,)) for batch_size in batches),
        functools.partial(cnn_lstm_twin.CNNLSTM, CLASSES, activation),
        {"activation": activation},
        floors=(2, 1) if activation == "sigmoid" else (None, None),
    )


PAPERS = {one.name: one for one in (bahtnet, mgfgnet, mobilevit, _cnn_lstm("sigmoid", 64, 200))}


def cnn_lstm(given: argparse.Namespace) -> Iterator[Row]:
    """With tanh, which is not the paper's, PyTorch can use its fused LSTM."""
    yield from PAPERS["cnn_lstm"](given)
    yield from _cnn_lstm("tanh", 64)(given)


def time_twin(alone: Alone, work: str, name: str, tiny: bool, compiling: bool) -> Iterator[Row]:
    """The peer's side of `epochs.time_paper`. Uncompiled first, since compiling takes minutes."""
    if not tiny and TORCH_DEVICE != "cuda":
        raise RuntimeError("This PyTorch cannot use the GPU. Install a build for its CUDA.")
    paper, contest = Paper.named(name, tiny), PAPERS[name]
    batch_size, steps = paper.settings.train.batch_size, paper.steps_to_time
    peer = Peer(contest.pair(paper.shape)[1], contest.loss[1], contest.optimizer[1])
    examples, graphed = random_examples(steps * batch_size, paper.shape), TORCH_DEVICE == "cuda"
    for compiled in (False, True) if compiling else (False,):
        start = time.perf_counter()
        epoch = peer.epoch(examples, batch_size, Way(compiled, graphed))
        yield time_steps(work, peer_name(compiled, graphed), epoch, steps, start, alone)
        del epoch  # A CUDA graph holds all its activations.
        gc.collect()
        torch.cuda.empty_cache()
