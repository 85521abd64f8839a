"""Carries weights from a Flax network to its twin."""

from typing import Any

import numpy as np
import torch
from flax import nnx

from uatr_jax.runs.checkpoints import by_name

_RENAMED = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
    "batches": "num_batches_tracked",
}


def as_torch(tree: Any) -> dict[str, torch.Tensor]:
    """Weights or their gradients, under the twin's names and in its layouts."""
    tensors = {}
    for name, array in by_name(tree).items():
        parent, _, leaf = name.rpartition(".")
        tensor = torch.tensor(np.asarray(array))
        if leaf == "kernel":
            tensor = tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T
        tensors[f"{parent}.{_RENAMED.get(leaf, leaf)}"] = tensor
    return tensors


def copy_weights(network: nnx.Module, twin: torch.nn.Module) -> None:
    twin.load_state_dict(as_torch(nnx.state(network)))
