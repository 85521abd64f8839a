"""Vector registers and raw pointers for Numba, whose own vectoriser cannot tile a product."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

from uatr_jax.ops.cpu import instruction_set

# Floats in a register, and the largest tile of sums that leaves registers for its operands.
LANES, ROWS, MOST_VECTORS = (16, 8, 3) if instruction_set() == "avx512f" else (8, 6, 2)
_HALVINGS = LANES.bit_length() - 1
# What Numba compiles for, such as "+avx2": the processor's own, unless its settings say otherwise.
TARGET_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))

_FLOATS, _INTEGERS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))
_ALIGNMENT = ir.IntType(32)(4)

kernel: Any = numba.njit(  # type: ignore[call-overload]
    _nrt=False,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    no_rewrites=True,
)
"""Compiles a function that only other kernels call, and that allocates nothing."""

# Numba infers the real types.
Pointer: TypeAlias = Any
Vector: TypeAlias = Any
intrinsic: Any = extending.intrinsic


class _Vector(types.Type):
    pass


vector = _Vector("vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from kernels. `result` may depend on their types."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_context: Any, *given: types.Type) -> Any:
            def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> Any:
                value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
                return context.get_dummy_value() if returned is types.none else value

            given = tuple(map(types.unliteral, given))
            returned = result if isinstance(result, types.Type) else result(*given)
            return returned(types.StarArgTuple(given)), generate

        return intrinsic(typed)

    return define


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _repeat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _INTEGERS(None))


def _first_lanes(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    limit = _repeat(builder, builder.trunc(count, ir.IntType(32)))
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), limit)


def _address(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [offset]), _FLOATS.as_pointer())


@instruction(lambda pointer, _: pointer)
def at(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.gep(pointer, [offset])


@instruction(types.int64)
def address_of(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.ptrtoint(pointer, ir.IntType(64))


@intrinsic(prefer_literal=True)
def stack(_context: Any, example: types.Type, count: types.IntegerLiteral) -> Any:
    """Room for a constant number of values like `example`. A small one ends up in registers."""
    element = types.unliteral(example)

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        kind = context.get_value_type(element)
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(kind, count.literal_value))
        room.align = 64
        return builder.bitcast(room, kind.as_pointer())

    return types.CPointer(element)(example, count), generate


@instruction(vector)
def splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A float in every lane."""
    return _repeat(builder, builder.fptrunc(value, ir.FloatType()))


@instruction(vector)
def load(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(_address(builder, pointer, offset), align=4)


@instruction(vector)
def load_some(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, count: ir.Value) -> Any:
    """The first `count` lanes, and zeros in the rest, whose memory is not touched."""
    address, lanes = _address(builder, pointer, offset), _first_lanes(builder, count)
    name = f"llvm.masked.load.v{LANES}f32.p0"
    return call(builder, name, _FLOATS, address, _ALIGNMENT, lanes, _FLOATS(None))


@instruction(types.none)
def store_some(
    builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, count: ir.Value, value: ir.Value
) -> None:
    address = _address(builder, pointer, offset)
    # Masked stores are slow on some processors.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, part):
        with whole:
            builder.store(value, address, align=4)
        with part:
            name, lanes = f"llvm.masked.store.v{LANES}f32.p0", _first_lanes(builder, count)
            call(builder, name, ir.VoidType(), value, address, _ALIGNMENT, lanes)


@instruction(vector)
def only_some(builder: ir.IRBuilder, value: ir.Value, count: ir.Value) -> Any:
    """Zeros in all but the first `count` lanes."""
    return builder.select(_first_lanes(builder, count), value, _FLOATS(None))


@instruction(vector)
def if_less(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@instruction(vector)
def exchanged(builder: ir.IRBuilder, value: ir.Value, bits: ir.Value) -> Any:
    """Lane `l` takes the value of lane `l ^ bits`."""
    bits = _repeat(builder, builder.trunc(bits, ir.IntType(32)))
    sources = builder.xor(_INTEGERS(list(range(LANES))), bits)
    if LANES == 8:
        return call(builder, "llvm.x86.avx2.permps", _FLOATS, value, sources)
    if "+avx512f" in TARGET_FEATURES:
        return call(builder, "llvm.x86.avx512.permvar.sf.512", _FLOATS, value, sources)
    # LLVM splits every other wide instruction in two by itself.
    moved = _FLOATS(ir.Undefined)
    for lane in map(ir.IntType(32), range(LANES)):
        source = builder.extract_element(sources, lane)
        moved = builder.insert_element(moved, builder.extract_element(value, source), lane)
    return moved


@instruction(types.UniTuple(vector, 2))
def _interleaved(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> Any:
    order = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
    halves = [builder.shuffle_vector(a, b, _INTEGERS(order[n : n + LANES])) for n in (0, LANES)]
    return cgutils.pack_array(builder, halves)


@instruction(vector)
def square_root(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, value)


@instruction(types.none)
def store(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, value: ir.Value) -> None:
    builder.store(value, _address(builder, pointer, offset), align=4)


@instruction(types.none)
def prefetch(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> None:
    """Asks for a line of memory, which need not exist."""
    address = builder.bitcast(builder.gep(pointer, [offset]), ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(ir.IntType(32), (0, 2, 1)))


@instruction(vector)
def _power_of_two(builder: ir.IRBuilder, biased: ir.Value) -> ir.Value:
    """Moves the low bits of each float into its exponent."""
    bits = builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.bitcast(bits, _FLOATS)


def sandwich(matrix: np.ndarray) -> Any:
    """An instruction that replaces a square `x` of registers by `matrix @ x @ matrix.T`."""

    def combine(builder: ir.IRBuilder, weights: np.ndarray, values: list[ir.Value]) -> ir.Value:
        terms = [
            value
            if weight == 1
            else builder.fmul(_FLOATS([weight] * LANES), value, "", ["contract"])
            for weight, value in zip(weights.astype(np.float32).tolist(), values, strict=True)
            if weight
        ]
        return functools.reduce(lambda a, b: builder.fadd(a, b, "", ["contract"]), terms)

    def emit(builder: ir.IRBuilder, square: ir.Value) -> None:
        def place(index: int) -> ir.Value:
            return builder.gep(square, [ir.IntType(64)(index)])

        side = matrix.shape[1]
        rows = [[builder.load(place(i * side + j)) for j in range(side)] for i in range(side)]
        for _ in range(2):
            rows = [[combine(builder, weights, row) for row in rows] for weights in matrix]
        for index, value in enumerate(itertools.chain(*rows)):
            builder.store(value, place(index))

    return instruction(types.none)(emit)


def _define_operator(function: Callable[..., Any], name: str) -> None:
    apply = instruction(vector)(
        lambda builder, a, b: getattr(builder, name)(a, b, "", ["contract"])
    )

    @overload(function, inline="always")
    def _(a: Any, b: Any) -> Any:
        def on_vectors(a: Any, b: Any) -> Any:
            return apply(a, b)

        return on_vectors if a == b == vector else None


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
_define_operator(operator.truediv, "fdiv")


@kernel
def clip(x: Vector, low: float, high: float) -> Vector:
    """NaN passes through."""
    return if_less(x, splat(low), splat(low), if_less(splat(high), x, splat(high), x))


@kernel
def exp(x: Vector) -> Vector:
    """`2^n e^r` with `x = n ln 2 + r`, to a relative 4e-7, for `x` within 80 of zero."""
    x = clip(x, -80.0, 80.0)
    # Adding it leaves n, plus the exponent's bias, in the low bits.
    rounding = splat(1.5 * 2**23 + 127)
    biased = x * splat(1.4426950408889634) + rounding
    n = biased - rounding
    r = x - n * splat(0.693359375) + n * splat(2.12194440e-4)
    series = ((r * splat(1 / 720) + splat(1 / 120)) * r + splat(1 / 24)) * r + splat(1 / 6)
    series = ((series * r + splat(0.5)) * r + splat(1.0)) * r + splat(1.0)
    return series * _power_of_two(biased)


@kernel
def sigmoid(x: Vector) -> Vector:
    return splat(1.0) / (exp(splat(0.0) - x) + splat(1.0))


@kernel
def lane_sum(x: Vector) -> Vector:
    """In every lane."""
    for step in range(_HALVINGS):
        x = x + exchanged(x, 1 << step)
    return x


@kernel
def transpose(
    source: Pointer, stride: int, rows: int, columns: int, out: Pointer, span: int
) -> None:
    """Writes `[columns, span]` from `[rows, columns]`, with zeros beyond the rows."""
    tile, moved = stack(splat(0.0), LANES), stack(splat(0.0), LANES)
    for top in range(0, span, LANES):
        for left in range(0, columns, LANES):
            for row in range(LANES):
                place = (top + row) * stride + left
                prefetch(source, place + 4 * LANES)
                tile[row] = load_some(source, place, columns - left if top + row < rows else 0)
            for _ in range(_HALVINGS):
                for row in range(LANES // 2):
                    moved[2 * row], moved[2 * row + 1] = _interleaved(
                        tile[row], tile[row + LANES // 2]
                    )
                for row in range(LANES):
                    tile[row] = moved[row]
            for row in range(min(LANES, columns - left)):
                store(out, (left + row) * span + top, tile[row])
