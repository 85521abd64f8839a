"""Vector registers and raw pointers for Numba, whose own vectoriser cannot tile a product."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from uatr_jax.kernels import signature

# Floats in a register, and the largest tile of sums that leaves registers for its operands.
LANES, ROWS, MOST_VECTORS = (16, 8, 3) if signature() == "avx512f" else (8, 6, 2)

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
def if_less(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@instruction(vector)
def within_groups(builder: ir.IRBuilder, value: ir.Value, width: ir.Value, member: ir.Value) -> Any:
    """Fills each run of `width` lanes, a power of two, with its lane number `member`."""
    width, member = (_repeat(builder, builder.trunc(n, ir.IntType(32))) for n in (width, member))
    starts = builder.and_(_INTEGERS(list(range(LANES))), builder.sub(_INTEGERS(None), width))
    name = "llvm.x86.avx512.permvar.sf.512" if LANES == 16 else "llvm.x86.avx2.permps"
    return call(builder, name, _FLOATS, value, builder.add(starts, member))


@instruction(vector)
def _power_of_two(builder: ir.IRBuilder, biased: ir.Value) -> ir.Value:
    """Moves the low bits of each float into its exponent."""
    bits = builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.bitcast(bits, _FLOATS)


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
def sigmoid(x: Vector) -> Vector:
    """`1 / (1 + 2^n e^r)` with `-x = n ln 2 + r`, to a relative 4e-7."""
    x = clip(splat(0.0) - x, -80.0, 80.0)
    rounding = splat(
        1.5 * 2**23 + 127
    )  # Adding it leaves n, plus the exponent's bias, in the bits.
    biased = x * splat(1.4426950408889634) + rounding
    n = biased - rounding
    r = x - n * splat(0.693359375) + n * splat(2.12194440e-4)
    series = ((r * splat(1 / 720) + splat(1 / 120)) * r + splat(1 / 24)) * r + splat(1 / 6)
    series = ((series * r + splat(0.5)) * r + splat(1.0)) * r + splat(1.0)
    return splat(1.0) / (series * _power_of_two(biased) + splat(1.0))
