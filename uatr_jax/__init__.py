"""Underwater target recognition in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from uatr_jax.errors import UatrError

if TYPE_CHECKING:
    from uatr_jax import frontends, losses, models, objectives, optimizers
    from uatr_jax.config import load_config
    from uatr_jax.data import transforms
    from uatr_jax.data.source import Source as Dataset
    from uatr_jax.inference.model import load
    from uatr_jax.networks import build_network
    from uatr_jax.ops.accelerate import accelerate
    from uatr_jax.recipe import register
    from uatr_jax.runtime import tune_process
    from uatr_jax.studies.audit import audit_dataset
    from uatr_jax.studies.summary import summarise
    from uatr_jax.studies.sweeping import run_sweep
    from uatr_jax.training.experiment import train_and_evaluate

__all__ = [
    "Dataset",
    "UatrError",
    "accelerate",
    "audit_dataset",
    "build_network",
    "frontends",
    "load",
    "load_config",
    "losses",
    "models",
    "objectives",
    "optimizers",
    "register",
    "run_sweep",
    "summarise",
    "train_and_evaluate",
    "transforms",
    "tune_process",
]

_HOMES = {
    "tune_process": "runtime",
    "accelerate": "ops.accelerate",
    "audit_dataset": "studies.audit",
    "build_network": "networks",
    "load": "inference.model",
    "load_config": "config",
    "register": "recipe",
    "run_sweep": "studies.sweeping",
    "summarise": "studies.summary",
    "train_and_evaluate": "training.experiment",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command's --help does not wait for JAX."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"uatr_jax.{_HOMES[name]}"), name)
    if name == "Dataset":
        return importlib.import_module("uatr_jax.data.source").Source
    if name == "transforms":
        return importlib.import_module("uatr_jax.data.transforms")
    if name in __all__:
        return importlib.import_module(f"uatr_jax.{name}")
    raise AttributeError(f"module 'uatr_jax' has no attribute {name!r}")
