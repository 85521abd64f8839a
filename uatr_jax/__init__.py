"""Underwater target recognition in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from uatr_jax.errors import UatrError

if TYPE_CHECKING:
    from uatr_jax import frontends, losses, models
    from uatr_jax.config import load_config
    from uatr_jax.inference.model import load
    from uatr_jax.training.experiment import train_and_evaluate

__all__ = [
    "UatrError",
    "frontends",
    "load",
    "load_config",
    "losses",
    "models",
    "train_and_evaluate",
]

_HOMES = {
    "load": "inference.model",
    "load_config": "config",
    "train_and_evaluate": "training.experiment",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command's --help does not wait for JAX."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"uatr_jax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"uatr_jax.{name}")
    raise AttributeError(f"module 'uatr_jax' has no attribute {name!r}")
