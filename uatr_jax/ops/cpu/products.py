"""Matrix products on scratch memory, which has room for whole tiles and so needs no masks."""

from typing import Any

from uatr_jax.ops.cpu.bfloat16 import add_pair_products
from uatr_jax.ops.cpu.simd import (
    LANES,
    MOST_VECTORS,
    ROWS,
    Pointer,
    add_product,
    at,
    kernel,
    load,
    splat,
    stack,
    store,
)

# The columns of a tile, and its registers.
SPAN, SUMS = MOST_VECTORS * LANES, ROWS * MOST_VECTORS


def for_each_width(make: Any, add: Any) -> tuple[Any, Any, Any]:
    """`make(vectors, add)` for tiles of one, two and the most vectors, which may be two as well.

    `add(total, a, b)` is the instruction that multiplies.
    """
    made = {vectors: make(vectors, add) for vectors in {1, 2, MOST_VECTORS}}
    return made[1], made[2], made[MOST_VECTORS]


def _columns(vectors: int, add: Any) -> Any:
    @kernel
    def columns(left: Any, rows: int, terms: int, right: Any, out: Any, adding: bool) -> None:
        (a, a_row, a_term), (b, b_term), (c, c_row) = left, right, out
        sums, starts = stack(splat(0.0), SUMS), stack(a, ROWS)
        for top in range(0, rows, ROWS):
            for row in range(ROWS):
                starts[row] = at(a, (top + row) * a_row)
            for index in range(ROWS * vectors):
                sums[index] = splat(0.0)
            for term in range(terms):
                for row in range(ROWS):
                    value = splat(starts[row][term * a_term])
                    for v in range(vectors):
                        factor = load(b, term * b_term + v * LANES)
                        sums[row * vectors + v] = add(sums[row * vectors + v], value, factor)
            corner = at(c, top * c_row)
            for row in range(ROWS):
                for v in range(vectors):
                    place, total = row * c_row + v * LANES, sums[row * vectors + v]
                    store(corner, place, total + load(corner, place) if adding else total)

    return columns


def _product(add: Any) -> Any:
    columns_1, columns_2, columns_most = for_each_width(_columns, add)

    @kernel
    def product(
        left: Any, rows: int, terms: int, right: Any, out: Any, width: int, adding: bool
    ) -> None:
        for start in range(0, width, SPAN):
            factors: tuple[Pointer, int] = at(right[0], start), right[1]
            target = at(out[0], start), out[1]
            if width - start <= LANES:
                columns_1(left, rows, terms, factors, target, adding)
            elif width - start <= 2 * LANES or MOST_VECTORS == 2:
                columns_2(left, rows, terms, factors, target, adding)
            else:
                columns_most(left, rows, terms, factors, target, adding)

    return product


product = _product(add_product)
"""`[rows, terms] @ [terms, width]`, with `rows` and `width` rounded up to whole tiles.

Each matrix is a pointer and its strides. The columns of `right` and `out` lie side by side.
"""
product_of_pairs = _product(add_pair_products)
"""The same, where each of the terms is a pair of them in bfloat16."""
