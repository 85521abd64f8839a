"""Attention within shifted windows. It reads and writes each token where it lies in the map."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu import rounds_products
from uatr_jax.ops.cpu.attention import (
    FIELDS,
    QUERIES,
    Plan,
    exponentiate,
    pair_each_row,
    plan_for,
    products_by,
    room,
)
from uatr_jax.ops.cpu.bfloat16 import exact_and_rounded, pair_rows, pairs_in
from uatr_jax.ops.cpu.ffi import (
    integers,
    operand,
    operand_address,
    plan_start,
    release,
    result,
    widened,
)
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.products import product, product_of_pairs
from uatr_jax.ops.cpu.simd import (
    LANES,
    LOG2_E,
    Pointer,
    at,
    if_less,
    kernel,
    load,
    load_some,
    prefetch,
    rounded_up,
    splat,
    store,
    store_some,
)
from uatr_jax.ops.op import Op
from uatr_jax.ops.shifted_windows import APART, ShiftedWindows

_JOINED, _BIAS, _REGIONS, _PLACES = range(4)


@kernel
def _gather(source: Any, places: Pointer, rows: int, depth: int, gain: float, target: Any) -> None:
    """Each matrix is a pointer and a stride. It also asks for the next head's values."""
    for row in range(rows):
        token = at(source[0], places[row] * source[1])
        for lane in range(0, depth, LANES):
            prefetch(token, depth + LANES + lane)
            store(target[0], row * target[1] + lane, load_some(token, lane, depth - lane) * gain)


@kernel
def _scatter(source: Any, places: Pointer, rows: int, depth: int, target: Any) -> None:
    for row in range(rows):
        token = at(target[0], places[row] * target[1])
        for lane in range(0, depth, LANES):
            store_some(token, lane, depth - lane, load(source[0], row * source[1] + lane))


@kernel
def _add_bias(keys: int, first: int, bias: Any, regions: Pointer, logits: Pointer) -> None:
    """To the logits of the queries from `first` on."""
    for key in range(keys):
        for lane in range(0, QUERIES, LANES):
            logit = load(logits, key * QUERIES + lane) + load(bias[0], key * bias[1] + first + lane)
            gap = load(regions, first + lane) - splat(regions[key])
            logit = if_less(gap * gap, 0.5, logit, logit + APART * LOG2_E)
            store(logits, key * QUERIES + lane, logit)


def _forward(rounding: bool) -> Any:
    """As `attention.forward`, to whose plan each window is an example."""
    dots, by_query = products_by(product_of_pairs if rounding else product)

    def forward(frame: Pointer, task: int) -> None:
        if task < 0:
            return
        plan = Plan(*widened(plan_start(frame), FIELDS))
        [windows] = widened(at(plan_start(frame), FIELDS), 1)
        tokens, depth, width = plan.keys, plan.depth, plan.heads * plan.depth
        keys, values, block = room(tokens, depth), room(tokens, depth), room(QUERIES, depth)
        weights, turned = room(tokens, QUERIES)[0], room(depth, QUERIES)[0]
        by_depth = pairs_in(depth) if rounding else depth
        by_key = pairs_in(tokens) if rounding else tokens
        low, span = task * plan.heads_per_task, rounded_up(tokens, QUERIES)
        for number in range(low, min(low + plan.heads_per_task, plan.all_heads)):
            example, window = divmod(number // plan.heads, windows)
            head, start = number % plan.heads, example * windows * tokens * width
            given = at(operand(frame, _JOINED), 3 * start + head * depth)
            out = at(result(frame, 0), start + head * depth), width
            bias = at(operand(frame, _BIAS), head * tokens * span), span
            regions = at(operand(frame, _REGIONS), window * span)
            places = at(integers(operand_address(frame, _PLACES)), window * tokens)
            gain = depth**-0.5 * LOG2_E
            _gather((at(given, width), 3 * width), places, tokens, depth, gain, keys)
            _gather((at(given, 2 * width), 3 * width), places, tokens, depth, 1.0, values)
            if rounding:
                pair_each_row(keys, tokens, depth)
                pair_rows(values, tokens, depth, values)
            for first in range(0, tokens, QUERIES):
                count = min(QUERIES, tokens - first)
                _gather((given, 3 * width), at(places, first), count, depth, 1.0, block)
                if rounding:
                    pair_each_row(block, count, depth)
                dots(plan, by_depth, keys, block, count, turned, weights)
                _add_bias(tokens, first, bias, regions, weights)
                scratch = exponentiate(plan, weights), turned, block[0]
                if rounding:
                    pair_rows((weights, QUERIES), tokens, QUERIES, (weights, QUERIES))
                by_query(plan, by_key, weights, values, count, scratch)
                _scatter(block, at(places, first), count, depth, out)
        for own in keys[0], values[0], weights, turned, block[0]:
            release(own)

    return forward


forward, rounded_forward = exact_and_rounded(_forward)


def _fits(windows: ShiftedWindows, joined: Array, bias: Array) -> bool:
    return (
        joined.shape[1:-1] == windows.padded
        and bias.shape[1:] == windows.offsets().shape
        and joined.shape[3] % (3 * len(bias)) == 0
    )


def _compute(windows: ShiftedWindows, joined: Array, bias: Array) -> Array:
    places, width = windows.places(), joined.shape[3] // 3
    count, tokens = places.shape
    tasks, plan = plan_for(len(bias), (len(joined) * count, tokens, width), tokens)
    spare = (0, -tokens % QUERIES)
    operands: list[Array | np.ndarray] = [
        joined,
        jnp.pad(bias.mT * LOG2_E, [(0, 0), (0, 0), spare]),
        np.pad(windows.regions(), [(0, 0), spare]).astype(np.float32),
        places.astype(np.int32),
    ]
    name = "window_attention.rounded_forward" if rounds_products() else "window_attention.forward"
    return launch(name, tasks, [*plan, count], operands, [(*joined.shape[:3], width)])[0]


attend = Op(reference=reference.attend_in_windows, settings=1, fits=_fits, compute=_compute)
