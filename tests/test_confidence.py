import jax
import numpy as np
import pytest

from uatr_jax.confidence import calibration, novelty


@pytest.mark.parametrize("scores", [jax.nn.softmax, jax.nn.sigmoid])
@pytest.mark.parametrize("exaggeration", [0.05, 30])
def test_calibrated_confidence_is_the_rate_of_being_right_on_new_data(scores, exaggeration):
    rng = np.random.default_rng(0)
    true_logits = 2 * rng.standard_normal((8000, 4), np.float32)
    labels = (true_logits + rng.gumbel(size=true_logits.shape)).argmax(1)
    logits = exaggeration * true_logits
    fitted = calibration.fit(logits[:4000], labels[:4000], scores)
    confidence = np.asarray(scores(fitted(logits[4000:]))).max(1)
    right = (logits.argmax(1) == labels)[4000:]
    for quarter in np.split(np.argsort(confidence), 4):
        assert confidence[quarter].mean() == pytest.approx(right[quarter].mean(), abs=0.05)


def test_eight_right_answers_do_not_make_a_model_certain():
    logits = np.float32([[9, 0], [0, 9]] * 4)
    fitted = calibration.fit(logits, logits.argmax(1), jax.nn.softmax)
    assert jax.nn.softmax(fitted(logits)).max() == pytest.approx(0.9, abs=0.01)


def test_the_limit_admits_new_groups_although_each_groups_own_clips_are_alike():
    rng = np.random.default_rng(0)
    points = np.repeat(rng.standard_normal((60, 10)), 5, axis=0) + 0.01 * rng.standard_normal(
        (300, 10)
    )
    # As in a split by clip, validation holds only what training has heard.
    around = novelty.fit(points[:200], np.arange(200) // 5, points[:200:5] + 0.01)
    assert (around(points[200:]) < 1).all()
    assert (around(points[200:] + 4) > 1).all()
