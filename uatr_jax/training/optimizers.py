"""Optimisers and their schedules."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from uatr_jax.config import OptimizerSettings


def schedule(settings: OptimizerSettings, steps: int | Array) -> optax.Schedule:
    """Optax's own need a constant `steps`, so each length of run would be compiled anew."""
    warmup = jnp.floor(settings.warmup * steps + 1e-4)

    def rate(step: Any) -> Array:
        done = jnp.minimum((step - warmup) / (steps - warmup), 1)
        fall = jnp.cos(jnp.pi / 2 * done) ** 2 if settings.schedule == "cosine" else 1
        return settings.learning_rate * jnp.where(step < warmup, (step + 1) / (warmup + 1), fall)

    return rate


def build(settings: OptimizerSettings, steps: int | Array) -> optax.GradientTransformation:
    """Weight decay is as each method's authors have it: an L2 term in Adam, else decoupled."""
    rate = schedule(settings, steps)
    if settings.name == "lion":
        return optax.lion(rate, b1=settings.momentum, weight_decay=settings.weight_decay)
    if settings.name == "adamw":
        return optax.adamw(
            rate, settings.momentum, eps=settings.epsilon, weight_decay=settings.weight_decay
        )
    return optax.chain(
        optax.add_decayed_weights(settings.weight_decay),
        optax.adam(rate, b1=settings.momentum, eps=settings.epsilon),
    )
