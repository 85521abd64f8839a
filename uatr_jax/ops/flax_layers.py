"""What Flax's norms and attention do in an accelerated module. Rare options keep Flax's code."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from uatr_jax.ops import attention, marks, norm, reference, rewrite
from uatr_jax.ops.reference import Norm


def _is_over_channels(layer: Any, x: Any, *axes: Any) -> bool:
    """Whether `x` is an ordinary array, with the layer's channels on its last axis."""
    return (
        rewrite.is_tracing()
        and jnp.issubdtype(x.dtype, jnp.floating)
        and x.size > 0
        and x.shape[-1:] == (layer.num_features,)
        and all(np.ravel(axis).tolist() in ([-1], [x.ndim - 1]) for axis in axes)
        and layer.axis_index_groups is None
        and isinstance(layer.epsilon, int | float)
    )


def _operands(layer: Any, x: Array) -> tuple[Array, Array, Array]:
    """`x` in the type that Flax computes in, the scale and the bias."""
    given = [None if own is None else own[...] for own in (layer.scale, layer.bias)]
    kind = layer.dtype or jnp.result_type(x, *(own for own in given if own is not None))
    scale, bias = (
        jnp.full(layer.num_features, neutral, np.float32) if own is None else own
        for own, neutral in zip(given, (1, 0), strict=True)
    )
    return jnp.asarray(x, kind), scale, bias


@jax.jit  # Layers of one width are traced once.
def _moved(momentum: Array, running: list[Array], statistics: list[Array]) -> list[Array]:
    mean, square, remembered = statistics
    batch = remembered, reference.variance(mean, square)
    return [
        (momentum * old + (1 - momentum) * new).astype(old.dtype)
        for old, new in zip(running, batch, strict=True)
    ]


class BatchNorm(nnx.BatchNorm):
    def __call__(  # type: ignore[override]
        self, x: Array, use_running_average: bool | None = None, *, mask: Array | None = None
    ) -> Array:
        at_rest = self.use_running_average if use_running_average is None else use_running_average
        if (
            at_rest is None
            or mask is not None
            or not self.use_fast_variance
            or not _is_over_channels(self, x, self.axis)
            or jax.typeof(x).manual_axis_type.varying  # The marks do not track that.
        ):
            return super().__call__(x, use_running_average, mask=mask)
        x, scale, bias = _operands(self, x)
        settings = Norm(epsilon=self.epsilon, axis_name=None if at_rest else self.axis_name)
        running = [self.mean[...], self.var[...]]
        if at_rest:
            return marks.normalise.bind(x, *running, scale, bias, settings=settings, by_batch=False)
        x, *statistics = marks.statistics.bind(x, axis_name=self.axis_name)
        mean, var = _moved(self.momentum, running, statistics)
        # Assigning to `[...]` searches the whole trace so far.
        self.mean.set_value(mean)
        self.var.set_value(var)
        terms = *statistics[:2], scale, bias
        return marks.normalise.bind(x, *terms, settings=settings, by_batch=True)


class LayerNorm(nnx.LayerNorm):
    def __call__(self, x: Array, *, mask: Array | None = None) -> Array:
        if (
            mask is not None
            or self.axis_name is not None
            or not _is_over_channels(self, x, self.reduction_axes, self.feature_axes)
        ):
            return super().__call__(x, mask=mask)
        return norm.layer_norm(self.epsilon, *_operands(self, x))


def dot_product_attention(query: Array, key: Array, value: Array, **options: Any) -> Array:
    """`nnx.dot_product_attention`, as `nnx.MultiHeadAttention` calls it."""
    drops = options.get("dropout_rate") and not options.get("deterministic")
    ordinary = (
        not drops
        and not options.get("is_causal")
        and all(options.get(name) is None for name in ("bias", "mask", "module", "precision"))
        and query.ndim == key.ndim == 4
        and key.shape == value.shape == (len(query), key.shape[1], *query.shape[2:])
    )
    if not ordinary:
        return nnx.dot_product_attention(query, key, value, **options)
    kind = options.get("dtype") or jnp.result_type(query, key, value)
    tokens = (jax.lax.collapse(part.astype(kind), 2) for part in (query, key, value))
    return attention.attend(query.shape[2], *tokens).reshape(query.shape)
