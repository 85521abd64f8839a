"""The Numba kernels against XLA's own operations."""

import concurrent.futures
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.models.checks import (
    Layers,
    assert_as_flax,
    assert_close,
    calls_kernels,
    kernels_in,
    needs_kernels,
    noise,
    quick_jit,
    value_and_gradients,
)
from uatr_jax import accelerate
from uatr_jax.models import cnn_lstm
from uatr_jax.models.layers import ConvNorm, gelu
from uatr_jax.ops import conv, cpu, norm, platform, pool, reference
from uatr_jax.ops.attention import attend, attend_in_windows, simam
from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.reference import Norm
from uatr_jax.ops.shifted_windows import ShiftedWindows
from uatr_jax.training import bundling

pytestmark = needs_kernels


@settings(max_examples=18)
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
    geometry = Geometry.centred(size, stride, dilation, groups)
    x, kernel = noise(*shape, groups * inputs), noise(*size, inputs, groups * outputs)
    ours, theirs = (
        jax.jit(functools.partial(value_and_gradients, functools.partial(how, geometry)))(x, kernel)
        for how in (conv.convolve, reference.convolve)
    )
    assert_close(ours, theirs)
    assert calls_kernels(functools.partial(conv.convolve, geometry), x, kernel)


def assert_as_portable(function, *arguments):
    both = quick_jit(lambda *given: (function(*given), value_and_gradients(function, *given)))
    assert cpu.TARGET in both.lower(*arguments).as_text()
    with platform.portable():
        assert cpu.TARGET not in both.lower(*arguments).as_text()
        expected = both(*arguments)
    assert_close(both(*arguments), expected)


def in_mode(module, training):
    """With stored statistics that are not the initial ones."""
    for _, layer in nnx.iter_modules(module):
        if isinstance(layer, nnx.BatchNorm):
            layer.mean.set_value(jax.device_put(noise(layer.num_features, seed=3)))
            layer.var.set_value(jax.device_put(0.5 + noise(layer.num_features, seed=4) ** 2))
    module.train() if training else module.eval()
    return module


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_batch_norm_and_its_gradients_equal_the_plain_passes(activation):
    settings = Norm(activation, epsilon=0.01)

    def normalise(x, scale, bias):
        by_batch = norm.normalise_batch(settings, x, [*norm.moments(x), scale, bias], None)
        stored = [noise(21, seed=3), 0.5 + scale**2, scale, bias]
        return jnp.stack([by_batch, norm.normalise(settings, x, stored, None)])

    assert_as_portable(normalise, 1 + noise(3, 30, 31, 21), 3 * noise(21), noise(21, seed=2))


@pytest.mark.parametrize(("groups", "activation"), [(1, None), (1, nnx.silu), (10, nnx.silu)])
@pytest.mark.parametrize("training", [True, False])
def test_a_convolution_with_its_norm_and_a_shortcut_equals_flaxs(groups, activation, training):
    layer = ConvNorm(40, 40, 3, groups=groups, activation=activation, rngs=nnx.Rngs(0))
    module = in_mode(Layers(lambda m, x, plus: m.layer(m.layer(x), plus), layer=layer), training)
    operations = assert_as_flax(module, noise(3, 20, 31, 40), noise(3, 20, 31, 40, seed=2))
    assert ("logistic" in operations or "exponential" in operations) == (
        activation is not None and not training
    )


def test_a_shortcut_that_is_the_input_too_or_is_used_again_is_not_overwritten():
    def forward(module, x):
        y = module.layer(x := jnp.sin(x), x)
        return module.layer(2 * y, y) * y

    layer = ConvNorm(20, 20, 5, rngs=nnx.Rngs(0))
    module, x = in_mode(Layers(forward, layer=layer), training=False), noise(2, 20, 31, 20)
    fast = accelerate(nnx.clone(module))
    assert_close(jax.jit(lambda x: fast(x))(x), quick_jit(lambda x: module(x))(x))


def test_wide_groups_at_rest_go_by_winograd_and_equal_flaxs():
    layer = ConvNorm(3 * 18, 3 * 50, 3, groups=3, activation=nnx.relu, rngs=nnx.Rngs(0))
    operands = noise(3, 15, 18, 3 * 18), noise(3, 15, 18, 3 * 50, seed=2)
    fast = accelerate(nnx.clone(in_mode(layer, training=False)))
    assert "winograd" in kernels_in(fast, *operands)
    assert_close(quick_jit(lambda *given: fast(*given))(*operands), layer(*operands))


def test_a_bias_and_an_activation_join_the_layer_before_them_and_equal_flaxs():
    options = {"bias_init": nnx.initializers.normal(1.0), "rngs": nnx.Rngs(0)}
    module = Layers(
        lambda m, x: gelu(m.dense(nnx.silu(m.conv(x)))),
        conv=nnx.Conv(5, 13, (3, 3), **options),
        dense=nnx.Linear(13, 35, **options),
    )
    x, fast = 3 * noise(2, 7, 9, 5), accelerate(nnx.clone(module))
    assert_as_flax(module, x)
    assert_close(quick_jit(lambda x: fast(x))(x), module(x))
    assert "stablehlo.add" not in kernels_in(fast, x)


@pytest.mark.parametrize("shape", [(3, 5, 7, 75), (2, 1, 1, 3)])
def test_simam_and_its_gradient_equal_the_plain_ones(shape):
    assert_as_portable(simam, 3 + noise(*shape))


@pytest.mark.parametrize("shape", [(3, 5), (2, 900, 50)])
def test_layer_norm_and_its_gradients_equal_the_plain_ones(shape):
    operands = 3 + noise(*shape), noise(shape[-1]), noise(shape[-1], seed=2)
    assert_as_portable(functools.partial(norm.layer_norm, 0.01), *operands)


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


@pytest.mark.parametrize(
    ("windows", "heads", "depth"),
    [(ShiftedWindows((16, 24), 8, True), 4, 24), (ShiftedWindows((5, 17), 7, True), 3, 5)],
)
def test_attention_in_windows_equals_the_plain_one(windows, heads, depth):
    joined = 2 * noise(3, *windows.padded, 3 * heads * depth)
    bias = noise(heads, *windows.offsets().shape)
    assert_as_portable(functools.partial(attend_in_windows, windows), joined, bias)


@pytest.mark.parametrize(
    "window",
    [
        Geometry.centred((3, 3), 2),
        Geometry.tiles((1, 3)),
        Geometry((2, 3), (1, 2), ((1, 0), (0, 2))),
    ],
)
@pytest.mark.parametrize("shape", [(3, 41, 50, 37), (5, 1, 14, 3)])
def test_pools_and_their_gradients_equal_the_plain_ones(window, shape):
    def pools(operations, x):
        return operations.max_pool(window, x) * operations.sum_pool(window, x)

    ours, plain = (functools.partial(pools, own) for own in (pool, reference))
    results = (
        quick_jit(functools.partial(value_and_gradients, own))(noise(*shape) - 3)
        for own in (ours, plain)
    )
    assert_close(*results)
    assert calls_kernels(ours, noise(*shape))


convolve_and_pool = functools.partial(
    conv.convolve_and_pool, Geometry((1, 3)), Geometry.tiles((1, 3))
)


@pytest.mark.parametrize("outputs", [23, 64])  # The second goes through Winograd's form.
def test_a_pooled_convolution_and_its_sparse_gradient_equal_the_plain_ones(outputs):
    assert_as_portable(
        lambda x, kernel: jax.nn.relu(convolve_and_pool(x, kernel) - 15),
        noise(37, 1, 21, 64),
        noise(1, 3, 64, outputs),
    )


@pytest.mark.parametrize("place", range(5))
def test_a_pooled_convolution_passes_nan_on_from_any_place_in_its_window(place):
    x = np.array(noise(2, 1, 5, 64))
    x[0, 0, place, 3] = np.nan
    y = convolve_and_pool(x, noise(1, 3, 64, 32))
    assert np.isnan(y[0]).all() and np.isfinite(y[1]).all()


@pytest.mark.parametrize("name", ["silu", "exact_gelu"])
def test_an_activation_holds_at_extremes_and_passes_nan_on(name):
    x = np.float32([[-1e6, -90, -1e-3, 20, 90, 1e6, np.nan]])
    terms = list(np.float32([[0], [1], [1], [0]]).repeat(7, 1))
    np.testing.assert_allclose(
        norm.normalise(Norm(name), x, terms, None),
        reference.activation(name)(x),
        rtol=1e-4,
        atol=1e-20,
    )


def test_results_are_the_same_to_the_bit_when_many_threads_call_at_once():
    convolve = functools.partial(conv.convolve, Geometry.centred((3, 3)))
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
    actual = jax.jit(functools.partial(bundling.update, optimizer, joins=lambda _: True))(
        gradients, state, params
    )
    assert_close(actual, (optax.apply_updates(params, updates), expected_state))


@pytest.mark.parametrize("length", [5, 40])
def test_a_pooled_stem_and_its_gradients_equal_the_plain_ones(length):
    assert_as_portable(convolve_and_pool, noise(37, 1, length, 1), noise(1, 3, 1, 64))


@pytest.mark.parametrize(
    ("activation", "steps", "width"), [("sigmoid", 9, 32), ("tanh", 9, 48), ("tanh", 1, 16)]
)
def test_an_lstm_and_its_gradients_equal_the_plain_ones(activation, steps, width):
    graph, state = nnx.split(cnn_lstm.LSTM(5, width, activation, rngs=nnx.Rngs(0)))
    assert_as_portable(lambda state, x: nnx.merge(graph, state)(x), state, 3 * noise(19, steps, 5))


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 8), (16, 24), (12, 11)])
@pytest.mark.parametrize("training", [True, False])
def test_a_thin_convolution_by_winograd_equals_the_plain_one(inputs, outputs, training):
    layer = in_mode(ConvNorm(inputs, outputs, 3, activation=nnx.silu, rngs=nnx.Rngs(0)), training)
    operands = noise(3, 41, 36, inputs), noise(3, 41, 36, outputs, seed=2)
    assert "winograd" in assert_as_flax(layer, *operands)


def test_a_long_filter_over_a_long_waveform_has_its_inputs_gradient(monkeypatch):
    monkeypatch.setattr("uatr_jax.ops.cpu.conv.MOST_TABLE_ENTRIES", 1000)
    layer = nnx.Conv(1, 8, 41, 5, rngs=nnx.Rngs(0))
    operations = assert_as_flax(layer, noise(2, 303, 1))
    assert "weight_gradient" in operations and "convolution" in operations
