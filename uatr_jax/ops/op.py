"""An operation: a reference in plain JAX, a shape check, and a faster way to the same result."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from uatr_jax.ops import cpu, derivatives, platform


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """Called as `reference` is, with the same result, errors and derivatives of every order.

    Each of its functions takes the settings first, and then the operands, which are arrays or
    trees of them.
    """

    reference: Callable[..., Any]
    fits: Callable[..., bool]
    """Whether `compute` and `backward` are right for these shapes. Others go to `reference`."""
    compute: Callable[..., Any]
    settings: int = 0
    """How many of the first arguments are hashable constants."""
    backward: Callable[..., Any] | None = None
    """`(*settings, operands, notes, cotangent)` gives a gradient for each operand."""
    forward: Callable[..., tuple[Any, Any]] | None = None
    """Replaces `compute` when a gradient is taken, and also gives the notes for `backward`."""
    unfused: Callable[..., Any] | None = None
    """Without `backward`: the same function made of other ops, to differentiate in its place."""
    in_kernels: bool = True
    """False if `compute` is plain JAX too, and so runs on any device and type."""

    def __call__(self, *arguments: Any) -> Any:
        if platform.name() == "portable" or (self.in_kernels and not cpu.signature()):
            return self.reference(*arguments)
        return _dispatch(self, arguments[: self.settings], arguments[self.settings :])


def _takes(op: Op, arrays: list[Any]) -> bool:
    if op.in_kernels:
        return cpu.usable(*arrays)
    return all(jnp.issubdtype(array.dtype, jnp.floating) and array.size for array in arrays)


def _varies_by_device(operands: Any) -> bool:
    """Where `shard_map` tracks that, gradients need sums over devices that only it can add."""
    return any(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(operands))


@functools.partial(jax.jit, static_argnums=(0, 1))  # Layers of one shape are traced once.
def _dispatch(op: Op, settings: tuple[Any, ...], operands: tuple[Any, ...]) -> Any:
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]

    def bound(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            # A derivative is traced later, when the caller may have left its precision.
            with jax.default_matmul_precision(precision):
                return function(*settings, *arguments)

        return call

    reference = bound(op.reference)
    expected = jax.eval_shape(reference, *operands)  # Raises what plain JAX would.
    if (
        not _takes(op, jax.tree.leaves((operands, expected)))
        or not op.fits(*settings, *operands)
        or _varies_by_device(operands)
    ):
        return reference(*operands)
    if op.backward is None:
        fast = derivatives.borrowed(bound(op.unfused or op.reference), bound(op.compute))
    else:
        forward = bound(op.forward) if op.forward else None
        fast = derivatives.with_backward(reference, bound(op.compute), forward, bound(op.backward))
    return derivatives.shaped_like(expected, fast(*operands), "result")
