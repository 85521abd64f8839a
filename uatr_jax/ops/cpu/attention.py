"""Attention, a few queries at a time, so that its weights never leave the cache.

A register holds one value for each of several queries. So a softmax over the keys needs no sums
across lanes, and every product has the same form.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import (
    LANES,
    ROWS,
    Pointer,
    at,
    exp,
    if_less,
    kernel,
    load,
    load_some,
    splat,
    stack,
    store,
    store_some,
    transpose,
)
from uatr_jax.ops.op import Op

_VECTORS = 2
_QUERIES, _SUMS = _VECTORS * LANES, _VECTORS * ROWS
TASKS, TASK_MULTIPLY_ADDS = 32, 1_000_000


class Plan(NamedTuple):
    queries: int
    keys: int
    heads: int
    depth: int
    all_heads: int
    """Over the whole batch."""
    heads_per_task: int
    parts: int
    """Into which the queries of a head are cut."""


def _tile(vectors: int) -> Any:
    @kernel
    def tile(
        left: Any, rows: int, terms: int, right: Any, out: Any, width: int, adding: bool
    ) -> None:
        (a, a_row, a_term), (b, b_term), (c, c_row) = left, right, out
        sums, starts = stack(splat(0.0), _SUMS), stack(a, ROWS)
        for row in range(ROWS):
            starts[row] = at(a, min(row, rows - 1) * a_row)
            for v in range(vectors):
                sums[row * vectors + v] = splat(0.0)
        for term in range(terms):
            for v in range(vectors):
                values = load_some(b, term * b_term + v * LANES, width - v * LANES)
                for row in range(ROWS):
                    sums[row * vectors + v] = (
                        sums[row * vectors + v] + splat(starts[row][term * a_term]) * values
                    )
        for row in range(ROWS):
            for v in range(vectors):
                place, count = row * c_row + v * LANES, width - v * LANES if row < rows else 0
                total = sums[row * vectors + v]
                store_some(c, place, count, total + load_some(c, place, count) if adding else total)

    return tile


_narrow_tile, _wide_tile = _tile(1), _tile(_VECTORS)


@kernel
def _product(
    left: Any, rows: int, terms: int, right: Any, out: Any, width: int, adding: bool
) -> None:
    """`[rows, terms] @ [terms, width]`. Each matrix is a pointer and its strides."""
    (a, a_row, a_term), (b, b_term), (c, c_row) = left, right, out
    for start in range(0, width, _QUERIES):
        for row in range(0, rows, ROWS):
            work = (at(a, row * a_row), a_row, a_term), rows - row, terms, (at(b, start), b_term)
            target = (at(c, row * c_row + start), c_row), width - start, adding
            if width - start > LANES:
                _wide_tile(*work, *target)
            else:
                _narrow_tile(*work, *target)


@kernel
def _dots(
    plan: Plan, keys: Pointer, queries: Pointer, count: int, turned: Pointer, out: Pointer
) -> None:
    """`out[key, query]`, by way of the queries turned to `[depth, query]`."""
    stride, span = plan.heads * plan.depth, np.int64(_QUERIES)
    transpose(queries, stride, count, plan.depth, turned, span)
    _product(
        (keys, stride, np.int64(1)), plan.keys, plan.depth, (turned, span), (out, span), span, False
    )


@kernel
def _softmax(plan: Plan, weights: Pointer) -> None:
    scale, end = splat(plan.depth**-0.5), plan.keys * _QUERIES
    for lane in range(0, _QUERIES, LANES):
        largest, total = splat(-np.inf), splat(0.0)
        for place in range(lane, end, _QUERIES):
            largest = if_less(load(weights, place), largest, largest, load(weights, place))
        for place in range(lane, end, _QUERIES):
            # Far enough above the smallest float that no product of it is slow.
            exponent = (load(weights, place) - largest) * scale
            value = if_less(exponent, splat(-40.0), splat(0.0), exp(exponent))
            store(weights, place, value)
            total = total + value
        inverse = splat(1.0) / total
        for place in range(lane, end, _QUERIES):
            store(weights, place, load(weights, place) * inverse)


@kernel
def _by_query(plan: Plan, weights: Pointer, values: Pointer, count: int, out: Pointer) -> None:
    stride, left = plan.heads * plan.depth, (weights, np.int64(1), np.int64(_QUERIES))
    _product(left, count, plan.keys, (values, stride), (out, stride), plan.depth, False)


@kernel
def _by_key(
    plan: Plan, weights: Pointer, values: Pointer, count: int, out: Pointer, adding: bool
) -> None:
    stride, left = plan.heads * plan.depth, (weights, np.int64(_QUERIES), np.int64(1))
    _product(left, plan.keys, count, (values, stride), (out, stride), plan.depth, adding)


@kernel
def _token(plan: Plan, head: int, tokens: int, token: int) -> int:
    example, own = divmod(head, plan.heads)
    return ((example * tokens + token) * plan.heads + own) * plan.depth


def forward(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), 7))
    weights = allocate((plan.keys + plan.depth) * _QUERIES)
    turned, (share, part) = at(weights, plan.keys * _QUERIES), divmod(task, plan.parts)
    for head in range(
        share * plan.heads_per_task, min((share + 1) * plan.heads_per_task, plan.all_heads)
    ):
        key = _token(plan, head, plan.keys, 0)
        for first in range(part * _QUERIES, plan.queries, plan.parts * _QUERIES):
            query, count = (
                _token(plan, head, plan.queries, first),
                min(_QUERIES, plan.queries - first),
            )
            _dots(
                plan,
                at(operand(frame, 1), key),
                at(operand(frame, 0), query),
                count,
                turned,
                weights,
            )
            _softmax(plan, weights)
            _by_query(plan, weights, at(operand(frame, 2), key), count, at(result(frame, 0), query))
    release(weights)


def backward(frame: Pointer, task: int) -> None:
    """Computes the weights again."""
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), 7))
    end, scale = plan.keys * _QUERIES, splat(plan.depth**-0.5)
    weights = allocate(2 * end + plan.depth * _QUERIES)
    pulled, turned = at(weights, end), at(weights, 2 * end)
    for head in range(
        task * plan.heads_per_task, min((task + 1) * plan.heads_per_task, plan.all_heads)
    ):
        key = _token(plan, head, plan.keys, 0)
        keys, values = at(operand(frame, 1), key), at(operand(frame, 2), key)
        for first in range(0, plan.queries, _QUERIES):
            query, count = (
                _token(plan, head, plan.queries, first),
                min(_QUERIES, plan.queries - first),
            )
            queries, dy = at(operand(frame, 0), query), at(operand(frame, 3), query)
            _dots(plan, keys, queries, count, turned, weights)
            _softmax(plan, weights)
            _dots(plan, values, dy, count, turned, pulled)
            for lane in range(0, _QUERIES, LANES):
                mean = splat(0.0)
                for place in range(lane, end, _QUERIES):
                    mean = mean + load(weights, place) * load(pulled, place)
                for place in range(lane, end, _QUERIES):
                    store(
                        pulled, place, load(weights, place) * (load(pulled, place) - mean) * scale
                    )
            _by_query(plan, pulled, keys, count, at(result(frame, 0), query))
            _by_key(plan, pulled, queries, count, at(result(frame, 1), key), first > 0)
            _by_key(plan, weights, dy, count, at(result(frame, 2), key), first > 0)
    release(weights)


def _plan(heads: int, query: Array, key: Array) -> tuple[int, Plan]:
    (batch, queries, width), keys = query.shape, key.shape[1]
    tasks = int(np.clip(query.size * keys // TASK_MULTIPLY_ADDS, 1, TASKS))
    per_task = -(-batch * heads // tasks)
    shares = -(-batch * heads // per_task)
    return shares, Plan(
        queries, keys, heads, width // heads, batch * heads, per_task, tasks // shares
    )


def _fits(heads: int, query: Array, key: Array, value: Array) -> bool:
    return (
        query.ndim == key.ndim == 3
        and key.shape == value.shape == (len(query), key.shape[1], query.shape[2])
        and query.shape[2] % heads == 0
    )


def _attend(heads: int, query: Array, key: Array, value: Array) -> Array:
    shares, plan = _plan(heads, query, key)
    return launch(
        "attention.forward", shares * plan.parts, plan, [query, key, value], [query.shape]
    )[0]


def _gradients(heads: int, parts: Any, _: Any, dy: Array) -> list[Array]:
    shapes = [part.shape for part in parts]
    return launch("attention.backward", *_plan(heads, *parts[:2]), [*parts, dy], shapes)


attend = Op(
    reference=reference.attend, settings=1, fits=_fits, compute=_attend, backward=_gradients
)
