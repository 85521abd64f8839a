"""Attention, a few queries at a time, so that its weights never leave the cache.

A register holds one value for each of several queries. So a softmax over the keys needs no sums
across lanes. A head's keys and values, and each block of queries, are first copied to scratch
memory, where the products need no masks.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu import rounds_products
from uatr_jax.ops.cpu.bfloat16 import exact_and_rounded, pair_along, pair_rows, pairs_in
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.products import product, product_of_pairs
from uatr_jax.ops.cpu.simd import (
    BUNDLE,
    LANES,
    LOG2_E,
    ROWS,
    Pointer,
    Vector,
    at,
    exp2,
    halves_swapped,
    if_less,
    kernel,
    load_bundle,
    load_some,
    prefetch,
    rounded_up,
    splat,
    store,
    store_some,
    transpose,
)
from uatr_jax.ops.op import Op

# So a bundle holds a block's weights for two keys.
QUERIES = BUNDLE // 2
# Far enough above the smallest float that no product of such a weight is slow.
_LEAST_EXPONENT = -60.0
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
    joined: int = 0
    """Whether the one operand has the queries, keys and values side by side."""


FIELDS = len(Plan._fields)


@kernel
def _copy(source: Any, rows: int, depth: int, gain: float, target: Any) -> None:
    """Each matrix is a pointer and a stride."""
    for row in range(rows):
        for lane in range(0, depth, LANES):
            prefetch(source[0], (row + QUERIES) * source[1] + lane)
            value = load_some(source[0], row * source[1] + lane, depth - lane)
            store_some(target[0], row * target[1] + lane, depth - lane, value * gain)


@kernel
def exponentiate(plan: Plan, weights: Pointer) -> Vector:
    """The softmax in base 2, but for a factor for each query, which it gives."""
    end = plan.keys * QUERIES
    for lane in range(0, QUERIES, LANES):  # An odd number of keys leaves half a bundle.
        store(weights, end + lane, splat(-np.inf))
    largest = load_bundle(weights, 0)
    for place in range(BUNDLE, end, BUNDLE):
        value = load_bundle(weights, place)
        largest = if_less(value, largest, largest, value)
    largest = if_less(halves_swapped(largest), largest, largest, halves_swapped(largest))
    total = 0.0 * largest
    for place in range(0, end, BUNDLE):
        exponent = load_bundle(weights, place) - largest
        value = exp2(if_less(exponent, _LEAST_EXPONENT, _LEAST_EXPONENT, exponent))
        store(weights, place, value)
        total = total + value
    return 1.0 / (total + halves_swapped(total))


@functools.cache
def products_by(multiply: Any) -> tuple[Any, Any]:
    """The two steps that multiply. Their `terms` are pairs if those of `multiply` are."""

    @kernel
    def dots(
        plan: Plan, terms: int, keys: Any, queries: Any, count: int, turned: Pointer, out: Pointer
    ) -> None:
        """`out[key, query]`, by way of the queries turned to `[depth, query]`."""
        transpose(queries[0], queries[1], count, terms, turned, QUERIES)
        left = keys[0], keys[1], 1
        multiply(left, plan.keys, terms, (turned, QUERIES), (out, QUERIES), QUERIES, False)

    @kernel
    def by_query(
        plan: Plan, terms: int, weights: Pointer, values: Any, count: int, scratch: Any
    ) -> None:
        """Leaves each query's weighted sum of `values`, times its factor, in `upright`."""
        factor, turned, upright = scratch
        left, span = (values[0], 1, values[1]), values[1]
        multiply(left, plan.depth, terms, (weights, QUERIES), (turned, QUERIES), count, False)
        for place in range(0, plan.depth * QUERIES, BUNDLE):
            store(turned, place, load_bundle(turned, place) * factor)
        transpose(turned, QUERIES, plan.depth, count, upright, span)

    return dots, by_query


@kernel
def _tokens(plan: Plan, array: Pointer, head: int, tokens: int, first: int) -> tuple[Pointer, int]:
    """A head's part of an operand or a result, from token `first` on."""
    example, own = divmod(head, plan.heads)
    start = ((example * tokens + first) * plan.heads + own) * plan.depth
    return at(array, start), plan.heads * plan.depth


@kernel
def _given(frame: Pointer, plan: Plan, number: int, head: int, first: int) -> tuple[Pointer, int]:
    """As `_tokens`, of the queries, the keys or the values, which are numbered from zero."""
    tokens, width = plan.keys if number else plan.queries, plan.heads * plan.depth
    if not plan.joined:
        return _tokens(plan, operand(frame, number), head, tokens, first)
    example, own = divmod(head, plan.heads)
    start = (3 * (example * tokens + first) + number) * width + own * plan.depth
    return at(operand(frame, 0), start), 3 * width


@kernel
def room(rows: int, columns: int) -> tuple[Pointer, int]:
    """A matrix of zeros, with more than enough rows for whole tiles."""
    span = rounded_up(columns, LANES)
    start = allocate((rows + ROWS) * span)
    for place in range(0, (rows + ROWS) * span, LANES):
        store(start, place, splat(0.0))
    return start, span


@kernel
def _copy_head(frame: Pointer, plan: Plan, head: int, keys: Any, values: Any) -> None:
    """The keys take on the logits' scale, for a softmax in base 2."""
    gain = plan.depth**-0.5 * LOG2_E
    _copy(_given(frame, plan, 1, head, 0), plan.keys, plan.depth, gain, keys)
    _copy(_given(frame, plan, 2, head, 0), plan.keys, plan.depth, 1.0, values)


@kernel
def pair_each_row(matrix: Any, rows: int, columns: int) -> None:
    for row in range(rows):
        pair_along(at(matrix[0], row * matrix[1]), columns, at(matrix[0], row * matrix[1]))


def _forward(rounding: bool) -> Any:
    """Factors are rounded where they lie in scratch memory."""
    dots, by_query = products_by(product_of_pairs if rounding else product)

    def forward(frame: Pointer, task: int) -> None:
        if task < 0:
            return
        plan = Plan(*widened(plan_start(frame), FIELDS))
        keys, values = room(plan.keys, plan.depth), room(plan.keys, plan.depth)
        weights, turned = room(plan.keys, QUERIES)[0], room(plan.depth, QUERIES)[0]
        block = room(QUERIES, plan.depth)
        share, part = divmod(task, plan.parts)
        low = share * plan.heads_per_task
        by_depth = pairs_in(plan.depth) if rounding else plan.depth
        by_key = pairs_in(plan.keys) if rounding else plan.keys
        for head in range(low, min(low + plan.heads_per_task, plan.all_heads)):
            _copy_head(frame, plan, head, keys, values)
            if rounding:
                pair_each_row(keys, plan.keys, plan.depth)
                pair_rows(values, plan.keys, plan.depth, values)
            for first in range(part * QUERIES, plan.queries, plan.parts * QUERIES):
                count = min(QUERIES, plan.queries - first)
                _copy(_given(frame, plan, 0, head, first), count, plan.depth, 1.0, block)
                if rounding:
                    pair_each_row(block, count, plan.depth)
                dots(plan, by_depth, keys, block, count, turned, weights)
                scratch = exponentiate(plan, weights), turned, block[0]
                if rounding:
                    pair_rows((weights, QUERIES), plan.keys, QUERIES, (weights, QUERIES))
                out = _tokens(plan, result(frame, 0), head, plan.queries, first)
                by_query(plan, by_key, weights, values, count, scratch)
                _copy(block, count, plan.depth, 1.0, out)
        for own in keys[0], values[0], weights, turned, block[0]:
            release(own)

    return forward


forward, rounded_forward = exact_and_rounded(_forward)
_dots, _by_query = products_by(product)


@kernel
def _pull_back(plan: Plan, weights: Pointer, pulled: Pointer) -> None:
    """Turns logits into weights, and the weights' gradient into the logits'."""
    factor, end = exponentiate(plan, weights), plan.keys * QUERIES
    mean = 0.0 * factor
    for place in range(0, end, BUNDLE):
        weight = load_bundle(weights, place) * factor
        store(weights, place, weight)
        mean = mean + weight * load_bundle(pulled, place)
    mean = mean + halves_swapped(mean)
    for place in range(0, end, BUNDLE):
        store(pulled, place, load_bundle(weights, place) * (load_bundle(pulled, place) - mean))


def backward(frame: Pointer, task: int) -> None:
    """Computes the weights again."""
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), FIELDS))
    keys, values = room(plan.keys, plan.depth), room(plan.keys, plan.depth)
    dkeys, dvalues = room(plan.keys, plan.depth), room(plan.keys, plan.depth)
    weights, pulled = room(plan.keys, QUERIES)[0], room(plan.keys, QUERIES)[0]
    queries, dy = room(QUERIES, plan.depth), room(QUERIES, plan.depth)
    turned, low = room(plan.depth, QUERIES)[0], task * plan.heads_per_task
    for head in range(low, min(low + plan.heads_per_task, plan.all_heads)):
        _copy_head(frame, plan, head, keys, values)
        for first in range(0, plan.queries, QUERIES):
            count = min(QUERIES, plan.queries - first)
            for number, block in (0, queries), (3, dy):
                given = _tokens(plan, operand(frame, number), head, plan.queries, first)
                _copy(given, count, plan.depth, 1.0, block)
            _dots(plan, plan.depth, keys, queries, count, turned, weights)
            _dots(plan, plan.depth, values, dy, count, turned, pulled)
            _pull_back(plan, weights, pulled)
            product((pulled, QUERIES, 1), plan.keys, count, queries, dkeys, plan.depth, first > 0)
            product((weights, QUERIES, 1), plan.keys, count, dy, dvalues, plan.depth, first > 0)
            out = _tokens(plan, result(frame, 0), head, plan.queries, first)
            scratch = splat(1 / LOG2_E), turned, dy[0]
            _by_query(plan, plan.keys, pulled, keys, count, scratch)
            _copy(dy, count, plan.depth, 1.0, out)
        for number, gradient, gain in (1, dkeys, plan.depth**-0.5), (2, dvalues, 1.0):
            out = _tokens(plan, result(frame, number), head, plan.keys, 0)
            _copy(gradient, plan.keys, plan.depth, gain, out)
    for own in keys, values, dkeys, dvalues, queries, dy:
        release(own[0])
    for start in weights, pulled, turned:
        release(start)


def plan_for(heads: int, shape: tuple[int, ...], keys: int) -> tuple[int, Plan]:
    """`shape` is that of the queries."""
    batch, queries, width = shape
    tasks = int(np.clip(math.prod(shape) * keys // TASK_MULTIPLY_ADDS, 1, TASKS))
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


def _launch_forward(heads: int, shape: tuple[int, ...], operands: list[Array]) -> Array:
    shares, plan = plan_for(heads, shape, operands[-1].shape[1])
    plan = plan._replace(joined=len(operands) == 1)
    name = "attention.rounded_forward" if rounds_products() else "attention.forward"
    return launch(name, shares * plan.parts, plan, operands, [shape])[0]


def _gradients(heads: int, parts: Any, _: Any, dy: Array) -> list[Array]:
    shapes = [part.shape for part in parts]
    tasks, plan = plan_for(heads, shapes[0], shapes[1][1])
    return launch("attention.backward", tasks, plan, [*parts, dy], shapes)


attend = Op(
    reference=reference.attend,
    settings=1,
    fits=_fits,
    compute=lambda heads, *parts: _launch_forward(heads, parts[0].shape, list(parts)),
    backward=_gradients,
)

attend_to_self = Op(
    reference=reference.attend_to_self,
    settings=1,
    fits=lambda heads, joined: joined.ndim == 3 and joined.shape[2] % (3 * heads) == 0,
    compute=lambda heads, joined: _launch_forward(
        heads, (*joined.shape[:2], joined.shape[2] // 3), [joined]
    ),
    unfused=lambda heads, joined: attend(heads, *jnp.split(joined, 3, axis=-1)),
)
"""Reads the three where they lie, which spares a pass over memory."""
