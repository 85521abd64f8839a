"""Underwater target recognition in JAX."""

import pkgutil
from typing import TYPE_CHECKING, Any

from uatr_jax.errors import UatrError

if TYPE_CHECKING:
    from uatr_jax import frontends, losses, models, objectives, optimizers
    from uatr_jax.components.networks import build_network
    from uatr_jax.components.recipe import register
    from uatr_jax.config import load_config
    from uatr_jax.data import transforms
    from uatr_jax.data.dataset import Dataset
    from uatr_jax.inference.model import load
    from uatr_jax.ops.accelerate import accelerate
    from uatr_jax.runtime import tune_process
    from uatr_jax.studies.audit.checks import audit_dataset
    from uatr_jax.studies.compare.summary import summarise
    from uatr_jax.studies.sweep.running import run_sweep
    from uatr_jax.training.experiment import train_and_evaluate

__version__ = "0.2.0"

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
    "Dataset": "data.dataset:Dataset",
    "accelerate": "ops.accelerate:accelerate",
    "audit_dataset": "studies.audit.checks:audit_dataset",
    "build_network": "components.networks:build_network",
    "load": "inference.model:load",
    "load_config": "config:load_config",
    "register": "components.recipe:register",
    "run_sweep": "studies.sweep.running:run_sweep",
    "summarise": "studies.compare.summary:summarise",
    "train_and_evaluate": "training.experiment:train_and_evaluate",
    "transforms": "data.transforms:",
    "tune_process": "runtime:tune_process",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command's --help does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'uatr_jax' has no attribute {name!r}")
    return pkgutil.resolve_name(f"uatr_jax.{_HOMES.get(name, f'{name}:')}")
