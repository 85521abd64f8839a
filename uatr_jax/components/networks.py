"""A network with its initial weights: new, published, or those of a run."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flax import nnx

from uatr_jax import models, task
from uatr_jax.errors import UatrError
from uatr_jax.models import Network, pretrained, weights
from uatr_jax.models.weights import MisfitError, Tensors
from uatr_jax.process.console import count, say
from uatr_jax.runs import RunDir

HUB = "hf:"


def _backbones(network: Network) -> list[Network]:
    """The networks inside a user's own."""
    inside = (layer for path, layer in nnx.iter_modules(network) if path)
    return [layer for layer in inside if isinstance(layer, Network)]


def _repository(network: Network, origin: str) -> str:
    if origin.startswith(HUB):
        return origin.removeprefix(HUB)
    named = {one.hub_weights for one in (network, *_backbones(network))} - {""}
    if len(named) != 1:
        have = [name for name, kind in models.NETWORKS.choices.items() if kind.hub_weights]
        raise UatrError(
            f"start_from=pretrained is for these networks: {', '.join(have)}; and for one of your "
            "own that holds one of them, or names a repository as its hub_weights."
        )
    return named.pop()


def locate(network: Network, origin: str) -> Path | RunDir:
    """The safetensors file or the finished run that `origin` means."""
    if origin == "pretrained" or origin.startswith(HUB):
        return pretrained.download(_repository(network, origin))
    if (path := Path(origin).expanduser()).is_file():
        return path
    if not path.is_dir():
        raise UatrError(
            f"start_from is {origin!r}, which is not a run folder, a safetensors file, "
            f"pretrained or {HUB}OWNER/NAME."
        )
    run = RunDir(path)
    run.finished()
    if run.config()["model"]["name"] == task.PSO_DETECTOR:
        raise UatrError(f"{run.path} holds the PSO detector, which has no weights to start from.")
    return run


def _assign(network: Network, arrays_for: Callable[[Network], Tensors], head: bool) -> None:
    """To the network itself, or else to each backbone that they fit."""
    shipped = tuple(models.NETWORKS.choices[name] for name in models.NETWORKS.shipped)
    misfits, fitted = [], False
    for target in (network, *_backbones(network)):
        whole = any(type(target).__qualname__ == kind.__qualname__ for kind in shipped)
        try:
            own_head = head and target is network
            lacking = weights.assign(target, arrays_for(target), head=own_head, whole=whole)
        except MisfitError as misfit:
            misfits.append(misfit)
            continue
        if lacking:
            new = count(len(lacking), "array")
            say(f"Not among those weights, and so new: {new}, such as {lacking[0]}.")
        if target is network:
            return
        fitted = True
    if not fitted:
        raise misfits[-1]


def set_weights(network: Network, origin: Path | RunDir, head: bool = False) -> None:
    """Sets every weight, but for the head's unless asked."""
    try:
        if isinstance(origin, Path):
            tensors = pretrained.TensorFile(origin)
            _assign(network, lambda target: pretrained.renamed_for(target, tensors), head)
        else:
            stored = _network_arrays(origin)
            _assign(network, lambda _: stored, head)
    except MisfitError as misfit:
        if isinstance(origin, Path):
            raise UatrError(
                f"The weights in {origin} do not fit this network, at {misfit.name}."
            ) from None
        raise UatrError(
            f"The {origin.config()['model']['name']} in {origin.path} does not fit this network, "
            f"at {misfit.name}. Give both the same model.* keys and front end."
        ) from None


def _network_arrays(run: RunDir) -> Tensors:
    """Without the state of random generators, which `weights.variables_of` leaves out too."""
    named = {name.partition(".network.")[2]: array for name, array in run.best_arrays().items()}
    return {
        name: array
        for name, array in named.items()
        if name and not (name.endswith((".key", ".count")) and array.dtype.kind == "u")
    }


def build_network(
    name: str,
    input_shape: Sequence[int],
    num_classes: int,
    *,
    start_from: str | os.PathLike[str] = "",
    keep_head: bool = False,
    seed: int = 0,
    rngs: nnx.Rngs | None = None,
    **options: Any,
) -> Network:
    """Builds a network on the fast path, for a loop of your own or as a backbone.

    Args:
        name: any `model.name`, such as `"resnet18"`.
        input_shape: one example's shape, channels last.
        num_classes: how many logits it gives.
        start_from: `"pretrained"`, `"hf:OWNER/NAME"`, a safetensors file or a run folder. By
            default the weights are random.
        keep_head: whether the head comes from there too. It must then have as many classes.
        seed: decides the random weights.
        rngs: takes the place of `seed` inside another module's constructor.
        **options: the network's `model.*` keys.

    Returns:
        A Flax NNX module in training mode. Called on a batch that you have standardised, it
        gives `Outputs(logits, embedding)`.

    Example:
        >>> import numpy as np, uatr_jax
        >>> network = uatr_jax.build_network("small_cnn", (32, 48, 1), 4, width=16)
        >>> network(np.zeros((2, 32, 48, 1), np.float32)).logits.shape
        (2, 4)
    """
    shape = tuple(input_shape)
    models.NETWORKS.options(name)  # Refuses a name that it lacks.
    if (rank := models.NETWORKS.choices[name].input_rank) not in (None, len(shape)):
        axes = {1: "(values,)", 2: "(steps, channels)", 3: "(height, width, channels)"}[rank or 3]
        raise UatrError(f"{name} takes examples of shape {axes}, not {shape}.")
    network = models.build(name, shape, num_classes, seed if rngs is None else rngs, **options)
    if start_from:
        set_weights(network, locate(network, os.fspath(start_from)), keep_head)
    return network
