"""AVX512-BF16, whose product takes two terms in each lane, and sums them in float32.

A *pair* is two bfloat16 numbers in the 32 bits of a float. Pairs are loaded, stored, repeated and
transposed as floats are. LLVM ends the process at these instructions if its target lacks them, so
only kernels that are launched under `cpu.rounds_products` may use them.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    call,
    instruction,
    kernel,
    load_some,
    store,
    vector,
)


class _BFloat(ir.Type):
    """LLVM has this type, and llvmlite no class for it."""

    def _to_string(self) -> str:
        return "bfloat"


_HALVES = ir.VectorType(_BFloat(), 2 * LANES)


def _rounded(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALVES, second, first)


@instruction(vector)
def paired_along(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> Any:
    """Each float of `first`, and then of `second`, with its neighbour."""
    return builder.bitcast(_rounded(builder, first, second), first.type)


@instruction(vector)
def paired(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> Any:
    """Each lane of `first` with the same lane of `second`."""
    halves = builder.bitcast(
        _rounded(builder, first, second), ir.VectorType(ir.IntType(16), 2 * LANES)
    )
    order = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
    places = ir.VectorType(ir.IntType(32), 2 * LANES)(order)
    return builder.bitcast(builder.shuffle_vector(halves, halves, places), first.type)


@instruction(vector)
def add_pair_products(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> Any:
    factors = (builder.bitcast(pairs, _HALVES) for pairs in (a, b))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *factors)


@instruction(vector)
def permuted(builder: ir.IRBuilder, pairs: ir.Value, order: ir.Value) -> Any:
    """Each lane takes the one that is named by the last four bits of its integer in `order`."""
    sources = builder.bitcast(order, ir.VectorType(ir.IntType(32), LANES))
    return call(builder, "llvm.x86.avx512.permvar.sf.512", pairs.type, pairs, sources)


def exact_and_rounded(make: Callable[[bool], Any]) -> tuple[Any, Any]:
    """The kernels `make(False)` and `make(True)`. The second's name starts with `rounded_`.

    Numba drops the branches that the flag rules out, but not in the functions that these call.
    Those must be given one instruction or the other.
    """
    exact, rounded = make(False), make(True)
    rounded.__name__ = f"rounded_{exact.__name__}"
    return exact, rounded


@kernel
def pairs_in(count: int) -> int:
    """An odd number ends in a pair with a zero."""
    return (count + 1) >> 1


@kernel
def pair_along(source: Pointer, count: int, out: Pointer) -> None:
    """Writes the pairs of `count` floats in a row, and zeros to the end of a register."""
    for start in range(0, count, 2 * LANES):
        first = load_some(source, start, count - start)
        second = load_some(source, start + LANES, count - start - LANES)
        store(out, start >> 1, paired_along(first, second))


@kernel
def pair_rows(source: Any, rows: int, columns: int, target: Any) -> None:
    """Pairs each even row with the next, to the end of a register.

    Each matrix is a pointer and a stride.
    """
    for row in range(0, rows, 2):
        for lane in range(0, columns, LANES):
            place, count = row * source[1] + lane, columns - lane
            first = load_some(source[0], place, count)
            second = load_some(source[0], place + source[1], count if row + 1 < rows else 0)
            store(target[0], (row >> 1) * target[1] + lane, paired(first, second))
