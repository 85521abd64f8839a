"""Scaled dot-product attention, and SimAM."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from uatr_jax.ops import cpu, platform, reference
from uatr_jax.ops.shifted_windows import ShiftedWindows

Tokens = Float[Array, "b tokens width"]
Heads = Float[Array, "b heads tokens d"]


# Heads with fewer weights than this are not worth a turn of a loop, or computing twice.
FEW_WEIGHTS = 10_000
# An accelerator takes more than this in turns: MGFGNet's first block would need 4 GB of scratch.
MOST_WEIGHTS = 100_000_000


def _by_head(query: Heads, key: Heads, value: Heads) -> Heads:
    if query.shape[2] * key.shape[2] < FEW_WEIGHTS:
        return reference.attend_by_head(query, key, value)
    # The weights are the largest arrays of a network, and quick to compute again.
    forgetful = jax.checkpoint(reference.attend_by_head)
    heads = tuple(jax.lax.collapse(part, 0, 2) for part in (query, key, value))
    if platform.name() == "cpu":  # One head of one example at a time stays in the cache.
        return jax.lax.map(lambda head: forgetful(*head), heads).reshape(query.shape)
    fitting = max(MOST_WEIGHTS // (query.shape[2] * key.shape[2]), 1)
    if platform.name() == "portable" or len(heads[0]) <= fitting:
        return forgetful(query, key, value)
    together = math.gcd(len(heads[0]), 2 ** int(math.log2(fitting)))  # Leaves no remainder.
    in_turns = jax.lax.map(lambda head: forgetful(*head), heads, batch_size=together)
    return in_turns.reshape(query.shape)


def attend(heads: int, query: Tokens, key: Tokens, value: Tokens) -> Tokens:
    if cpu.usable(query):
        return cpu.kernels("attention").attend(heads, query, key, value)
    query, key, value = (reference.split_heads(heads, part) for part in (query, key, value))
    return reference.join_heads(_by_head(query, key, value))


def attend_to_self(heads: int, joined: Float[Array, "b tokens thrice"]) -> Tokens:
    """`attend`, with the queries, keys and values side by side on the last axis."""
    if cpu.usable(joined) and cpu.rounds_products():
        return cpu.kernels("attention").attend_to_self(heads, joined)
    query, key, value = jnp.split(joined, 3, axis=-1)
    return attend(heads, query, key, value)


def attend_in_windows(
    windows: ShiftedWindows,
    joined: Float[Array, "b h w thrice"],
    bias: Float[Array, "heads queries keys"],
) -> Float[Array, "b h w width"]:
    """`attend_to_self` within each window of a padded map, with `bias` added to the logits."""
    if cpu.usable(joined, bias):
        return cpu.kernels("window_attention").attend(windows, joined, bias)
    return reference.attend_in_windows(windows, joined, bias)


def simam(x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
    """Parameter-free attention to the positions that stand out in each channel."""
    return cpu.kernels("simam").simam(x) if cpu.usable(x) else reference.simam(x)
