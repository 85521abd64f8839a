"""The JAX operation that reaches a kernel."""

import functools
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from jax import Array
from llvmlite import binding

from uatr_jax import files
from uatr_jax.kernels import TARGET, ffi, in_use

# Each is `function(frame, task)`. It is called once with task -1, and then for each task on any
# thread. A program names it by its place here.
KERNELS = (
    *("conv_loops.convolve", "conv_loops.weight_gradient"),
    *("narrow_loops.convolve", "narrow_loops.weight_gradient"),
    *(
        "winograd_loops.convolve",
        "winograd_loops.weight_gradient",
        "winograd_loops.transform_kernel",
    ),
    *("norm_loops.moments", "norm_loops.normalise"),
    *("norm_loops.gradient_sums", "norm_loops.input_gradient"),
    *("layer_norm.forward", "layer_norm.backward", "pool.forward", "pool.backward"),
    *("attention.forward", "attention.backward", "pooled_conv.backward", "join.copy_pieces"),
    *("lstm.forward", "lstm.backward", "pooled_stem.forward", "pooled_stem.weight_gradient"),
)
_addresses = np.zeros(len(KERNELS), np.int64)


@functools.cache
def _sources() -> str:
    here = Path(__file__).parent
    return files.fingerprint(
        [file.read_text(encoding="utf-8") for file in sorted(here.glob("*.py"))]
    )


@functools.cache  # Which also keeps the code alive.
def _compiled(function: Any, signature: Any) -> Any:
    # Numba's cache watches only the function's own file, but it is named after the function.
    function.__qualname__ += f"_{_sources()}"
    return numba.cfunc(signature, cache=True, error_model="numpy", _nrt=False)(function)  # type: ignore[call-arg]


@functools.cache
def _register_handler() -> None:
    binding.add_symbol(ffi.ADDRESSES, _addresses.ctypes.data)
    binding.add_symbol(ffi.ASSIST, _compiled(ffi.assist, numba.none(ffi.WORDS)).address)
    handler = _compiled(ffi.handle, numba.int64(ffi.WORDS))
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler.ctypes))


def register(name: str) -> None:
    """Compiles a kernel on its first use in an installation, and loads it afterwards."""
    _register_handler()
    module, _, function = name.partition(".")
    found = getattr(importlib.import_module(f"uatr_jax.kernels.{module}"), function)
    _addresses[KERNELS.index(name)] = _compiled(found, numba.none(ffi.WORDS, numba.int64)).address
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
    overwrites: int | None = None,
) -> list[Array]:
    """Runs a kernel's tasks, and gives float32 results of `shapes`.

    The last `summed` results, which are of one shape, are added up along their first axis and
    divided by `divisor`. The first may take the place of the operand numbered `overwrites`.
    """
    register(name)
    parts, *total = shapes[-1] if summed else (0, 0)
    header = ffi.Header(
        KERNELS.index(name), tasks, summed, len(shapes), parts, int(np.prod(total)), divisor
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
