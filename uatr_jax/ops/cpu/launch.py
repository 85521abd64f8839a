"""The JAX operation that reaches a kernel."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import jax
import numba
import numpy as np
from jax import Array
from llvmlite import binding

from uatr_jax.errors import UatrError
from uatr_jax.ops.cpu import SWITCH, TARGET, ffi, in_use
from uatr_jax.ops.cpu.compiling import compiled

# Each is `function(frame, task)`. It is called once with task -1, and then for each task on any
# thread. A program names it by its place here.
KERNELS = (
    "conv_loops.convolve",
    "conv_loops.weight_gradient",
    "narrow_loops.convolve",
    "narrow_loops.weight_gradient",
    "winograd_loops.convolve",
    "winograd_loops.weight_gradient",
    "winograd_loops.transform_kernel",
    "norm_loops.moments",
    "norm_loops.normalise",
    "norm_loops.gradient_sums",
    "norm_loops.input_gradient",
    "layer_norm.forward",
    "layer_norm.backward",
    "pool.forward",
    "pool.backward",
    "attention.forward",
    "attention.backward",
    "simam.forward",
    "simam.backward",
    "pooled_conv.backward",
    "join.copy_pieces",
    "lstm.forward",
    "lstm.backward",
    "pooled_stem.forward",
    "pooled_stem.weight_gradient",
    "pooled_winograd.forward",
    "conv_loops.round_kernel",
    "conv_loops.rounded_convolve",
    "conv_loops.rounded_weight_gradient",
    "narrow_loops.rounded_convolve",
    "attention.rounded_forward",
    "window_attention.forward",
    "window_attention.rounded_forward",
)
_addresses = np.zeros(len(KERNELS), np.int64)
# The handler sets this, and runs nothing, if XLA's structures are not as `ffi` describes them.
_refused = np.zeros(1, np.int64)


def check_layout() -> None:
    if _refused[0]:
        raise RuntimeError(f"JAX {jax.__version__} lays out its foreign calls in an unknown way")


@functools.cache
def _handler() -> Any:
    binding.add_symbol(ffi.ADDRESSES, _addresses.ctypes.data)
    binding.add_symbol(ffi.REFUSED, _refused.ctypes.data)
    binding.add_symbol(ffi.ASSIST, compiled(ffi.assist, numba.none(ffi.WORDS)).address)
    handler = compiled(ffi.handle, numba.int64(ffi.WORDS)).ctypes
    try:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler))
    finally:
        check_layout()  # XLA's own error would only say that the handler gave no version.
    return handler


def register(name: str) -> None:
    """Compiles a kernel on its first use in an installation, and loads it afterwards."""
    _handler()
    module, _, function = name.partition(".")
    found = getattr(importlib.import_module(f"uatr_jax.ops.cpu.{module}"), function)
    try:
        address = compiled(found, numba.none(ffi.WORDS, numba.int64)).address
    except (numba.NumbaError, RuntimeError) as error:
        raise UatrError(
            f"Numba {numba.__version__} cannot compile the kernel {name}. "
            f"Set {SWITCH}=off to use plain JAX."
        ) from error
    _addresses[KERNELS.index(name)] = address
    in_use.add(name)


def launch(
    name: str,
    tasks: int,
    plan: Sequence[int],
    operands: Sequence[Array | np.ndarray],
    shapes: Sequence[tuple[int, ...]],
    *,
    summed: int = 0,
    divisor: int = 1,
    epsilon: float = 0.0,
    overwrites: int | None = None,
) -> list[Array]:
    """Runs a kernel's tasks, and gives float32 results of `shapes`. Call it only from an `Op`.

    The last `summed` results, which are of one shape, are added up along their first axis and
    divided by `divisor`. The first may take the place of the operand numbered `overwrites`.
    """
    register(name)
    parts, *total = shapes[-1] if summed else (0, 0)
    header = ffi.Header(
        kernel=KERNELS.index(name),
        tasks=tasks,
        summed=summed,
        results=len(shapes),
        parts=parts,
        part_floats=int(np.prod(total)),
        divisor=divisor,
        epsilon=int(np.float32(epsilon).view(np.int32)),
    )
    call = jax.ffi.ffi_call(
        TARGET,
        [jax.ShapeDtypeStruct(shape, np.float32) for shape in [*shapes, *[total] * summed]],
        vmap_method="sequential",
        input_output_aliases={} if overwrites is None else {1 + overwrites: 0},
    )
    with jax.named_scope(name):  # For profiles.
        results = call(np.array([*header, *plan], np.int32), *operands)
    return [*results[: len(shapes) - summed], *results[len(shapes) :]]
