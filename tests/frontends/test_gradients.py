"""A trained model can be differentiated in its input, so every front end must be."""

import jax
import numpy as np
import pytest

from uatr_jax import frontends

# Between them these use every step that a shipped front end has.
CASES = {
    "fbank": {"absolute_level": False, "colour": True, "n_bins": 32},
    "mfcc3d": {"absolute_level": False},
    "fused_vector": {"absolute_level": False},
    "lofar": {"absolute_level": False},
    "demon": {"absolute_level": False},
    "image": {"image_size": 16, "grey": True, "band_pass": (1, 3), "standardise": True},
}


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_finite_differences_and_is_finite_in_silence(name):
    frontend, rng = frontends.build(name, **CASES[name]), np.random.default_rng(0)
    shape = (16, 16, 3) if name == "image" else (22_050,)
    weights = rng.standard_normal(frontend.output_shape(shape), np.float32)
    total = jax.jit(jax.value_and_grad(lambda one: (frontend(one[None])[0] * weights).sum()))
    noise = rng.random(shape, np.float32) - 0.5
    padded = noise.copy()
    padded[len(noise) // 4 :] = 0
    assert np.isfinite([total(0 * noise)[1], total(padded)[1]]).all()

    gradient = np.asarray(total(noise)[1])
    # A colour map has 256 steps, and the difference must span several of them.
    length, tolerance = (0.01, 0.05) if name == "fbank" else (1e-3, 0.02)
    step = length * gradient / np.linalg.norm(gradient)
    rise = (total(noise + step)[0] - total(noise - step)[0]) / 2
    assert rise == pytest.approx(np.vdot(gradient, step), rel=tolerance)
