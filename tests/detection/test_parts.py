import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import feature
from sklearn.metrics import precision_recall_curve

from tfds_builders import seabed
from uatr_jax.detection import scoring
from uatr_jax.detection.pso import blobs, filters

SCENE = seabed.draw_scene("aircraft", np.random.default_rng(0))[0] / np.float32(255)


def test_the_local_mean_and_deviation_equal_scipys():
    part = SCENE[:30, :40]
    np.testing.assert_allclose(filters.local_mean(part), ndimage.uniform_filter(part, 3), atol=1e-6)
    np.testing.assert_allclose(
        filters.local_deviation(part), ndimage.generic_filter(part, np.std, 3), atol=1e-6
    )


@pytest.mark.parametrize(("sigma", "low", "high"), [(1.0, 0.1, 0.3), (2.0, 0.03, 0.15)])
def test_canny_marks_the_pixels_that_scikit_images_does(sigma, low, high):
    expected = feature.canny(SCENE, sigma, low, high, mode="nearest")
    assert expected.sum() > 300
    assert (filters.canny(SCENE, low, high, sigma) != expected).sum() <= 0.005 * expected.sum()


@given(st.integers(0, 1000))
def test_hysteresis_follows_chains_across_words_and_corners(seed):
    strength = np.random.default_rng(seed).random((20, 70), np.float32)
    labels, _ = ndimage.label(strength > 0.6, np.ones((3, 3)))
    expected = np.isin(labels, labels[strength > 0.99])
    np.testing.assert_array_equal(jax.jit(filters.hysteresis)(strength, 0.6, 0.99), expected)


def test_blobs_come_heaviest_first_even_when_they_share_columns():
    maps = np.zeros((20, 40, 1), np.float32)
    maps[2:6, 4:12], maps[10:18, 8:20], maps[3:5, 30:34] = 1, 1, 1
    found = blobs.find(maps, np.float32([[1, 0.5, 1e-4, 0]]), 4)
    expected = [[8, 10, 20, 18], [4, 2, 12, 6], [30, 3, 34, 5]]
    np.testing.assert_allclose(found.boxes[:3, 0] * np.array([40, 20, 40, 20]), expected, atol=0.01)
    assert found.mass[3] == 0


def test_a_target_is_found_once_and_only_from_half_an_overlap():
    truth = np.array([[0, 0, 10, 10], [20, 0, 30, 10]], float)
    boxes = np.array([[0, 0, 10, 5], [0, 0, 10, 10], [20, 0, 30, 4.9]])
    assert list(scoring.match(boxes, truth)) == [0, -1, -1]
    assert list(scoring.match(boxes, truth[:0])) == [-1] * 3


def test_scores_equal_a_worked_example_and_scikit_learns_curve():
    scores, hits = np.array([0.9, 0.8, 0.7, 0.7, 0.1]), np.array([1, 0, 1, 1, 0], bool)
    result = scoring.detection_scores(scores, hits, targets=4, least=0.75)
    assert (result["precision"], result["recall"], result["f1"]) == (1 / 2, 1 / 4, 1 / 3)
    assert result["ap50"] == 1 / 4 + 3 / 4 * 2 / 4
    np.testing.assert_allclose(
        scoring.curve(scores, hits, 3).precision, precision_recall_curve(hits, scores)[0][-2::-1]
    )
