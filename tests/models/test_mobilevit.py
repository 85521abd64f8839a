import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit

from tests.models.checks import count_parameters
from uatr_jax import models
from uatr_jax.models.mobilevit import Res2NetSE
from uatr_jax.ops import platform


def build(**options):
    return models.build("mobilevit", (224, 224, 3), 14, **options)


@pytest.mark.parametrize(("size", "millions"), [("xxs", 0.95), ("xs", 1.93), ("s", 4.94)])
def test_the_plain_networks_have_the_parameters_of_table_1(size, millions):
    plain = build(size=size, skips=False, res2net=False)
    assert count_parameters(plain) / 1e6 == pytest.approx(millions, abs=0.01)


def test_the_improved_network_is_the_size_of_table_6():
    def multiply_adds(jaxpr):
        total = 0
        for equation in jaxpr.eqns:
            shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
            if equation.primitive.name == "conv_general_dilated":
                total += np.prod(shapes[2]) * np.prod(shapes[1][:3])
            elif equation.primitive.name == "dot_general":
                [axis] = equation.params["dimension_numbers"][0][0]
                total += np.prod(shapes[2]) * shapes[0][axis]
            total += sum(map(multiply_adds, jax.extend.core.jaxprs_in_params(equation.params)))
        return total

    network = build()
    network.eval()
    graph, state = nnx.split(network)
    with platform.portable():
        x = np.zeros((1, 224, 224, 3), np.float32)
        traced = jax.make_jaxpr(lambda state: nnx.merge(graph, state)(x))(state)
    assert count_parameters(network) == pytest.approx(2.90e6, rel=0.05)
    assert multiply_adds(traced.jaxpr) == pytest.approx(1.2e9, rel=0.1)


@pytest.mark.parametrize("gate_shortcut", [True, False])
def test_the_res2net_block_ends_as_its_reading_says(gate_shortcut):
    block = Res2NetSE(4, 8, gate_shortcut, rngs=nnx.Rngs(0))
    block.eval()
    # The fusion gives its bias alone, and the gate the sigmoid of its own.
    fused, gate = np.linspace(-2, 2, 8, dtype=np.float32), np.linspace(3, -1, 8, dtype=np.float32)
    block.fuse.conv.kernel[...] *= 0
    block.gate.excite.kernel[...] *= 0
    block.fuse.norm.bias[...], block.gate.excite.bias[...] = fused, gate
    summed = fused + fused * expit(gate)
    expected = summed * expit(summed) if gate_shortcut else fused * expit(fused) * expit(gate)
    with platform.portable():
        found = nnx.jit(Res2NetSE.__call__)(block, np.ones((1, 2, 2, 4), np.float32))
    np.testing.assert_allclose(found[0, 0, 0], expected, rtol=1e-5)


def test_each_flag_adds_its_own_parameters():
    plain = count_parameters(build(skips=False, res2net=False))
    with_skips = count_parameters(build(res2net=False))
    assert with_skips - plain == 96 * 64 + 120 * 80 + 144 * 96  # The 1x1 reads twice the channels.
    assert count_parameters(build()) - count_parameters(build(skips=False)) == with_skips - plain
