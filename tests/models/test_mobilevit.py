import jax
import numpy as np
import pytest
from flax import nnx

from tests.models.checks import count_parameters
from uatr_jax import models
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


def test_each_flag_adds_its_own_parameters():
    plain = count_parameters(build(skips=False, res2net=False))
    with_skips = count_parameters(build(res2net=False))
    assert with_skips - plain == 96 * 64 + 120 * 80 + 144 * 96  # The 1x1 reads twice the channels.
    assert count_parameters(build()) - count_parameters(build(skips=False)) == with_skips - plain
