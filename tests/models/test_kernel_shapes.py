"""A slip in a shape or a type gives what plain JAX gives: its error, or its result."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tests.models.checks import (
    Layers,
    assert_as_flax,
    assert_close,
    calls_kernels,
    needs_kernels,
    noise,
    quick_jit,
    value_and_gradients,
)
from uatr_jax import accelerate
from uatr_jax.models.layers import BatchNorm, Conv, ConvNorm, Dense, LayerNorm, ResidualBlock
from uatr_jax.ops import conv, cpu, platform
from uatr_jax.ops.attention import attend
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op
from uatr_jax.ops.reference import Norm
from uatr_jax.ops.shifted_windows import ShiftedWindows
from uatr_jax.training import bundling

RNGS = nnx.Rngs(0)


def outcome(function, *arguments):
    """The error that tracing raises, or else the shapes and types of the results."""
    try:
        results = jax.eval_shape(lambda *given: function(*given), *arguments)
    except (TypeError, ValueError, IndexError) as error:
        return type(error), str(error)
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), results)


def assert_same_error(ours, plain, *arguments):
    with pytest.raises((TypeError, ValueError)) as expected:
        jax.eval_shape(plain, *arguments)
    assert outcome(ours, *arguments) == (expected.type, str(expected.value))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (ConvNorm(8, 16, 3, rngs=RNGS), (2, 9, 9, 4)),
        (ConvNorm(8, 16, 1, rngs=RNGS), (2, 9, 9, 12)),
        (ConvNorm(8, 16, 3, groups=4, rngs=RNGS), (2, 9, 9, 12)),
        (ConvNorm(8, 8, 3, groups=8, rngs=RNGS), (2, 9, 9, 1)),
        (Dense(8, 16, rngs=RNGS), (60, 24)),
        (LayerNorm(8, rngs=RNGS), (60, 24)),
        (BatchNorm(8, rngs=RNGS), (60, 24)),
        (ResidualBlock(16, 16, stride=2, rngs=RNGS), (2, 8, 8, 16)),  # Its shortcut is too large.
    ],
)
def test_a_layer_on_the_wrong_input_raises_flaxs_error(layer, shape):
    assert_same_error(
        lambda x: accelerate(nnx.clone(layer))(x), lambda x: nnx.clone(layer)(x), noise(*shape)
    )


def test_a_cotangent_of_the_wrong_shape_is_refused():
    _, pull_back = jax.vjp(accelerate(Conv(8, 16, (3, 3), rngs=RNGS)), noise(2, 9, 9, 8))
    with pytest.raises(ValueError, match=r"2,\s?9,\s?9,\s?16"):
        pull_back(noise(2, 19, 19, 16))


def test_an_op_that_gives_a_wrong_shape_is_stopped_before_anything_reads_it():
    op = functools.partial(Op, reference=jnp.sin, fits=lambda _: True, in_kernels=False)
    with pytest.raises(ValueError, match=r"result of shape \(3,\), but got \(2,\)"):
        op(compute=lambda x: x[1:])(noise(3))
    short = op(compute=jnp.sin, backward=lambda _, __, dy: [dy[1:]])
    with pytest.raises(ValueError, match="gradient of shape"):
        jax.grad(lambda x: short(x).sum())(noise(3))


def entry(name):
    """A way into the kernels, and operands that they take."""
    from uatr_jax.ops.cpu import (
        attention,
        join,
        layer_norm,
        lstm,
        norm,
        pool,
        pooled_conv,
        pooled_stem,
        simam,
        window_attention,
    )

    kernels, relu = cpu.kernels("conv"), Norm("relu")
    square, image, terms = Geometry.centred((3, 3)), (2, 6, 5, 8), [(8,)] * 4
    return {
        "convolve": (functools.partial(kernels.convolve, square), [image, (3, 3, 8, 4)]),
        "grouped": (
            functools.partial(conv.convolve, Geometry.centred((3, 3), groups=2)),
            [(2, 6, 5, 6), (3, 3, 3, 4)],
        ),
        "folded": (
            lambda x, kernel, plus, *terms: kernels.convolve_and_normalise(
                square, relu, x, kernel, terms, plus
            ),
            [image, (3, 3, 8, 8), image, *terms],
        ),
        "activated": (
            functools.partial(kernels.convolve_and_activate, square, "relu"),
            [image, (3, 3, 8, 8), (8,), image],
        ),
        "simam": (simam.simam, [image]),
        "normalise": (
            lambda x, plus, *terms: norm.normalise(relu, x, terms, plus),
            [image, image, *terms],
        ),
        "normalise_batch": (
            lambda x, plus, *terms: norm.normalise_batch(relu, x, list(terms), plus),
            [image, image, *terms],
        ),
        "layer_norm": (functools.partial(layer_norm.normalise, 1e-5), [(5, 8), (8,), (8,)]),
        "attend": (functools.partial(attention.attend, 2), [(2, 5, 8), (2, 7, 8), (2, 7, 8)]),
        "attend_to_self": (functools.partial(attention.attend_to_self, 2), [(2, 5, 24)]),
        "attend_in_windows": (
            functools.partial(window_attention.attend, ShiftedWindows((4, 6), 2, True)),
            [(2, 4, 6, 24), (2, 4, 4)],
        ),
        "max_pool": (functools.partial(pool.max_pool, square), [image]),
        "lstm": (functools.partial(lstm.last_output, True), [(2, 3, 64), (16, 64)]),
        "pooled_conv": (
            functools.partial(pooled_conv.convolve_and_pool, 3),
            [(2, 1, 8, 64), (1, 3, 64, 5)],
        ),
        "pooled_stem": (
            functools.partial(pooled_stem.convolve_and_pool, 3),
            [(2, 1, 8, 1), (1, 3, 1, 16)],
        ),
        "split": (functools.partial(join.split, ((2, 2), (3,))), [(7,)]),
    }[name]


def slips(shape):
    """Of one operand, each with whether a kernel might still take it."""
    yield jax.ShapeDtypeStruct(shape, jnp.bfloat16), False
    yield jax.ShapeDtypeStruct(shape[1:], np.float32), False
    yield jax.ShapeDtypeStruct((*shape[:-1], shape[-1] + 1), np.float32), True


@needs_kernels
@pytest.mark.parametrize(
    "name",
    [
        "convolve",
        "grouped",
        "folded",
        "activated",
        "simam",
        "normalise",
        "normalise_batch",
        "layer_norm",
        "attend",
        "attend_to_self",
        "attend_in_windows",
        "max_pool",
        "lstm",
        "pooled_conv",
        "pooled_stem",
        "split",
    ],
)
def test_every_operand_of_every_entry_is_checked(name):
    function, shapes = entry(name)
    right = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    assert calls_kernels(function, *right)
    # These last sizes are free: the outputs of a convolution, and the channels of a map.
    free = {"convolve": 1, "pooled_conv": 1, "max_pool": 0, "simam": 0}.get(name)
    for place, shape in enumerate(shapes):
        for slip, resized in slips(shape):
            operands = [*right[:place], slip, *right[place + 1 :]]
            ours = outcome(function, *operands)
            with platform.portable():
                assert ours == outcome(function, *operands), (place, slip)
            raised = isinstance(ours, tuple) and isinstance(ours[0], type)
            still_fits = (resized and place == free) or (name, place) == ("layer_norm", 0)
            if not raised and not still_fits:
                assert cpu.TARGET not in str(jax.make_jaxpr(function)(*operands)), (place, slip)


POOLED = functools.partial(conv.convolve_and_pool, Geometry((1, 3)), Geometry.tiles((1, 3)))


@needs_kernels
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (functools.partial(attend, 2), [(3, 5, 8), (1, 7, 8), (1, 7, 4)]),
        (POOLED, [(3, 1, 11, 5), (1, 3, 5, 7)]),  # No whole registers.
        (POOLED, [(3, 1, 11, 1), (1, 3, 1, 7)]),
        (POOLED, [(3, 4, 11, 1), (1, 3, 1, 16)]),  # More than one row.
    ],
)
def test_what_plain_jax_takes_and_a_kernel_cannot_gives_plain_jaxs_result(function, shapes):
    operands = [noise(*shape, seed=n) for n, shape in enumerate(shapes)]
    run = quick_jit(functools.partial(value_and_gradients, function))
    with platform.portable():
        expected = run(*operands)
    assert_close(run(*operands), expected)


@needs_kernels
def test_a_shortcut_that_broadcasts_and_a_pool_too_large_for_the_tables_equal_flaxs():
    def forward(m, x, plus):
        return nnx.max_pool(m.layer(x, plus), (17, 17), (17, 17))

    module = Layers(forward, layer=ConvNorm(8, 8, 3, activation=nnx.silu, rngs=RNGS))
    assert_as_flax(module, noise(2, 18, 17, 8), noise(2, 1, 1, 8))


def test_integer_pixels_are_convolved_as_floats():
    layer, x = Conv(3, 4, (3, 3), rngs=RNGS), np.arange(75, dtype=np.uint8).reshape(1, 5, 5, 3)
    assert_close(accelerate(nnx.clone(layer))(x), layer(np.float32(x)))


def test_bundling_hides_no_wrong_gradient_and_keeps_moments_of_another_type():
    params = {"a": noise(2, 3), "b": noise(4)}
    optimizer = optax.adam(0.1, mu_dtype=jnp.bfloat16)
    update = functools.partial(bundling.update, optax.sgd(0.1), joins=lambda _: True)
    turned = params | {"a": params["a"].T}
    kind, message = outcome(update, turned, optax.sgd(0.1).init(params), params)
    assert kind is TypeError and "incompatible shapes" in message
    updates, state = jax.jit(optimizer.update)(params, optimizer.init(params), params)
    actual = jax.jit(functools.partial(bundling.update, optimizer, joins=lambda _: True))(
        params, optimizer.init(params), params
    )
    assert_close(actual, (optax.apply_updates(params, updates), state))
