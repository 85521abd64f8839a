"""Products in bfloat16 on a CPU, against XLA's own in float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.models.checks import (
    Layers,
    assert_close,
    kernels_in,
    needs_kernels,
    noise,
    quick_jit,
)
from uatr_jax import accelerate
from uatr_jax.models import Network, Outputs
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import ConvNorm, TransformerLayer, gelu
from uatr_jax.ops import attention, conv, cpu, platform, precision, reference
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.shifted_windows import ShiftedWindows

ROUNDING = 2.0**-8
"""The most that rounding to bfloat16 moves a number, as a share of it."""

pytestmark = needs_kernels


@pytest.fixture(scope="module")
def with_the_instruction():
    if cpu.signature() != cpu.WITH_BFLOAT16:
        pytest.skip("needs AVX512-BF16")


needs_bfloat16 = pytest.mark.usefixtures("with_the_instruction")


def rounded(x):
    return np.float32(np.asarray(x).astype(jnp.bfloat16))


def in_bfloat16(function):
    def call(*arguments):
        with jax.default_matmul_precision("bfloat16"):
            return function(*arguments)

    return call


def with_gradients(function, x, kernel, dy):
    y, pull_back = jax.vjp(function, x, kernel)
    return y, *pull_back(dy)


def convolutions(geometry, shape, inputs, outputs):
    """Ours and XLA's, and operands for them. Our gradients are traced outside the setting."""
    x = noise(*shape, geometry.groups * inputs)
    kernel = noise(*geometry.size, inputs, geometry.groups * outputs)
    dy = noise(len(x), *geometry.outputs(x.shape), kernel.shape[3], seed=1)
    ours = in_bfloat16(functools.partial(conv.convolve, geometry))
    plain = functools.partial(reference.convolve, geometry)
    both = (jax.jit(functools.partial(with_gradients, one)) for one in (ours, plain))
    return *both, (x, kernel, dy)


@needs_bfloat16
@settings(max_examples=8)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(2, 13), st.integers(2, 13)),
    size=st.sampled_from([(1, 1), (3, 3), (6, 6), (1, 7), (5, 1)]),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    channels=st.sampled_from([(1, 17, 50), (1, 33, 7), (2, 35, 18), (16, 2, 2), (8, 8, 4)]),
)
@example((4, 30, 27), (3, 3), 2, 1, (1, 41, 100))  # Many tasks.
@example((1, 3, 5), (1, 1), 1, 1, (1, 1001, 530))  # Shared out by channels alone.
@example((2, 9, 11), (7, 7), 2, 1, (1, 3, 50))
@example((9, 3, 150), (3, 3), 1, 1, (16, 2, 4))
@example((2, 41, 45), (3, 3), 2, 1, (8, 4, 8))
@example((2, 9, 11), (3, 3), 1, 2, (6, 16, 16))
def test_numbers_that_bfloat16_holds_are_convolved_as_in_float32(
    shape, size, stride, dilation, channels
):
    groups, inputs, outputs = channels
    geometry = Geometry.centred(size, stride, dilation, groups)
    ours, plain, operands = convolutions(geometry, shape, inputs, outputs)
    operands = [rounded(operand) for operand in operands]
    assert_close(ours(*operands), plain(*operands))
    assert "rounded_" in kernels_in(ours, *operands)


@needs_bfloat16
@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(1, 19, 21), (8, 4, 8)])
def test_each_factor_is_rounded_to_the_nearest_and_no_sum_is(groups, inputs, outputs):
    geometry = Geometry.centred((3, 3), 2, groups=groups)
    ours, plain, operands = convolutions(geometry, (2, 9, 11), inputs, outputs)
    assert_close(ours(*operands), plain(*map(rounded, operands)))
    results = ours(*operands), plain(*operands), plain(*map(np.abs, operands))
    for actual, exact, size in zip(*results, strict=True):
        assert ROUNDING / 20 < np.max(np.abs(actual - exact) / size) < 2 * ROUNDING


@needs_bfloat16
@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(1, 17, 21), (8, 4, 8)])
def test_nan_reaches_just_the_outputs_that_it_does_in_float32(groups, inputs, outputs):
    geometry = Geometry((1, 3), groups=groups)
    ours, plain, (x, kernel, dy) = convolutions(geometry, (2, 3, 7), inputs, outputs)
    x[1, 0, 0, 0] = np.nan
    np.testing.assert_array_equal(*(np.isnan(own(x, kernel, dy)[0]) for own in (ours, plain)))


@needs_bfloat16
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "heads", "depth"),
    [(1, 700, 90, 2, 16), (9, 5, 1, 4, 3), (3, 70, 45, 2, 57)],
)
def test_attention_is_within_a_few_roundings_of_the_plain_one(batch, queries, keys, heads, depth):
    parts = [noise(batch, n, heads * depth, seed=s) for s, n in enumerate((queries, keys, keys))]
    ours = in_bfloat16(functools.partial(attention.attend, heads))
    assert_close(quick_jit(ours)(*parts), reference.attend(heads, *parts), 3 * ROUNDING)
    assert "rounded_forward" in kernels_in(ours, *parts)


@needs_bfloat16
def test_attention_in_windows_is_within_a_few_roundings_of_the_plain_one():
    windows = ShiftedWindows((9, 14), 7, True)
    parts = noise(2, *windows.padded, 3 * 2 * 25), noise(2, 49, 49)
    ours = in_bfloat16(functools.partial(attention.attend_in_windows, windows))
    assert_close(
        quick_jit(ours)(*parts), reference.attend_in_windows(windows, *parts), 3 * ROUNDING
    )
    assert "window_attention.rounded_forward" in kernels_in(ours, *parts)


@needs_bfloat16
def test_a_transformer_layer_is_all_kernels_and_within_a_few_roundings_of_flaxs():
    layer = TransformerLayer(38, 2, 70, gelu, rngs=nnx.Rngs(0))
    graph, state = nnx.split(accelerate(layer))
    state = jax.tree.map(lambda own: np.asarray(own) + 0.1 * noise(*own.shape), state)
    x = noise(3, 35, 38)

    def results(state, x):
        y, pull_back = jax.vjp(nnx.merge(graph, state), x)
        return nnx.merge(graph, state)(x), y, pull_back(x)

    with platform.portable():
        expected = quick_jit(results)(state, x)
    assert_close(quick_jit(in_bfloat16(results))(state, x), expected, 3 * ROUNDING)
    at_rest = kernels_in(in_bfloat16(nnx.merge(graph, state)), x)
    assert "stablehlo.add" not in at_rest and "stablehlo.slice" not in at_rest


@needs_bfloat16
@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("training", [True, False])
def test_a_norm_and_a_shortcut_follow_a_rounded_convolution_in_float32(groups, training):
    layer = ConvNorm(32, 64, 3, stride=2, groups=groups, activation=nnx.silu, rngs=nnx.Rngs(0))
    layer.conv.kernel.set_value(jnp.asarray(rounded(layer.conv.kernel[...])))
    layer.train() if training else layer.eval()
    operands = rounded(noise(3, 20, 31, 32)), noise(3, 10, 16, 64)
    ours = in_bfloat16(lambda *given: accelerate(nnx.clone(layer))(*given))
    assert_close(quick_jit(ours)(*operands), quick_jit(lambda *x: nnx.clone(layer)(*x))(*operands))
    assert "rounded_convolve" in kernels_in(ours, *operands)


class TwoLayers(Network):
    input_rank = 1

    def __init__(self, dtype):
        self.body = nnx.Linear(32, 32, dtype=dtype, rngs=nnx.Rngs(0))
        self.head = nnx.Linear(32, 20, rngs=nnx.Rngs(1))

    def __call__(self, x, keys=None):
        embedding = self.body(x)
        return Outputs(self.head(embedding), embedding)


@pytest.mark.parametrize(
    ("wanted", "dtype"), [("bfloat16", None), ("bfloat16", jnp.float32), ("float32", None)]
)
def test_a_classifier_rounds_only_the_layers_that_follow_its_precision(wanted, dtype):
    network, x = TwoLayers(dtype), noise(64, 32)
    body, head = (np.asarray(layer.kernel[...]) for layer in (network.body, network.head))
    model = Classifier(network, np.float32(0), np.float32(1), wanted)
    # The caller's own setting has no say.
    call = in_bfloat16(lambda x: model(x)) if wanted == "float32" else lambda x: model(x)
    logits, embedding = quick_jit(call)(x)
    rounds = (wanted, dtype, cpu.signature()) == ("bfloat16", None, cpu.WITH_BFLOAT16)
    assert_close(embedding, rounded(x) @ rounded(body) if rounds else x @ body)
    assert_close(logits, np.asarray(embedding) @ head)
    assert "dot_general" not in kernels_in(call, x)


def test_a_module_keeps_the_full_precision_that_it_asks_for():
    def forward(module, x):
        with jax.default_matmul_precision("highest"):
            return module.dense(x)

    module = accelerate(Layers(forward, dense=nnx.Linear(32, 32, rngs=nnx.Rngs(0))))
    x = noise(64, 32)
    assert_close(quick_jit(in_bfloat16(module))(x), x @ np.asarray(module.dense.kernel[...]))


@pytest.mark.parametrize(
    ("signature", "fastest", "activations"),
    [
        ("avx512bf16", "bfloat16", "float32"),
        ("avx512f", "float32", "float32"),
        ("", "float32", "bfloat16"),
    ],
)
def test_the_fastest_type_follows_the_processor(signature, fastest, activations, monkeypatch):
    monkeypatch.setattr(cpu, "signature", lambda: signature)
    assert (precision.fastest(), precision.choose("auto")) == (fastest, "float32")
    assert precision.of_activations("bfloat16") == activations
    with platform.tracing_for("gpu"):
        assert precision.of_activations("bfloat16") == "bfloat16"


def test_closures_of_one_name_compile_to_symbols_that_no_order_of_compiling_confuses():
    from uatr_jax.ops.cpu import products

    names = [own.py_func.__qualname__ for own in (products.product, products.product_of_pairs)]
    assert names[0] != names[1]
