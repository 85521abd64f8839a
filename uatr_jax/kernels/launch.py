"""The one handler that XLA calls, and the JAX operation that reaches it."""

import enum
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from jax import Array
from llvmlite import binding

from uatr_jax import files
from uatr_jax.kernels import TARGET, conv_loops, ffi, norm_loops
from uatr_jax.kernels.ffi import buffer, floats, integers
from uatr_jax.kernels.simd import LANES, Pointer, at, kernel, load_some, splat, store_some


class Kind(enum.IntEnum):
    PACK = enum.auto()
    CONVOLVE = enum.auto()
    WEIGHT_GRADIENT = enum.auto()
    MOMENTS = enum.auto()
    NORMALISE = enum.auto()
    GRADIENT_SUMS = enum.auto()
    INPUT_GRADIENT = enum.auto()
    JOIN = enum.auto()
    SPLIT = enum.auto()


# The first operand holds these, and then the kernel's own plan.
_KIND, _TASKS, _PARTS, _PART_FLOATS, _PARTIALS, _PLAN = range(6)
_CONV_FIELDS, _NORM_FIELDS = len(conv_loops.Plan._fields), len(norm_loops.Plan._fields)


@kernel
def _data(frame: Pointer, index: int) -> Pointer:
    return floats(buffer(frame, index))


@kernel
def _copy_pieces(frame: Pointer, plan: Pointer, joining: bool) -> None:
    whole = _data(frame, plan[0] + 1 if joining else 1)
    for index in range(plan[0]):
        piece, size = _data(frame, index + (1 if joining else 2)), np.int64(plan[index + 1])
        source, target = (piece, whole) if joining else (whole, piece)
        for start in range(0, size, LANES):
            store_some(target, start, size - start, load_some(source, start, size - start))
        whole = at(whole, size)


@numba.njit(inline="always")
def _run(frame: Pointer, task: int) -> None:
    header = integers(buffer(frame, 0))
    kind, a, b = header[_KIND], _data(frame, 1), _data(frame, 2)
    if kind >= Kind.JOIN.value:
        _copy_pieces(frame, at(header, _PLAN), kind == Kind.JOIN.value)
        return
    if kind <= Kind.WEIGHT_GRADIENT.value:
        conv = conv_loops.Plan(*ffi.widened(at(header, _PLAN), _CONV_FIELDS))
        if kind == Kind.PACK.value:
            conv_loops.pack(conv, task, a, b)
            return
        tables = integers(buffer(frame, 3)), integers(buffer(frame, 4)), _data(frame, 5)
        if kind == Kind.CONVOLVE.value:
            conv_loops.convolve(conv, task, tables, a, b, _data(frame, 6))
        else:
            conv_loops.weight_gradient(conv, task, tables, a, b, _data(frame, 6))
        return
    norm = norm_loops.Plan(*ffi.widened(at(header, _PLAN), _NORM_FIELDS))
    if kind == Kind.MOMENTS.value:
        norm_loops.moments(norm, task, a, b)
    elif kind == Kind.NORMALISE.value:
        norm_loops.normalise(norm, task, a, b, _data(frame, 3))
    elif kind == Kind.GRADIENT_SUMS.value:
        terms, du, partials = _data(frame, 3), _data(frame, 4), _data(frame, 5)
        norm_loops.gradient_sums(norm, task, a, b, terms, du, partials)
    else:
        norm_loops.input_gradient(norm, task, a, b, _data(frame, 3), _data(frame, 4))


@kernel
def _add_up(partials: Pointer, parts: int, size: int, total: Pointer) -> None:
    """In a fixed order, so that the result does not depend on the threads."""
    for start in range(0, size, LANES):
        value = splat(0.0)
        for part in range(parts):
            value = value + load_some(partials, part * size + start, size - start)
        store_some(total, start, size - start, value)


@functools.cache
def register() -> Any:
    # Numba's cache watches one file, but its key holds whatever the function closes over.
    sources = files.fingerprint(
        [file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
    )

    def run_task(frame: Pointer, task: int) -> None:
        _ = sources
        _run(frame, task)

    def assist(job: Pointer) -> None:
        _ = sources
        ffi.assist(job)

    def handle(frame: Pointer) -> int:
        _ = sources
        if not ffi.answer_query(frame):
            header = integers(buffer(frame, 0))
            ffi.spread(frame, np.int64(header[_TASKS]))
            if header[_PARTS]:
                last = np.int64(header[_PARTIALS])
                parts, size = np.int64(header[_PARTS]), np.int64(header[_PART_FLOATS])
                _add_up(_data(frame, last), parts, size, _data(frame, last + 1))
        return 0

    compiled = functools.partial(numba.cfunc, cache=True, error_model="numpy")
    binding.add_symbol(
        ffi.RUN_TASK, (task := compiled(numba.none(ffi.WORDS, numba.int64))(run_task)).address
    )
    binding.add_symbol(ffi.ASSIST, (helper := compiled(numba.none(ffi.WORDS))(assist)).address)
    handler = compiled(numba.int64(ffi.WORDS))(handle)
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler.ctypes))
    return task, helper, handler  # Caching them keeps their code alive.


def launch(
    kind: Kind,
    tasks: int,
    plan: Sequence[int],
    operands: Sequence[Array | np.ndarray],
    shapes: Sequence[tuple[int, ...]],
    *,
    summed: bool = False,
    overwrites: int | None = None,
) -> list[Array]:
    """Runs a kernel's tasks, and gives float32 results of `shapes`.

    With `summed`, the last is added up along its first axis. The first may take the place of the
    operand numbered `overwrites`.
    """
    register()
    parts, *total = shapes[-1] if summed else (0, 0)
    header = [kind, tasks, parts, np.prod(total), len(operands) + len(shapes), *plan]
    call = jax.ffi.ffi_call(
        TARGET,
        [jax.ShapeDtypeStruct(shape, np.float32) for shape in [*shapes, *[total] * summed]],
        vmap_method="sequential",
        input_output_aliases={} if overwrites is None else {1 + overwrites: 0},
    )
    with jax.named_scope(kind.name):  # For profiles.
        results = call(np.array(header, np.int32), *operands)
    return [*results[:-2], results[-1]] if summed else list(results)
