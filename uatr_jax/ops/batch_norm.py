"""BatchNorm in training, made of passes over memory that are either kernels or plain JAX.

`terms` are each channel's mean, mean square, scale and bias.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.op import Op

ACTIVATIONS = ("identity", "relu", "silu", "relu6", "hard_swish")


def fits(
    activation: str, shape: tuple[int, ...], terms: Sequence[Array], plus: Array | None
) -> bool:
    """Whether an input of `shape` is normalised with nothing broadcast."""
    return (
        activation in ACTIVATIONS
        and len(shape) > 0
        and all(term.shape == shape[-1:] for term in terms)
        and (plus is None or plus.shape == shape)
    )


def _fits_batch(
    axis_name: str | None, activation: str, x: Array, terms: Sequence[Array], plus: Array | None
) -> bool:
    # JAX has forgotten an axis of `vmap` by the time that it differentiates a backward pass.
    of_devices = not axis_name or axis_name in jax.sharding.get_abstract_mesh().manual_axes
    return of_devices and fits(activation, x.shape, terms, plus)


def in_training(
    normalise: Callable[..., Array],
    gradient_sums: Callable[..., tuple[Array, Array, Array]],
    input_gradient: Callable[..., Array],
    *,
    in_kernels: bool,
) -> Op:
    """`reference.normalise_batch`. Its gradient takes two passes, where JAX's takes five sums."""

    def backward(axis_name: str | None, activation: str, operands: Any, _: Any, dy: Array) -> Any:
        x, terms, plus = operands
        alone = plus is None
        dy, dbias, dscale = gradient_sums(activation, x, dy, terms, plus)
        sums = reference.shared(axis_name, [dbias, dscale])
        # This accounts for how the moments depend on the input.
        dx = input_gradient(activation if alone else "identity", x, dy, terms, sums, alone)
        unused = jnp.zeros_like(dbias)
        return dx, [unused, unused, dscale, dbias], None if alone else dy

    return Op(
        reference=reference.normalise_batch,
        settings=2,
        fits=_fits_batch,
        compute=lambda _, activation, x, terms, plus: normalise(activation, x, terms, plus),
        backward=backward,
        in_kernels=in_kernels,
    )
