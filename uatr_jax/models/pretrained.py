"""Published weights, from a safetensors file or the Hugging Face hub."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax.console import say
from uatr_jax.errors import UatrError
from uatr_jax.models.baselines.dinov2 import DINOv2
from uatr_jax.models.baselines.resnet import ResNet18
from uatr_jax.models.layers import InvertedResidual, SqueezeExcite

Tensors = Mapping[str, np.ndarray]
_Pairs = Iterator[tuple[nnx.Variable, str]]


def download(repository: str) -> Path:
    """Asks the hub only if the weights are not in its cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub  # Slow to import.

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
        say(f"Downloading {repository} from the Hugging Face hub.")
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client and its transport raise many kinds.
        cause = str(error).strip().partition("\n")[0][:200]
        raise UatrError(
            f"Cannot fetch {repository} from the Hugging Face hub: {cause}\nWithout a network, "
            "copy its model.safetensors here and give that file as --config.train.start_from."
        ) from error


def read(path: Path) -> Tensors:
    from safetensors import SafetensorError, numpy

    try:
        return numpy.load_file(path)
    except (SafetensorError, TypeError) as error:
        raise UatrError(f"{path} is not a safetensors file that can be read: {error}") from None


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


def for_channels(kernel: np.ndarray, channels: int) -> np.ndarray:
    """A first convolution for another number of channels, with the same response to grey."""
    if kernel.shape[2] == channels:
        return kernel
    return np.repeat(kernel.sum(2, keepdims=True) / channels, channels, axis=2)


def _misfit(origin: str, name: str) -> UatrError:
    return UatrError(f"The weights in {origin} do not fit this network, at {name}.")


def _load_dinov2(network: DINOv2, tensors: Tensors, origin: str) -> None:
    try:
        weights = network.published(tensors)
    except KeyError as missing:
        raise _misfit(origin, missing.args[0]) from None
    patch = weights["embed.kernel"]
    patch = for_channels(patch, network.embed.kernel.shape[0] // network.patch**2)
    weights["embed.kernel"] = patch.reshape(-1, patch.shape[-1])
    for path, variable in nnx.iter_graph(network):
        if (name := ".".join(map(str, path))) in weights:
            if weights[name].shape != variable.shape:
                raise _misfit(origin, name)
            variable[...] = jax.device_put(weights[name].astype(np.float32))


def load(network: Any, tensors: Tensors, origin: str) -> None:
    """Sets every weight but the head's."""
    (_load_dinov2 if isinstance(network, DINOv2) else load_timm)(network, tensors, origin)


def load_timm(network: Any, tensors: Tensors, origin: str, head: bool = False) -> None:
    """Sets every weight, but for the head's unless asked."""
    if isinstance(network, ResNet18):
        pairs, head_name = list(_resnet(network, _block_names(tensors))), "fc"
    elif any(isinstance(layer, InvertedResidual) for layer in getattr(network, "layers", ())):
        pairs, head_name = list(_inverted_residuals(network, _block_names(tensors))), "classifier"
    else:
        raise UatrError(
            "Published weights load into ResNet, EfficientNet, MobileNet V2, V3 and DINOv2."
        )
    pairs += _dense(network.head, head_name) if head else []

    unused = {name for name in tensors if not re.search(rf"^{head_name}\.|_tracked$", name)}
    for name in sorted(unused - {name for _, name in pairs}):
        raise _misfit(origin, name)
    for index, (variable, name) in enumerate(pairs):
        if name not in tensors:
            raise _misfit(origin, name)
        values = np.asarray(tensors[name], np.float32)
        if values.ndim == variable.ndim == 4:
            values = values.transpose(2, 3, 1, 0)
            values = values if index else for_channels(values, variable.shape[2])
        elif values.ndim > 1:
            values = values.reshape(len(values), -1).T
        if values.shape != variable.shape:
            raise _misfit(origin, name)
        variable[...] = jax.device_put(values)
