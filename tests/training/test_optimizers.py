import numpy as np
import pytest

from uatr_jax.config import OptimizerSettings
from uatr_jax.training import optimizers


def test_the_rate_warms_up_then_follows_a_cosine():
    rate = optimizers.schedule(OptimizerSettings(learning_rate=1, warmup=0.2), steps=20)
    np.testing.assert_allclose(
        [rate(step) for step in (0, 2, 4, 12, 20)], [0.2, 0.6, 1, 0.5, 0], atol=1e-6
    )
    assert optimizers.schedule(OptimizerSettings(schedule="constant"), 20)(19) == pytest.approx(
        4e-4
    )


@pytest.mark.parametrize(
    ("name", "decay", "expected"),
    [
        ("lion", 0, [-0.1, 0.1, 0]),  # The gradient's sign, and no decay unless asked for.
        ("lion", 0.5, [-0.2, 0, -0.1]),
        ("adam", 0, [-0.1, 0.1, 0]),
        ("adam", 0.5, [-0.1, -0.1, -0.1]),  # The L2 term outweighs the second gradient.
    ],
)
def test_the_first_update(name, decay, expected):
    settings = OptimizerSettings(name=name, learning_rate=0.1, weight_decay=decay)
    optimizer, weights = optimizers.build(settings, 10), np.full(3, 2.0)
    update, _ = optimizer.update(np.array([5.0, -0.01, 0.0]), optimizer.init(weights), weights)
    np.testing.assert_allclose(update, expected, atol=1e-5)
