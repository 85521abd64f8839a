"""Which of timm's tensors is which weight, for ResNets and networks of inverted residuals."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from flax import nnx

from uatr_jax.models import weights
from uatr_jax.models.baselines.resnet import ResNet18
from uatr_jax.models.layers import InvertedResidual, SqueezeExcite
from uatr_jax.models.weights import MisfitError, Tensors

_Pairs = Iterator[tuple[nnx.Variable, str]]


def _conv_norm(layer: Any, conv: str, norm: str) -> _Pairs:
    yield layer.conv.kernel, f"{conv}.weight"
    theirs = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
    yield from ((getattr(layer.norm, own), f"{norm}.{name}") for own, name in theirs.items())


def _dense(layer: Any, name: str) -> _Pairs:
    yield from ((layer.kernel, f"{name}.weight"), (layer.bias, f"{name}.bias"))


def _block_names(tensors: Tensors) -> Iterator[str]:
    """In order. Once they run out, a name that the file lacks."""
    found = (re.match(r"(?:layer|blocks\.)(\d+)\.(\d+)\.", name) for name in tensors)
    places = {(int(match[1]), int(match[2])): match[0] for match in found if match}
    yield from (places[place] for place in sorted(places))
    while True:
        yield "one more block, "


def _resnet(network: Any, blocks: Iterator[str]) -> _Pairs:
    yield from _conv_norm(network.stem, "conv1", "bn1")
    for block, at in zip(network.blocks, blocks, strict=False):
        for number, name in enumerate(("first", "second", "third"), 1):
            if hasattr(block, name):
                yield from _conv_norm(getattr(block, name), f"{at}conv{number}", f"{at}bn{number}")
        if getattr(block, "shortcut", None):
            yield from _conv_norm(block.shortcut, f"{at}downsample.0", f"{at}downsample.1")


def _inverted_residuals(network: Any, blocks: Iterator[str]) -> _Pairs:
    stem, *middle, last = network.layers
    yield from _conv_norm(stem, "conv_stem", "bn1")
    for block, at in zip(middle, blocks, strict=False):
        layers = filter(None, (block.expand, block.depthwise, block.project))
        names = ("pw", "dw", "pwl") if block.expand else ("dw", "pw")
        for number, (layer, name) in enumerate(zip(layers, names, strict=True), 1):
            yield from _conv_norm(layer, f"{at}conv_{name}", f"{at}bn{number}")
        if isinstance(block.gate, SqueezeExcite):
            yield from _dense(block.gate.squeeze, f"{at}se.conv_reduce")
            yield from _dense(block.gate.excite, f"{at}se.conv_expand")
    if hasattr(network, "widen"):
        at = next(blocks)
        yield from _conv_norm(last, f"{at}conv", f"{at}bn1")
        yield from _dense(network.widen, "conv_head")
    else:
        yield from _conv_norm(last, "conv_head", "bn2")


def knows(network: nnx.Module) -> bool:
    layers = getattr(network, "layers", ())
    return isinstance(network, ResNet18) or any(isinstance(one, InvertedResidual) for one in layers)


def renamed_for(network: Any, tensors: Tensors) -> dict[str, np.ndarray]:
    if isinstance(network, ResNet18):
        pairs, head = list(_resnet(network, _block_names(tensors))), "fc"
    else:
        pairs, head = list(_inverted_residuals(network, _block_names(tensors))), "classifier"
    wanted = {name for _, name in pairs}
    found = {name for name in tensors if not re.search(rf"^{head}\.|_tracked$", name)}
    if misfits := sorted(found - wanted) + [name for _, name in pairs if name not in found]:
        raise MisfitError(misfits[0])
    if f"{head}.weight" in tensors and isinstance(network.head, nnx.Linear):
        pairs += _dense(network.head, head)

    names = {id(variable): name for name, variable in weights.variables_of(network).items()}
    arrays = {
        names[id(variable)]: weights.in_flax_layout(tensors[name], variable.ndim)
        for variable, name in pairs
    }
    first, _ = pairs[0]
    arrays[names[id(first)]] = weights.for_channels(arrays[names[id(first)]], first.shape[2])
    return arrays
