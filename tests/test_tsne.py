import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness

from uatr_jax.reporting.tsne import lay_out


def test_a_layout_keeps_neighbours_as_well_as_scikit_learns():
    digits = load_digits().data[:200].astype(np.float32)
    expected = trustworthiness(digits, TSNE(max_iter=400, random_state=0).fit_transform(digits))
    assert trustworthiness(digits, lay_out(digits)) > expected - 0.005


@pytest.mark.parametrize(("copies", "scale"), [(1, 1.0), (100, 1e-12), (100, 1e12)])
def test_a_few_points_or_their_copies_stay_apart_at_any_scale(copies, scale):
    points = np.repeat(scale * np.eye(4, dtype=np.float32), copies, axis=0)
    clusters = lay_out(points).reshape(4, copies, 2)
    assert pdist(clusters.mean(1)).min() > 2 * clusters.std(1).max()
