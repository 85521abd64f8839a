"""Sets a network's weights from arrays that are named after its attributes."""

from collections.abc import Mapping

import jax
import numpy as np
from flax import nnx

from uatr_jax.errors import UatrError

Tensors = Mapping[str, np.ndarray]

_FIRST_KERNEL = "stem.conv.kernel"
_IN_PYTORCH = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class MisfitError(UatrError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The weights do not fit this network, at {name}.")
        self.name = name


def variables_of(network: nnx.Module) -> dict[str, nnx.Variable]:
    """Under their dotted paths. Random keys are left out, since they belong to a run's seed."""
    return {
        ".".join(map(str, path)): variable
        for path, variable in nnx.iter_graph(network)
        if isinstance(variable, nnx.Variable) and not isinstance(variable, nnx.RngState)
    }


def is_head(name: str) -> bool:
    return name.partition(".")[0] == "head"


def for_channels(kernel: np.ndarray, channels: int) -> np.ndarray:
    """A first convolution for another number of channels, with the same response to grey."""
    if kernel.shape[2] == channels:
        return kernel
    return np.repeat(kernel.sum(2, keepdims=True) / channels, channels, axis=2)


def in_flax_layout(weight: np.ndarray, rank: int) -> np.ndarray:
    """PyTorch's `[outputs, inputs, *taps]` as `[*taps, inputs, outputs]`, of `rank` axes."""
    if weight.ndim < 2:
        return weight
    if rank == 2:  # A dense layer may stand for a 1x1 convolution.
        weight = weight.reshape(len(weight), -1)
    return np.moveaxis(weight, (1, 0), (-2, -1))


def in_pytorch(name: str) -> str:
    """What a PyTorch twin with the same attributes calls the variable."""
    layer, dot, leaf = name.rpartition(".")
    return layer + dot + _IN_PYTORCH.get(leaf, leaf)


def from_pytorch(network: nnx.Module, tensors: Tensors) -> dict[str, np.ndarray]:
    """Renames the tensors of a PyTorch twin with the same attributes. Others stay as they are."""
    renamed = {name: own for name, own in tensors.items() if not name.endswith("_tracked")}
    for name, variable in variables_of(network).items():
        if (theirs := in_pytorch(name)) != name and theirs in renamed:
            renamed[name] = in_flax_layout(renamed.pop(theirs), variable.ndim)
    return renamed


def assign(network: nnx.Module, arrays: Tensors, *, head: bool, whole: bool) -> list[str]:
    """Sets every variable that `arrays` name, and gives the names of those that they lack.

    With `whole`, they may lack none. Nothing is set unless every array fits.
    """
    own = {name: one for name, one in variables_of(network).items() if head or not is_head(name)}
    given = {name: array for name, array in arrays.items() if head or not is_head(name)}
    if _FIRST_KERNEL in own.keys() & given.keys() and given[_FIRST_KERNEL].ndim == 4:
        given[_FIRST_KERNEL] = for_channels(given[_FIRST_KERNEL], own[_FIRST_KERNEL].shape[2])
    lacking = sorted(name for name in own.keys() - given.keys() if not name.endswith(".batches"))
    wrong = [name for name in given if name not in own or given[name].shape != own[name].shape]
    if misfits := sorted(wrong) + lacking * (whole or not given):
        raise MisfitError(misfits[0])
    for name, array in given.items():
        own[name].set_value(jax.device_put(np.asarray(array, own[name].dtype)))
    return lacking
