"""A network as one ONNX file, checked under onnxruntime before it is written."""

import contextlib
import importlib.util
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from uatr_jax import ops, runtime
from uatr_jax.errors import UatrError
from uatr_jax.inference.card import Card
from uatr_jax.inference.differentiable import as_read
from uatr_jax.inference.restoring import Restored
from uatr_jax.io import files
from uatr_jax.process import side_effects
from uatr_jax.runs import RunDir

OPSET, TOLERANCE = 21, 1e-3
INPUTS = {"audio": "waveform", "image": "image", "features": "features"}


Results = Sequence[Any]


class Exportable(NamedTuple):
    card: Card
    arrays: list[Any]
    function: Callable[[list[Any], jax.Array], Results]
    """`(arrays, batch) -> results`, each with a row for each example."""
    names: Sequence[str]
    """Of the results."""
    facts: Mapping[str, Any]
    """For the file's metadata, beside those of the card."""
    gap: Callable[[Results, Results], float]
    """How far onnxruntime's results are from JAX's."""


def _classifier_gap(ours: Results, theirs: Results) -> float:
    (scores, novelty), (their_scores, their_novelty) = ours, theirs
    # Novelty has no upper bound, and is a hundredth as fine.
    relative = np.abs(their_novelty - novelty) / np.maximum(novelty, 1) / 100
    return float(np.append(np.abs(their_scores - scores), relative).max())


def of_classifier(run: RunDir) -> Exportable:
    restored = Restored(run, precision="float32")
    return Exportable(
        restored.card,
        restored.arrays,
        lambda arrays, batch: restored.score(arrays, batch)[:2],
        ("scores", "novelty"),
        {"calibrated": restored.card.calibrated, "multi_label": restored.card.multi_label},
        _classifier_gap,
    )


def _one_example(network: Exportable) -> tuple[Any, list[tuple[int, ...]]]:
    """The graph, and the shapes of its results.

    jax2onnx patches JAX's functions as it traces, so it is given a finished trace to replay.
    """
    import onnx_ir
    from jax2onnx import to_onnx
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    arrays = jax.device_put(network.arrays)

    def score(example: jax.Array) -> list[jax.Array]:
        return [own[0] for own in network.function(arrays, as_read(network.card, example[None]))]

    shape = tuple(network.card.input_shape)
    with ops.portable():
        traced = jax.make_jaxpr(score)(jax.ShapeDtypeStruct(shape, np.float32))
    replay = jaxpr_as_fun(traced)
    model = to_onnx(lambda example: tuple(replay(example)), [shape], opset=OPSET)
    # Or onnxruntime would warn of each constant that is left over.
    cleaned = onnx_ir.to_proto(RemoveUnusedNodesPass()(onnx_ir.from_proto(model)).model)
    return cleaned, [result.shape for result in traced.out_avals]


def _batched(network: Exportable) -> Any:
    """Scans the graph of one example along a first axis of any length."""
    from onnx import TensorProto, helper

    def tensor(name: str, shape: Sequence[int]) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    (model, shapes), card = _one_example(network), network.card
    name, outputs = INPUTS[card.medium], list(map(tensor, network.names, shapes))
    scan = helper.make_node("Scan", [name], network.names, body=model.graph, num_scan_inputs=1)
    model.graph.CopyFrom(
        helper.make_graph([scan], "uatr-jax", [tensor(name, card.input_shape)], outputs)
    )
    model.producer_name = "uatr-jax"
    facts = {"classes": card.classes, **card.reading, **network.facts, "simulated": card.simulated}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model


def _probes(card: Card) -> np.ndarray:
    """Noise of several colours and levels, with a tone or a bright bar in it."""
    rng, shape = np.random.default_rng(0), card.input_shape
    noise = rng.standard_normal((6, *shape))
    if card.medium == "features":
        return noise.astype(np.float32)
    if card.medium == "image":
        noise[::2, shape[0] // 3 : shape[0] // 2, shape[1] // 4 : -shape[1] // 4] += 4
        return (0.3 + 0.1 * noise).clip(0, 1).astype(np.float32)
    spectra = np.fft.rfft(noise)
    tilted = np.fft.irfft(
        spectra * (20.0 + np.arange(spectra.shape[1])) ** -rng.uniform(0, 0.8, (6, 1)), shape[0]
    )
    tones = np.sin(np.arange(shape[0]) * rng.uniform(0.02, 1, (6, 1)))
    waves = (tilted / tilted.std(1, keepdims=True) + 0.5 * tones) * np.geomspace(0.003, 0.2, 6)[
        :, None
    ]
    return (waves - waves.mean(1, keepdims=True)).astype(np.float32)


def _difference(serialised: bytes, network: Exportable) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])
    probes = _probes(network.card)
    with jax.default_matmul_precision("highest"):
        ours = jax.device_get(jax.jit(network.function)(network.arrays, probes))
    return network.gap(ours, session.run(None, {INPUTS[network.card.medium]: probes}))


@contextlib.contextmanager
def _converting() -> Iterator[None]:
    """Importing jax2onnx reseeds NumPy, and replaces `jnp.cumsum` by one with other arguments."""
    cumsum = jnp.cumsum
    try:
        with side_effects.undone(), runtime.environment(ORT_DISABLE_TELEMETRY="1"):
            yield
    finally:
        jnp.cumsum = cumsum


def export(network: Exportable, output: Path) -> float:
    if not importlib.util.find_spec("jax2onnx"):
        raise UatrError("Exporting needs the onnx extra: pip install 'uatr-jax[onnx]'")
    with _converting():
        serialised = _batched(network).SerializeToString()
        difference = _difference(serialised, network)
    if not difference <= TOLERANCE:
        raise UatrError(
            f"Under onnxruntime the scores differ from JAX's by {difference:.2g}, more than "
            f"{TOLERANCE:g}, so {output} was not written."
        )
    with files.replacing(output) as partial:
        partial.write_bytes(serialised)
    return difference
