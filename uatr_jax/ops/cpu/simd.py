"""Vector registers and raw pointers for Numba, whose own vectoriser cannot tile a product."""

import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from uatr_jax.ops.cpu import instruction_set

# Floats in a register, and the largest tile of sums that leaves registers for its operands.
LANES, ROWS, MOST_VECTORS = (16, 8, 3) if instruction_set() == "avx512f" else (8, 6, 2)
# A bundle is several registers whose instructions alternate, so that none waits for the one before.
TOGETHER = 4
BUNDLE = TOGETHER * LANES
# Floats in a line of the cache.
LINE = 16
LOG2_E = math.log2(math.e)
_HALVINGS = LANES.bit_length() - 1
# What Numba compiles for, such as "+avx2": the processor's own, unless its settings say otherwise.
TARGET_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))

_FLOATS, _INTEGERS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))
_BUNDLED = ir.VectorType(ir.FloatType(), BUNDLE)
_ALIGNMENT = ir.IntType(32)(4)

_jit: Any = numba.njit(  # type: ignore[call-overload]
    _nrt=False,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    no_rewrites=True,
)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that only other kernels call, and that allocates nothing."""
    if function.__closure__:
        # Numba tells a factory's functions apart only by a count, which each process starts anew.
        # So a cached kernel could be linked to another one of them, compiled in this process.
        function.__qualname__ += f"_{uuid.uuid4().hex}"
    dispatcher = _jit(function)
    typed = dispatcher.get_call_template
    # Or Numba would compile it again for every constant that it is given.
    dispatcher.get_call_template = lambda given, named: typed([*map(types.unliteral, given)], named)
    return dispatcher


# Numba infers the real types.
Pointer: TypeAlias = Any
Vector: TypeAlias = Any
intrinsic: Any = extending.intrinsic


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"vector of {lanes}")
        self.lanes = lanes


vector, bundle = _Vector(LANES), _Vector(BUNDLE)


def _widest(*given: types.Type) -> _Vector | None:
    """The type of arithmetic on floats, registers and bundles together."""
    vectors = [own for own in given if isinstance(own, _Vector)]
    return max(vectors, key=lambda own: own.lanes, default=None)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Vector) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.lanes))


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


def _shuffled(builder: ir.IRBuilder, value: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), len(order))(order))


def _repeat(builder: ir.IRBuilder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    """A number or a shorter vector, as often as fills the lanes."""
    if not isinstance(value.type, ir.VectorType):
        empty = ir.VectorType(value.type, 1)(ir.Undefined)
        value = builder.insert_element(empty, value, ir.IntType(32)(0))
    if value.type.count == lanes:
        return value
    return _shuffled(builder, value, [lane % value.type.count for lane in range(lanes)])


def _alike(builder: ir.IRBuilder, *values: ir.Value) -> list[ir.Value]:
    """Each as the widest of them."""
    lanes = max(getattr(value.type, "count", 1) for value in values)
    singles = [
        builder.fptrunc(value, ir.FloatType()) if value.type == ir.DoubleType() else value
        for value in values
    ]
    return [_repeat(builder, value, lanes) for value in singles]


def _first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int = LANES) -> ir.Value:
    limit = _repeat(builder, builder.trunc(count, ir.IntType(32)), lanes)
    return builder.icmp_signed("<", limit.type(list(range(lanes))), limit)


def _address(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


def _load(kind: ir.Type, builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(_address(builder, pointer, offset, kind), align=4)


def _load_some(
    kind: ir.Type, builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, count: ir.Value
) -> ir.Value:
    """The first `count` lanes, and zeros in the rest, whose memory is not touched."""
    address, name = (
        _address(builder, pointer, offset, kind),
        f"llvm.masked.load.v{kind.count}f32.p0",
    )
    lanes = _first_lanes(builder, count, kind.count)
    return call(builder, name, kind, address, _ALIGNMENT, lanes, kind(None))


load = instruction(vector)(functools.partial(_load, _FLOATS))
load_some = instruction(vector)(functools.partial(_load_some, _FLOATS))
load_bundle = instruction(bundle)(functools.partial(_load, _BUNDLED))
_load_part_of_bundle = instruction(bundle)(functools.partial(_load_some, _BUNDLED))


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
def load_half(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    """Half a register's floats, in both of its halves."""
    half = ir.VectorType(ir.FloatType(), LANES // 2)
    return _repeat(builder, _load(half, builder, pointer, offset))


@instruction(types.none)
def store_some(
    builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, count: ir.Value, value: ir.Value
) -> None:
    address, lanes = _address(builder, pointer, offset, value.type), value.type.count
    # Masked stores are slow on some processors.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes))) as (whole, part):
        with whole:
            builder.store(value, address, align=4)
        with part:
            name, mask = f"llvm.masked.store.v{lanes}f32.p0", _first_lanes(builder, count, lanes)
            call(builder, name, ir.VoidType(), value, address, _ALIGNMENT, mask)


@instruction(vector)
def only_some(builder: ir.IRBuilder, value: ir.Value, count: ir.Value) -> Any:
    """Zeros in all but the first `count` lanes."""
    return builder.select(_first_lanes(builder, count), value, _FLOATS(None))


@instruction(_widest)
def if_less(builder: ir.IRBuilder, *values: ir.Value) -> Any:
    """`if_less(a, b, yes, no)`."""
    a, b, yes, no = _alike(builder, *values)
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@instruction(bundle)
def halves_swapped(builder: ir.IRBuilder, value: ir.Value) -> Any:
    return _shuffled(builder, value, [lane ^ BUNDLE // 2 for lane in range(BUNDLE)])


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
def add_product(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fadd(total, builder.fmul(a, b, "", ["contract"]), "", ["contract"])


@instruction(vector)
def square_root(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, value)


@instruction(types.none)
def store(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, value: ir.Value) -> None:
    builder.store(value, _address(builder, pointer, offset, value.type), align=4)


@instruction(types.none)
def prefetch(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> None:
    """Asks for a line of memory, which need not exist."""
    address = builder.bitcast(builder.gep(pointer, [offset]), ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(ir.IntType(32), (0, 2, 1)))


@instruction(_widest)
def _power_of_two(builder: ir.IRBuilder, biased: ir.Value) -> ir.Value:
    """Moves the low bits of each float into its exponent."""
    integers = ir.VectorType(ir.IntType(32), biased.type.count)
    bits = builder.shl(builder.bitcast(biased, integers), integers([23] * integers.count))
    return builder.bitcast(bits, biased.type)


def sandwich(*factors: np.ndarray) -> Any:
    """An instruction that replaces a square `x` of registers by `matrix @ x @ matrix.T`.

    The matrix is the product of `factors`, which between them should have fewer terms than it has.
    """

    def combine(builder: ir.IRBuilder, weights: np.ndarray, values: list[ir.Value]) -> ir.Value:
        # One that needs no product goes first, so that each of the others is one instruction.
        pairs = zip(weights.astype(np.float32).tolist(), values, strict=True)
        terms = [
            value
            if weight == 1
            else builder.fmul(_FLOATS([weight] * LANES), value, "", ["contract"])
            for weight, value in sorted(pairs, key=lambda pair: pair[0] != 1)
            if weight
        ]
        return functools.reduce(lambda a, b: builder.fadd(a, b, "", ["contract"]), terms)

    def emit(builder: ir.IRBuilder, square: ir.Value) -> None:
        def place(index: int) -> ir.Value:
            return builder.gep(square, [ir.IntType(64)(index)])

        def transformed(row: list[ir.Value]) -> list[ir.Value]:
            for factor in reversed(factors):
                row = [combine(builder, weights, row) for weights in factor]
            return row

        side = factors[-1].shape[1]
        rows = [[builder.load(place(i * side + j)) for j in range(side)] for i in range(side)]
        for _ in range(2):
            rows = [list(column) for column in zip(*map(transformed, rows), strict=True)]
        for index, value in enumerate(itertools.chain(*rows)):
            builder.store(value, place(index))

    return instruction(types.none)(emit)


def _define_operator(function: Callable[..., Any], name: str) -> None:
    """Not by `overload`, which would compile a function at each use."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        return getattr(builder, name)(*_alike(builder, *values), "", ["contract"])

    def typed(left: types.Type, right: types.Type) -> _Vector | None:
        return _widest(left, right)

    type_callable(function)(lambda _context: typed)
    for pair in (_Vector, _Vector), (_Vector, types.Float), (types.Float, _Vector):
        lower_builtin(function, *pair)(generate)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
_define_operator(operator.truediv, "fdiv")


@kernel
def load_some_bundled(pointer: Pointer, offset: int, count: int) -> Vector:
    """As `load_some`, but masks for so many lanes are worth avoiding."""
    if count >= BUNDLE:
        return load_bundle(pointer, offset)
    return _load_part_of_bundle(pointer, offset, count)


@kernel
def clip(x: Vector, low: float, high: float) -> Vector:
    """NaN passes through."""
    x = if_less(x, low, low, x)
    return if_less(high, x, high, x)


@kernel
def exp2(x: Vector) -> Vector:
    """To a relative 2e-7, for `x` within 126 of zero."""
    # Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
    rounding = 1.5 * 2**23 + 127
    biased = x + rounding
    rest = x - (biased - rounding)
    series = ((rest * 0.00132647273 + 0.00967151305) * rest + 0.0555073375) * rest + 0.240222421
    return ((series * rest + 0.693146978) * rest + 1.0) * _power_of_two(biased)


@kernel
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (exp2(clip(x * -LOG2_E, -115.0, 115.0)) + 1.0)


@kernel
def rounded_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step


@kernel
def spread_stride(floats: int) -> int:
    """Room for a row in an odd number of lines, so that the rows fall in all sets of the cache."""
    return ((floats + LINE - 1) // LINE | 1) * LINE


@kernel
def fetch(pointer: Pointer, lines: int) -> Pointer:
    """Asks for some lines of memory, and gives the place after them."""
    for line in range(lines):
        prefetch(pointer, line * LINE)
    return at(pointer, lines * LINE)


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
