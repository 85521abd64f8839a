"""Each expected value is worked out in plain Python from the loss's equation."""

from math import exp, log

import jax
import numpy as np
import pytest

from uatr_jax import losses
from uatr_jax.types import Outputs

COUNTS = (16, 256, 10_000)
MARGINS = (0.5, 0.25, 0.1)  # In proportion to 1/2, 1/4 and 1/10.
LOGITS = [[0.3, 0.1, -0.2], [0.0, 0.4, 0.35], [1.0, -1.0, 0.5]]
LABELS = [0, 1, 2]


def probability(logits, label):
    return exp(logits[label]) / sum(map(exp, logits))


def cross_entropy(logits, label):
    return -log(probability(logits, label))


def focal(logits, label, gamma=2):
    return (1 - probability(logits, label)) ** gamma * cross_entropy(logits, label)


def ldam(logits, label, scale=30):
    own = exp(scale * (logits[label] - MARGINS[label]))
    others = sum(exp(scale * logit) for index, logit in enumerate(logits) if index != label)
    return -log(own / (own + others))


def class_balanced(logits, label):
    weights = [(1 - 0.9999) / (1 - 0.9999**count) for count in COUNTS]
    return 3 * weights[label] / sum(weights) * cross_entropy(logits, label)


def taylor_mce(logits, label, first=0.5, second=0.5, third=5):
    total = 0
    for index, logit in enumerate(logits):
        p = 1 / (1 + exp(-logit if index == label else logit))
        total += -first * log(p) - second * (1 - p) ** 5 * log(p) + third * (1 - p)
    return total / len(logits)


def weighted(*weights):
    return lambda *example: taylor_mce(*example, *weights)


CASES = [
    ("bce", {}, weighted(1, 0, 0)),
    ("taylor_mce", {}, taylor_mce),
    ("taylor_mce", {"terms": 1}, weighted(1, 0, 0)),
    ("taylor_mce", {"terms": (2,)}, weighted(0, 1, 0)),
    ("taylor_mce", {"terms": (3,)}, weighted(0, 0, 5)),
    ("taylor_mce", {"terms": (1, 2)}, weighted(0.5, 0.5, 0)),
    ("taylor_mce", {"terms": (1, 3)}, weighted(1, 0, 5)),
    ("taylor_mce", {"terms": (2, 3)}, weighted(0, 1, 5)),
    ("cross_entropy", {}, cross_entropy),
    ("focal", {}, focal),
    ("focal", {"gamma": 0.5}, lambda *example: focal(*example, gamma=0.5)),
    ("class_balanced", {}, class_balanced),
    ("ldam", {}, ldam),
    ("lmf", {}, lambda *example: ldam(*example) + focal(*example)),
    (
        "lmf",
        {"alpha": 0.25, "beta": 2, "scale": 4},
        lambda *example: 0.25 * ldam(*example, scale=4) + 2 * focal(*example),
    ),
]


@pytest.mark.parametrize(("name", "options", "equation"), CASES)
def test_a_loss_matches_its_equation(name, options, equation):
    actual = losses.build(name, COUNTS, **options)(np.float32(LOGITS), np.array(LABELS))
    np.testing.assert_allclose(actual, list(map(equation, LOGITS, LABELS)), rtol=1e-5)


def test_every_loss_has_a_worked_case():
    assert {name for name, *_ in CASES} | {"ib"} == set(losses.LOSSES.choices)


@pytest.mark.parametrize(("name", "options", "_"), CASES)
def test_gradients_are_finite_when_certainly_right_or_wrong(name, options, _):
    loss = losses.build(name, COUNTS, **options)
    logits = np.array([[200.0, -200, 0]] * 3)
    assert np.isfinite(jax.grad(lambda z: loss(z, np.array(LABELS)).sum())(logits)).all()


@pytest.mark.parametrize(("name", "scale"), [("cross_entropy", 1), ("lmf", 1), ("ldam", 30)])
def test_scores_are_on_the_scale_that_the_loss_trains(name, scale):
    expected = [probability([scale * logit for logit in LOGITS[1]], label) for label in LABELS]
    actual = losses.build(name, COUNTS).scores(np.float32(LOGITS))[1]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["bce", "taylor_mce"])
def test_one_against_the_rest_scores_are_sigmoids(name):
    actual = losses.build(name, COUNTS).scores(np.float32(LOGITS))[2]
    np.testing.assert_allclose(actual, [1 / (1 + exp(-logit)) for logit in LOGITS[2]], rtol=1e-5)


def test_the_ib_loss_is_cross_entropy_until_its_start_and_then_its_equation():
    logits, embedding = np.float32([[2, 0, -1], [0.5, 0.1, 0.2]]), np.float32([[1, -2], [4, 0.5]])
    labels, loss = np.array([0, 2]), losses.build("ib", (60, 30, 10), alpha=50.0)
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    entropy = -np.log(softmax[[0, 1], labels])
    influence = np.abs(softmax - np.eye(3)[labels]).sum(1) * [3, 4.5]
    weights = np.array([1 / 3, 2])  # 1/60 : 1/30 : 1/10, adding up to 3.
    early, late = (
        loss.in_training(Outputs(logits, embedding), labels, done) for done in (0.66, 0.67)
    )
    np.testing.assert_allclose(early, entropy, rtol=1e-5)
    np.testing.assert_allclose(late, weights * entropy * 50 / (influence + 0.001), rtol=1e-5)
