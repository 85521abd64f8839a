"""The learned detector's parts: its views, its objective and its decoding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uatr_jax import build_network
from uatr_jax.detection.examples import Targets
from uatr_jax.detection.learned.decoding import decode
from uatr_jax.detection.learned.detector import candidates
from uatr_jax.detection.learned.network import Cells, cell_centres
from uatr_jax.detection.learned.objective import Labels, assign, generalised_overlap, losses_of
from uatr_jax.detection.learned.views import View
from uatr_jax.detection.settings import ViewSettings

CENTRES = cell_centres(4, 4)


@given(st.integers(1, 500), st.sampled_from(["none", "horizontal", "both", "all"]))
def test_a_views_boxes_lie_on_its_targets_and_no_target_is_unmarked(number, flip):
    scene = np.zeros((100, 100, 3), np.float32)
    scene[10:30, 55:90] = 1
    targets = Targets(np.array([[0.55, 0.1, 0.9, 0.3]]), np.array([2]), np.empty((0, 4)))
    view = View.draw("scene", number, ViewSettings(flip=flip), is_square=True)
    bright, seen = view.of_scene(scene)[..., 0] > 0.25, view.of_targets(targets)
    for left, top, right, bottom in (100 * seen.boxes).round().astype(int):
        assert bright[top + 1 : bottom - 1, left + 1 : right - 1].all()
        assert right - left > bottom - top or flip == "all" or min(left, 100 - right) == 0
    for left, top, right, bottom in (100 * np.vstack([seen.boxes, seen.unsure])).astype(int):
        bright[max(top - 2, 0) : bottom + 3, max(left - 2, 0) : right + 3] = False
    assert not bright[8:-8, 8:-8].any()  # A sliver at the edge is background.
    assert set(seen.classes) <= {2}


def test_giou_equals_a_worked_example():
    a, b = np.float32([[0, 0, 2, 2], [0, 0, 1, 1]]), np.float32([[1, 1, 3, 3], [2, 0, 3, 1]])
    np.testing.assert_allclose(generalised_overlap(a, b), [1 / 7 - 2 / 9, -1 / 3], atol=1e-6)


def test_a_tiny_target_weighs_as_much_as_a_large_one_and_padding_nothing():
    boxes = np.float32([[0, 0, 0, 0], [0.01, 0.01, 0.03, 0.02], [0.3, 0.3, 1, 1]])
    owner, weights = jax.device_get(jax.jit(lambda own: assign(own, cell_centres(16, 16)))(boxes))
    np.testing.assert_allclose(np.bincount(owner, weights), [0, 1, 1], atol=1e-5)
    assert weights[0] == 1


def cells_with(boxes, objectness):
    logits = np.zeros((*np.shape(objectness), 2), np.float32)
    return Cells(np.float32(boxes), np.float32(objectness), logits, CENTRES)


def test_an_empty_scene_teaches_low_scores_but_not_inside_an_unsure_object():
    boxes = np.hstack([CENTRES - 0.1, CENTRES + 0.1])
    nothing, left_half = np.zeros((1, 4), np.float32), np.float32([[0, 0, 0.5, 1]])

    @jax.jit
    @jax.grad
    def slope(objectness, unsure):
        found = Cells(jnp.asarray(boxes), objectness, jnp.zeros((16, 2)), CENTRES)
        labels = jax.device_put(Labels(nothing, np.zeros(1, int), unsure))
        return sum(losses_of(found, labels).values())

    assert (slope(np.zeros(16), nothing) > 0).all()
    np.testing.assert_array_equal(slope(np.zeros(16), left_half) > 0, CENTRES[:, 0] > 0.5)


def test_decoding_keeps_one_box_a_target_even_when_scores_are_equal():
    boxes, objectness = np.tile([0.9, 0.9, 1, 1], (16, 1)), np.full(16, -9.0)
    boxes[:3] = [0.1, 0.1, 0.4, 0.4], [0.12, 0.1, 0.42, 0.4], [0.5, 0.5, 0.8, 0.8]
    objectness[:3] = 1, 1, 0
    detections = jax.jit(decode)(cells_with(boxes[None], objectness[None]))
    found = candidates(*(own[0] for own in jax.device_get(detections)))
    np.testing.assert_allclose(found.boxes, [[0.11, 0.1, 0.41, 0.4], boxes[2]], atol=1e-6)
    np.testing.assert_allclose(found.scores, [0.731, 0.5], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("resnet18", (64, 96), (4, 6, 768)), ("resnet50", (64, 96), (4, 6, 3072))],
)
def test_a_backbones_map_has_the_shape_that_it_states(name, size, expected):
    network = build_network(name, (*size, 1), 1)
    network.eval()
    found = jax.eval_shape(network.feature_map, np.zeros((2, *size, 1), np.float32))
    assert found.shape[1:] == network.map_shape == expected
