"""BatchNorm in training, made of passes over memory that are either kernels or plain JAX.

`terms` are each channel's mean, mean square, scale and bias.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.op import Op
from uatr_jax.ops.reference import Norm

ACTIVATIONS = ("identity", "relu", "silu", "relu6", "hard_swish", "exact_gelu")


def fits(
    settings: Norm, shape: tuple[int, ...], terms: Sequence[Array], plus: Array | None
) -> bool:
    """Whether an input of `shape` is normalised with nothing broadcast."""
    return (
        settings.activation in ACTIVATIONS
        and len(shape) > 0
        and all(term.shape == shape[-1:] for term in terms)
        and (plus is None or plus.shape == shape)
    )


def _fits_batch(settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None) -> bool:
    # JAX has forgotten an axis of `vmap` by the time that it differentiates a backward pass.
    of_devices = settings.axis_name in (None, *jax.sharding.get_abstract_mesh().manual_axes)
    return of_devices and fits(settings, x.shape, terms, plus)


def in_training(
    normalise: Callable[..., Array],
    gradient_sums: Callable[..., tuple[Array, Array, Array]],
    input_gradient: Callable[..., Array],
    *,
    in_kernels: bool,
) -> Op:
    """`reference.normalise_batch`. Its gradient takes two passes, where JAX's takes five sums."""

    def backward(settings: Norm, operands: Any, _: Any, dy: Array) -> Any:
        x, terms, plus = operands
        alone = plus is None
        dy, dbias, dscale = gradient_sums(settings, x, dy, terms, plus)
        sums = reference.shared(settings.axis_name, [dbias, dscale])
        if not alone:  # `dy` has now come through the activation.
            settings = dataclasses.replace(settings, activation="identity")
        # This accounts for how the moments depend on the input.
        dx = input_gradient(settings, x, dy, terms, sums, alone)
        unused = jnp.zeros_like(dbias)
        return dx, [unused, unused, dscale, dbias], None if alone else dy

    return Op(
        reference=reference.normalise_batch,
        settings=1,
        fits=_fits_batch,
        compute=normalise,
        backward=backward,
        in_kernels=in_kernels,
    )
