"""Forward mode and higher derivatives of the layers, against Flax's own and plain formulas."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh, PartitionSpec

from tests.models.checks import (
    assert_close,
    needs_kernels,
    noise,
    quick_jit,
)
from uatr_jax import accelerate
from uatr_jax.models import cnn_lstm
from uatr_jax.models.layers import BatchNorm, ConvSiLU
from uatr_jax.ops import conv, cpu, norm, platform, pool
from uatr_jax.ops.attention import attend
from uatr_jax.ops.geometry import Geometry

IMAGES = (3, 5, 4, 6)
RNGS = nnx.Rngs(0)
LSTM = cnn_lstm.LSTM(2, 16, "tanh", rngs=RNGS)
CONV_NORM = accelerate(ConvSiLU(6, 6, 3, rngs=RNGS))
max_pool = functools.partial(pool.max_pool, Geometry.centred((3, 3), 2))
pooled = functools.partial(conv.convolve_and_pool, Geometry((1, 3)), Geometry.tiles((1, 3)))


def scaled(layer, x, scale):
    layer.scale = nnx.Param(scale)
    return layer(x)


def our_batch_norm(x, scale, axis_name=None):
    layer = nnx.BatchNorm(len(scale), axis_name=axis_name, dtype=x.dtype, rngs=nnx.Rngs(0))
    layer.scale = nnx.Param(scale)
    return accelerate(nnx.Sequential(layer, nnx.silu))(x)


def plain_batch_norm(x, scale):
    rows = x.reshape(-1, len(scale))
    return nnx.silu((x - rows.mean(0)) / jnp.sqrt(rows.var(0) + 1e-5) * scale)


def at_rest(x, kernel):
    layer = nnx.clone(CONV_NORM)
    layer.conv.kernel = nnx.Param(kernel)
    layer.eval()
    return layer(x, x)


def convolutions(groups):
    geometry = Geometry.centred((1, 3), groups=groups)
    return (
        functools.partial(conv.convolve, geometry),
        lambda x, kernel: jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), groups
        ),
        [IMAGES, (1, 3, 6 // groups, 6)],
    )


def flaxs_max_pool(x):
    return nnx.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2)


def plain_attention(query, key):
    weights = jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", query, key) / 2)
    return weights @ key


def plainly(function):
    def run(*operands):
        with platform.portable():
            return function(*operands)

    return run


def recurrence(x, recurrent):
    layer = nnx.clone(LSTM)
    layer.recurrent = nnx.Param(recurrent / 4)
    return layer(x)


# Ours, a plain equal, and the shapes of their operands.
WITH_OWN_BACKWARD = {
    "batch norm": (our_batch_norm, plain_batch_norm, [(7, 6), (6,)]),
    "grouped convolution": convolutions(2),
    "depthwise convolution": convolutions(6),
    "max pool": (max_pool, flaxs_max_pool, [IMAGES]),
    "global max": (pool.global_max, lambda x: x.max((1, 2)), [IMAGES]),
}
ONLY_IN_KERNELS = {
    "folded norm": (at_rest, plainly(at_rest), [IMAGES, (3, 3, 6, 6)]),
    "layer norm": (
        lambda x, scale: norm.layer_norm(1e-5, x, scale, 0 * scale),
        lambda x, scale: jax.nn.standardize(x, epsilon=1e-5) * scale,
        [(5, 6), (6,)],
    ),
    "attention": (lambda q, k: attend(1, q, k, k), plain_attention, [(2, 3, 4), (2, 5, 4)]),
    "lstm": (recurrence, plainly(recurrence), [(2, 3, 2), (16, 64)]),
    "pooled convolution": (
        pooled,
        plainly(pooled),
        [(2, 1, 8, 64), (1, 3, 64, 2)],
    ),
    "pooled stem": (
        pooled,
        plainly(pooled),
        [(2, 1, 8, 1), (1, 3, 1, 16)],
    ),
}


def loss_of(function):
    def loss(operands):
        y = function(*operands)
        return (noise(*y.shape, seed=5) * y * y).sum()

    return loss


def forward(function, direction):
    return lambda operands: jax.jvp(function, (operands,), (direction,))[1]


def reverse(function, direction):
    def along(operands):
        return sum(map(jnp.vdot, jax.grad(function)(operands), direction))

    return along


def assert_second_derivatives_agree(ours, plain, shapes, modes=(reverse, forward)):
    operands, direction = (
        [noise(*shape, seed=seed + n) for n, shape in enumerate(shapes)] for seed in (10, 20)
    )

    def curvature(operands):
        """The Hessian times the direction, by reverse mode over each mode."""
        return [jax.grad(mode(loss_of(ours), direction))(operands) for mode in modes]

    expected = quick_jit(forward(jax.grad(loss_of(plain)), direction))(operands)
    assert_close(quick_jit(curvature)(operands), [expected] * len(modes), 1e-4)


@pytest.mark.parametrize("name", WITH_OWN_BACKWARD)
def test_second_derivatives_equal_the_plain_ones(name, switch):
    assert_second_derivatives_agree(*WITH_OWN_BACKWARD[name])


@needs_kernels
@pytest.mark.parametrize("name", ONLY_IN_KERNELS)
def test_second_derivatives_of_fused_kernels_equal_the_plain_ones(name):
    assert_second_derivatives_agree(*ONLY_IN_KERNELS[name], modes=[reverse])


def test_a_gradient_penalty_and_a_jvp_through_batch_norm_equal_flaxs(switch):
    x, scale, weights = noise(8, 6), 1 + noise(6), noise(8, 6, seed=1)

    def derivatives(make):
        def layer(x, scale):
            return jnp.tanh(scaled(make(), x, scale))

        def penalty(x, scale):
            return jnp.square(jax.grad(lambda x: (weights * layer(x, scale)).sum())(x)).sum()

        pushed = jax.jvp(layer, (x, scale), (weights, scale))
        return jax.value_and_grad(penalty, (0, 1))(x, scale), pushed

    flaxs = nnx.BatchNorm(6, epsilon=1e-5, rngs=nnx.Rngs(0))
    expected = quick_jit(lambda: derivatives(lambda: nnx.clone(flaxs)))()
    assert_close(
        quick_jit(lambda: derivatives(lambda: accelerate(nnx.clone(flaxs))))(), expected, 1e-4
    )


def test_a_third_derivative_through_batch_norm_equals_the_plain_one():
    operands, direction = ([noise(5, 2, seed=n), noise(2, seed=n)] for n in (1, 2))

    def third(function):
        second = reverse(reverse(loss_of(function), direction), direction)
        return quick_jit(forward(second, direction))(operands)

    assert_close(third(our_batch_norm), third(plain_batch_norm), 1e-3)


def test_batch_norm_over_a_mapped_axis_has_the_derivatives_of_one_whole_batch():
    shared = jax.vmap(functools.partial(our_batch_norm, axis_name="n"), (1, None), 1, "n")
    assert_second_derivatives_agree(shared, plain_batch_norm, [(4, 3, 6), (6,)], [reverse])


def test_second_derivatives_hold_under_scan_and_vmap(switch):
    def over_batches(norm, pool):
        return lambda x, scale: jax.lax.map(jax.vmap(lambda batch: pool(norm(batch, scale))), x)

    ours = over_batches(our_batch_norm, max_pool)
    plain = over_batches(plain_batch_norm, flaxs_max_pool)
    assert_second_derivatives_agree(ours, plain, [(2, 2, 2, 3, 2, 2), (2,)], [reverse])


@pytest.mark.parametrize("check_vma", [True, False])
def test_derivatives_hold_inside_shard_map(check_vma):
    def loss(operands):
        return loss_of(functools.partial(our_batch_norm, axis_name="n"))(operands)

    def both(function, operands):
        return jax.grad(function)(operands), forward(function, operands)(operands)

    split = [PartitionSpec("n"), PartitionSpec()]
    mapped = jax.shard_map(
        lambda operands: both(lambda given: jax.lax.psum(loss(given), "n"), operands),
        mesh=Mesh(np.array(jax.devices()[:1]), ("n",)),
        in_specs=(split,),
        out_specs=(split, PartitionSpec()),
        check_vma=check_vma,
    )
    operands = [noise(8, 6), noise(6)]
    expected = quick_jit(functools.partial(both, loss_of(plain_batch_norm)))(operands)
    assert_close(quick_jit(mapped)(operands), expected, 1e-4)


@needs_kernels
def test_a_first_gradient_runs_in_kernels_alone():
    def loss(layer, x):
        return jax.vmap(lambda x: nnx.clone(layer)(x))(x).sum()

    text = quick_jit(jax.grad(loss, (0, 1))).lower(CONV_NORM, noise(2, *IMAGES)).as_text()
    assert cpu.TARGET in text and "stablehlo.convolution" not in text


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_keeps_its_type_and_float32_statistics(dtype):
    x, scale = (30 + 4 * noise(300, 6)).astype(dtype), noise(6)
    layer = accelerate(BatchNorm(6, rngs=RNGS))
    layer.dtype = dtype
    assert layer(x).dtype == norm.layer_norm(1e-5, x, scale, scale).dtype == dtype
    np.testing.assert_allclose(layer.var[...], np.float32(x).var(0), rtol=1e-3)

    def derivatives(function):
        def run(x, scale):
            y, pull_back = jax.vjp(function, x, scale)
            return pull_back(noise(300, 6).astype(dtype)), jax.jvp(function, (x, scale), (y, scale))

        return quick_jit(run)(x, scale)

    expected = derivatives(lambda x, scale: plain_batch_norm(jnp.float32(x), scale).astype(dtype))
    assert_close(derivatives(our_batch_norm), expected, 0.02)
