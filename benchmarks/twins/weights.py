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
            tensor = tensor.movedim((-1, -2), (0, 1))
        tensors[f"{parent}.{_RENAMED.get(leaf, leaf)}".lstrip(".")] = tensor
    return tensors


def _for_cnn_lstm(ours: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    weights = {
        "lstm.weight_ih_l0": ours["lstm.input.weight"],
        "lstm.weight_hh_l0": ours["lstm.recurrent"].T,
        "lstm.bias_ih_l0": ours["lstm.input.bias"],
        "lstm.bias_hh_l0": torch.tensor([0.0, 1, 0, 0]).repeat_interleave(32),
        "head.1.weight": ours["head.weight"],
        "head.1.bias": ours["head.bias"],
    }
    for index in (0, 1):
        for name in ("weight", "bias"):
            weights[f"convs.{3 * index}.{name}"] = ours[f"convs.{index}.{name}"]
    return weights


def copy_weights(network: nnx.Module, twin: torch.nn.Module) -> None:
    ours = as_torch(nnx.state(network))
    twin.load_state_dict(_for_cnn_lstm(ours) if hasattr(twin, "lstm") else ours)
