"""An accelerated module against the same module as Flax runs it."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks import plain_flax
from tests.models.checks import (
    Layers,
    assert_as_flax,
    assert_close,
    kernels_in,
    needs_kernels,
    noise,
    quick_jit,
)
from uatr_jax import UatrError, accelerate, ops

RNGS = nnx.Rngs(0)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (plain_flax.Dense, (3, 9, 12, 2)),
        (plain_flax.Separable, (3, 17, 20, 1)),
        (plain_flax.Waveform, (3, 1100, 1)),
    ],
)
@needs_kernels
def test_a_plain_network_trains_as_in_flax_and_leaves_xla_no_convolution_or_pool(kind, shape):
    network = kind(shape[1:], 4, rngs=RNGS)
    text = assert_as_flax(network, noise(*shape), tolerance=2e-3)
    assert not any(name in text for name in ("convolution", "reduce_window", "select_and_scatter"))
    assert "norm_loops.moments" not in text  # Each convolution gives them.
    network.eval()
    at_rest = kernels_in(accelerate(network), noise(*shape))
    assert "conv_loops.convolve" in at_rest and "norm_loops.normalise" not in at_rest


@needs_kernels
@settings(max_examples=10)
@given(
    sizes=st.lists(st.integers(1, 5), min_size=1, max_size=2),
    strides=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    dilations=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.sampled_from(["SAME", "VALID", "CIRCULAR", 2, (0, 3)]),
    channels=st.sampled_from([(1, 1, 5), (1, 13, 20), (2, 3, 2), (6, 1, 1), (3, 1, 2)]),
)
@example([251], (3, 1), (1, 1), "SAME", (1, 1, 9))
@example([4], (1, 1), (3, 1), "CAUSAL", (1, 7, 9))
@example([1, 1], (2, 3), (1, 1), 1, (1, 7, 9))
def test_any_convolution_runs_in_kernels_and_equals_flaxs(
    sizes, strides, dilations, padding, channels
):
    (groups, inputs, outputs), rank = channels, len(sizes)
    layer = nnx.Conv(
        groups * inputs,
        groups * outputs,
        sizes,
        strides[:rank],
        padding=[padding] * rank if isinstance(padding, tuple) else padding,
        kernel_dilation=dilations[:rank],
        feature_group_count=groups,
        rngs=RNGS,
    )
    assert "convolution" not in assert_as_flax(layer, noise(2, *(11, 10)[:rank], groups * inputs))


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [
        ((4, 3), (2, 2), "SAME"),
        ((2, 1), (3, 2), "VALID"),
        ((5,), (4,), [(7, 0)]),
        ((3, 2), (1, 2), [(0, 0), (0, 5)]),
    ],
)
@needs_kernels
def test_a_transposed_convolution_runs_in_kernels_and_equals_flaxs(size, strides, padding):
    layer = nnx.ConvTranspose(5, 7, size, strides, padding=padding, rngs=RNGS)
    assert "convolution" not in assert_as_flax(layer, noise(2, *(5, 4)[: len(size)], 5))


def conv(**options):
    return nnx.Conv(6, 6, **{"kernel_size": (3, 3), "rngs": RNGS} | options)


def norm(**options):
    return nnx.BatchNorm(6, **{"momentum": 0.5, "rngs": RNGS} | options)


def used_twice(m, x):
    y = m.conv(x)
    z = m.norm(y)
    return nnx.relu(z) + z * y


def two_branches(m, x):
    return nnx.relu6(m.norm(m.conv(x)) + m.other(x))


def pools(m, x):
    y = nnx.max_pool(nnx.relu(m.conv(x)), (3, 2), (1, 2), "SAME")
    y = nnx.avg_pool(y, (2, 3), (2, 1), "SAME", count_include_pad=False)
    return nnx.avg_pool(nnx.avg_pool(y, (3, 3), padding="SAME"), (2, 2), (2, 2))


def scanned(m, x):
    def step(x, _):
        return nnx.max_pool(m.conv(x), (2, 2), padding="SAME"), None

    return jax.lax.scan(step, x, length=2)[0]


@jax.custom_jvp
def relu(x):
    """With another gradient than its namesake's."""
    return jnp.maximum(x, 0)


relu.defjvp(lambda x, dx: (relu(*x), dx[0]))

CASES = {
    "results that are used twice": Layers(used_twice, conv=conv(), norm=norm(epsilon=0.3)),
    "two norms into one sum": Layers(
        two_branches, conv=conv(), norm=norm(use_scale=False), other=norm(use_bias=False)
    ),
    "pools": Layers(pools, conv=conv(feature_group_count=2, strides=(2, 1))),
    "a scan": Layers(scanned, conv=conv(feature_group_count=6, kernel_size=(2, 3))),
    "a namesake of relu": Layers(lambda m, x: relu(m.norm(x)), norm=norm()),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_may_be_joined_is_joined(name, switch):
    assert_as_flax(CASES[name], noise(2, 9, 8, 6))


@needs_kernels
@pytest.mark.parametrize("name", ["results that are used twice", "two norms into one sum"])
def test_it_equals_flax_at_rest_too(name):
    (module := nnx.clone(CASES[name])).eval()
    assert_as_flax(module, noise(2, 9, 8, 6))


def test_what_the_kernels_cannot_do_is_left_to_flax():
    module = nnx.Sequential(
        conv(input_dilation=(2, 1), strides=(1, 2), padding=1),
        conv(padding=[(-1, 0), (1, 1)]),
        nnx.BatchNorm(2, axis=0, rngs=RNGS),
        norm(use_fast_variance=False),
        nnx.LayerNorm(6, reduction_axes=(1, 3), rngs=RNGS),
        nnx.GroupNorm(6, 2, rngs=RNGS),
        conv(kernel_size=(2, 2, 2)),
    )
    assert "uatr_jax_kernel" not in assert_as_flax(module, noise(2, 3, 4, 6), tolerance=2e-4)


@needs_kernels
@pytest.mark.parametrize("masked", [False, True])
def test_a_transformer_equals_flaxs(masked):
    def forward(m, x):
        mask = nnx.make_causal_mask(x[..., 0]) if masked else None
        return m.linear(x + m.attention(m.norm(x), mask=mask))

    module = Layers(
        forward,
        norm=nnx.LayerNorm(8, rngs=RNGS),
        attention=nnx.MultiHeadAttention(2, 8, decode=False, rngs=RNGS),
        linear=nnx.Linear(8, 5, rngs=RNGS),
    )
    text = assert_as_flax(module, noise(3, 20, 8))
    assert "layer_norm.backward" in text
    assert ("attention.backward" in text, "dot_general" in text) == (not masked, masked)


def test_an_accelerators_forms_equal_flaxs():
    def forward(m, x):
        x = nnx.max_pool(nnx.relu(m.row(x)), (3,), (3,)).reshape(2, 4, 4, 6)
        return pools(
            m,
            nnx.max_pool(two_branches(m, x), (3, 3), (2, 2), [(1, 1)] * 2)
            .repeat(3, 1)
            .repeat(2, 2),
        )

    layers = {"row": conv(kernel_size=3, padding="VALID"), "conv": conv(kernel_size=(1, 1))}
    with ops.tracing_for("gpu"):
        text = assert_as_flax(Layers(forward, **layers, norm=norm(), other=norm()), noise(2, 51, 6))
    assert "uatr_jax_kernel" not in text and "convolution" not in text


def test_a_products_own_precision_is_kept_on_an_accelerator():
    layers = [conv(precision=name) for name in ("highest", "high", None)]
    with ops.tracing_for("tpu"):
        text = jax.jit(accelerate(nnx.Sequential(*layers))).lower(noise(1, 4, 4, 6)).as_text()
    lines = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert [line.split("precision ")[1].split(">")[0] for line in lines] == [
        "HIGHEST",
        "HIGH",
        "DEFAULT",
    ]


def test_a_max_pool_ignores_minus_infinity_and_passes_nan_on(switch):
    pool = accelerate(Layers(lambda _, x: nnx.max_pool(x, (2,), (2,))))
    x = np.float32([-np.inf, 1, np.inf, 2, 3, np.nan, np.nan, 4]).reshape(1, -1, 1)
    np.testing.assert_array_equal(quick_jit(pool)(x).ravel(), [1, np.inf, np.nan, np.nan])


class Talkative(nnx.Module):
    """Takes and gives more than arrays, draws random numbers, and records what it sees."""

    def __init__(self):
        self.conv, self.norm = conv(), norm()
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(1))

    def __call__(self, x, *, record=False, branch=False, rngs=None):
        y = self.dropout(self.norm(self.conv(x)), rngs=rngs)
        if record:
            self.seen = nnx.Intermediate(y)
        if branch and y.sum() > -1e9:
            y = 2 * y
        return {"y": y, "name": "talkative", "count": 3}

    def encode(self, x):
        return self.conv(x)


@pytest.mark.parametrize("option", [{}, {"record": True}, {"branch": True}], ids=str)
def test_a_module_keeps_its_side_effects_and_its_python(option):
    def run(module):
        def loss(module, rngs):
            result = module(noise(2, 4, 4, 6), rngs=rngs, **option)
            assert (result["name"], result["count"]) == ("talkative", 3)
            return (result["y"] * module(result["y"])["y"]).sum()

        rngs = nnx.Rngs(dropout=2)
        differentiate = nnx.value_and_grad(loss)
        value, _ = (differentiate if "branch" in option else nnx.jit(differentiate))(module, rngs)
        return value, nnx.state((module, rngs), nnx.Not(nnx.RngKey))

    module = Talkative()
    assert_close(run(accelerate(nnx.clone(module))), run(module), 1e-4)


@needs_kernels
def test_other_methods_and_layers_that_are_called_alone_are_fast_too():
    module = accelerate(Talkative())
    for function in (module.encode, module.conv):
        assert "conv_loops.convolve" in kernels_in(function, noise(2, 4, 4, 6))


def test_outside_a_trace_the_users_code_sees_real_arrays():
    seen = []
    module = Layers(lambda m, x: seen.append(m.conv(x)), conv=conv())
    expected = module.conv(x := noise(1, 4, 4, 6))
    accelerate(module)(x)
    assert_close(np.asarray(*seen), expected)


def test_it_is_the_same_module_with_the_same_state_and_can_be_copied_and_pickled():
    module, x = plain_flax.Unit(6, 6, (3, 3), RNGS), noise(1, 4, 4, 6)
    module.eval()
    before, expected = jax.tree.structure(nnx.state(module)), module(x)
    assert accelerate(module) is module and isinstance(module, plain_flax.Unit)
    assert type(accelerate(nnx.clone(module))) is type(module)
    assert jax.tree.structure(nnx.state(module)) == before
    for again in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert type(again) is type(module)
        assert_close(again(x), expected)
    with pytest.raises(UatrError, match="takes a built"):
        accelerate(plain_flax.Unit)


def test_a_sequential_still_passes_rngs_to_the_layers_that_take_them():
    module, x = nnx.Sequential(nnx.Dropout(0.5)), noise(4, 6)
    expected = module(x, rngs=nnx.Rngs(0))
    assert_close(accelerate(module)(x, rngs=nnx.Rngs(0)), expected)


def test_a_loop_of_the_users_own_follows_the_same_path_as_without():
    def losses(network):
        optimizer = nnx.Optimizer(network, optax.sgd(0.1), wrt=nnx.Param)

        @nnx.jit
        def step(network, optimizer):
            loss, gradients = nnx.value_and_grad(lambda own: (own(x) ** 2 * x).mean())(network)
            optimizer.update(network, gradients)
            return loss

        return np.array([step(network, optimizer) for _ in range(5)])

    network, x = plain_flax.Unit(6, 6, (3,), RNGS), noise(4, 9, 6)
    assert_close(losses(accelerate(nnx.clone(network))), losses(network), 1e-4)
