"""The Numba kernels against XLA's own operations."""

import concurrent.futures
import functools

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.models.checks import (
    assert_close,
    calls_kernels,
    needs_kernels,
    noise,
    value_and_gradients,
)
from uatr_jax.models import cnn_lstm
from uatr_jax.models.layers import (
    BatchNorm,
    ConvNorm,
    LayerNorm,
    attend,
    lowerings,
    max_pool,
    tile_max,
)
from uatr_jax.ops import cpu, platform
from uatr_jax.ops.geometry import Geometry
from uatr_jax.training import bundling

pytestmark = needs_kernels


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(2, 13), st.integers(2, 13)),
    size=st.sampled_from([(1, 1), (3, 3), (6, 6), (1, 7), (5, 1)]),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    channels=st.sampled_from(
        [
            (1, 1, 5),
            (1, 4, 4),
            (1, 13, 50),
            (1, 24, 70),
            (2, 3, 2),
            (8, 2, 4),
            (3, 32, 16),
            (21, 1, 1),
        ]
    ),
)
@example((4, 40, 37), (3, 3), 2, 1, (1, 40, 100))  # Many tasks.
@example((3, 22, 39), (3, 3), 1, 1, (1, 37, 100))  # By Winograd.
@example((25, 4, 7), (3, 3), 1, 1, (1, 200, 130))
@example((4, 40, 37), (3, 3), 1, 1, (100, 1, 1))
@example((2, 9, 11), (3, 3), 1, 1, (14, 4, 4))
@example((2, 9, 11), (3, 3), 2, 1, (9, 8, 8))
@example((2, 9, 11), (1, 21), 1, 1, (40, 1, 1))
@example((2, 9, 11), (7, 7), 2, 1, (1, 3, 50))
@example((2, 9, 11), (5, 1), 1, 2, (3, 2, 2))
@example((1, 3, 4), (3, 3), 1, 1, (1, 200, 130))  # Shared out by channels alone.
def test_a_convolution_and_its_gradients_equal_xlas(shape, size, stride, dilation, channels):
    groups, inputs, outputs = channels
    geometry = Geometry(size, stride, dilation, groups)
    x, kernel = noise(*shape, groups * inputs), noise(*size, inputs, groups * outputs)
    ours, theirs = (
        jax.jit(functools.partial(value_and_gradients, functools.partial(how, geometry)))(x, kernel)
        for how in (lowerings.compiled, lowerings.native)
    )
    assert_close(ours, theirs)
    assert calls_kernels(functools.partial(lowerings.compiled, geometry), x, kernel)


def assert_as_portable(function, *arguments):
    both = jax.jit(lambda *given: (function(*given), value_and_gradients(function, *given)))
    assert cpu.TARGET in both.lower(*arguments).as_text()
    with platform.portable():
        assert cpu.TARGET not in both.lower(*arguments).as_text()
        expected = both(*arguments)
    assert_close(both(*arguments), expected)


def set_terms(norm, scale, bias, training):
    norm.scale, norm.bias, norm.use_running_average = (
        nnx.Param(scale),
        nnx.Param(bias),
        not training,
    )
    norm.mean, norm.var = (
        nnx.BatchStat(jax.device_put(noise(len(bias), seed=3))),
        nnx.BatchStat(jax.device_put(0.5 + noise(len(bias), seed=4) ** 2)),
    )


@pytest.mark.parametrize("activation", ["identity", "relu", "silu", "relu6", "hard_swish"])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_and_its_gradients_equal_the_plain_passes(activation, training):
    def normalise(x, scale, bias):
        set_terms(norm := BatchNorm(21, activation), scale, bias, training)
        return norm(x)

    assert_as_portable(normalise, 1 + noise(3, 30, 31, 21), 3 * noise(21), noise(21, seed=2))


@pytest.mark.parametrize(("groups", "activation"), [(1, "identity"), (1, "silu"), (10, "silu")])
@pytest.mark.parametrize("training", [True, False])
def test_a_convolution_with_its_norm_and_a_shortcut_equals_the_plain_one(
    groups, activation, training
):
    kernel = ConvNorm(40, 40, 3, groups=groups, rngs=nnx.Rngs(0))

    def layer(x, scale, bias, plus):
        own = nnx.clone(kernel)
        own.norm = BatchNorm(40, activation)
        set_terms(own.norm, scale, bias, training)
        return own(own(x), plus) + own.norm.var[...]

    assert_as_portable(
        layer, noise(3, 20, 31, 40), noise(40), noise(40, seed=2), noise(3, 20, 31, 40, seed=2)
    )


@pytest.mark.parametrize("shape", [(3, 5), (2, 900, 50)])
def test_layer_norm_and_its_gradients_equal_the_plain_ones(shape):
    def normalise(x, scale, bias):
        norm = LayerNorm(shape[-1])
        norm.scale, norm.bias = nnx.Param(scale), nnx.Param(bias)
        return norm(x)

    assert_as_portable(normalise, 3 + noise(*shape), noise(shape[-1]), noise(shape[-1], seed=2))


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "heads", "depth"),
    [(1, 700, 90, 2, 16), (9, 5, 1, 4, 3), (3, 70, 45, 2, 56)],
)
def test_attention_and_its_gradients_equal_the_plain_ones(batch, queries, keys, heads, depth):
    parts = (
        2 * noise(batch, tokens, heads * depth, seed=n)
        for n, tokens in enumerate((queries, keys, keys))
    )
    assert_as_portable(functools.partial(attend, heads), *parts)


@pytest.mark.parametrize("pool", [max_pool, lambda x: tile_max(x, 2), lambda x: tile_max(x, 3)])
@pytest.mark.parametrize("shape", [(3, 41, 50, 37), (5, 1, 14, 3)])
def test_pools_and_their_gradients_equal_the_plain_ones(pool, shape):
    assert_as_portable(pool, noise(*shape) - 3)
    assert np.isnan(pool(np.full(shape, np.nan, np.float32))).all()


def test_the_sparse_gradient_of_a_pooled_convolution_equals_the_plain_one():
    assert_as_portable(
        lambda x, kernel: jax.nn.relu(cnn_lstm._convolve_and_pool(x, kernel) - 15),
        noise(37, 1, 21, 64),
        noise(1, 3, 64, 23),
    )


def test_silu_holds_at_extremes_and_passes_nan_on():
    norm = BatchNorm(7, "silu")
    norm.use_running_average = True
    x = np.float32([[-1e6, -90, -1e-3, 20, 90, 1e6, np.nan]])
    np.testing.assert_allclose(norm(x), jax.nn.silu(x), rtol=1e-4, atol=1e-20)


def test_results_are_the_same_to_the_bit_when_many_threads_call_at_once():
    convolve = functools.partial(lowerings.compiled, Geometry((3, 3)))
    run = jax.jit(functools.partial(value_and_gradients, convolve))
    arguments = noise(4, 30, 30, 32), noise(3, 3, 32, 32)
    expected = jax.device_get(run(*arguments))
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda _: jax.device_get(run(*arguments)), range(60)):
            np.testing.assert_equal(result, expected)


def test_bundling_small_parameters_changes_no_update():
    params = {"a": noise(3), "b": noise(200, 200), "c": noise(2, 17), "d": noise(1)}
    gradients, optimizer = jax.tree.map(np.cos, params), optax.adamw(0.1, weight_decay=0.1)
    _, state = optimizer.update(params, optimizer.init(params), params)
    updates, expected_state = optimizer.update(gradients, state, params)
    actual = jax.jit(functools.partial(bundling.update, optimizer))(gradients, state, params)
    assert_close(actual, (optax.apply_updates(params, updates), expected_state))


@pytest.mark.parametrize("length", [5, 40])
def test_a_pooled_stem_and_its_gradients_equal_the_plain_ones(length):
    assert_as_portable(cnn_lstm._convolve_and_pool, noise(37, 1, length, 1), noise(1, 3, 1, 64))


@pytest.mark.parametrize(
    ("activation", "steps", "width"), [("sigmoid", 9, 32), ("tanh", 9, 48), ("tanh", 1, 16)]
)
def test_an_lstm_and_its_gradients_equal_the_plain_ones(activation, steps, width):
    graph, state = nnx.split(cnn_lstm.LSTM(5, width, activation, rngs=nnx.Rngs(0)))
    assert_as_portable(lambda state, x: nnx.merge(graph, state)(x), state, 3 * noise(19, steps, 5))


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 8), (16, 24), (12, 11)])
@pytest.mark.parametrize("training", [True, False])
def test_a_thin_convolution_on_joined_pixels_equals_the_plain_one(inputs, outputs, training):
    layer = ConvNorm(inputs, outputs, 3, activation="silu", rngs=nnx.Rngs(0))
    set_terms(layer.norm, noise(outputs), noise(outputs, seed=1), training)
    graph, params, stats = nnx.split(layer, nnx.Param, ...)
    assert_as_portable(
        lambda params, *given: nnx.merge(graph, params, stats, copy=True)(*given),
        *(params, noise(3, 41, 36, inputs), noise(3, 41, 36, outputs, seed=2)),
    )
