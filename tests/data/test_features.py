import numpy as np
import pytest

from uatr_jax import frontends
from uatr_jax.data.features import Features
from uatr_jax.training import parallel

FRONTEND = frontends.build("fbank", n_bins=8, n_fft=256)
WAVES = np.random.default_rng(0).standard_normal((70, 4000), np.float32) * np.arange(1, 71)[:, None]


@pytest.mark.parametrize(("budget", "reads_again"), [(1e9, False), (0, True)])
def test_kept_and_streamed_features_are_the_front_ends(budget, reads_again):
    reads = []
    features = Features(
        lambda rows: reads.append(rows) or WAVES[rows], 70, FRONTEND, parallel.by_example(), budget
    )
    reads.clear()
    calls = [np.array([[69, 0], [3, 64]]), np.array([[5, 5], [1, 2]])]
    expected = np.asarray(FRONTEND(WAVES))
    np.testing.assert_array_equal(list(features.prefetch(calls)), expected[np.array(calls)])
    assert bool(reads) == reads_again


def test_scaling_comes_from_the_given_rows_alone():
    features = Features(WAVES.__getitem__, 70, FRONTEND, parallel.by_example(), 1e9)
    mean, std = features.scaling(np.arange(10))
    own = np.asarray(FRONTEND(WAVES[:10]))
    np.testing.assert_allclose(mean, own.mean((0, 2))[:, None], rtol=1e-4)
    np.testing.assert_allclose(std, own.std((0, 2))[:, None], rtol=1e-4)
