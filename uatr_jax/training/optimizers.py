"""Optimisers and their schedules."""

import optax

from uatr_jax.config import OptimizerSettings


def schedule(settings: OptimizerSettings, steps: int) -> optax.Schedule:
    peak, warmup = settings.learning_rate, int(settings.warmup * steps)
    main = (
        optax.cosine_decay_schedule(peak, steps - warmup)
        if settings.schedule == "cosine"
        else optax.constant_schedule(peak)
    )
    rise = optax.linear_schedule(peak / (warmup + 1), peak, warmup)
    return optax.join_schedules([rise, main], [warmup])


def build(settings: OptimizerSettings, steps: int) -> optax.GradientTransformation:
    """Weight decay is as each method's authors have it: decoupled in Lion, an L2 term in Adam."""
    rate = schedule(settings, steps)
    if settings.name == "lion":
        return optax.lion(rate, b1=settings.momentum, weight_decay=settings.weight_decay)
    return optax.chain(
        optax.add_decayed_weights(settings.weight_decay),
        optax.adam(rate, b1=settings.momentum, eps=settings.epsilon),
    )
