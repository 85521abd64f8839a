"""A recording's gain changes neither its scores nor whether it is `unknown`."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import uatr_jax
from tests.support import RATE, small_config
from uatr_jax.confidence.blank import is_blank


def predict(model, path, sound, rate=RATE):
    soundfile.write(path, sound, rate, "FLOAT")
    return model.predict(path)


@pytest.mark.parametrize("gain_db", [-160, -20, 20, 90])
def test_scores_and_labels_are_the_same_at_any_gain(audio_run, model, tmp_path, gain_db):
    recordings = sorted(audio_run.parent.glob("data/*/ship0/a.wav"))
    sound = np.concatenate([soundfile.read(path)[0] for path in recordings]) + 0.03
    usual = predict(model, tmp_path / "usual.wav", sound)
    other = predict(model, tmp_path / "other.wav", 10 ** (gain_db / 20) * sound)
    assert other["label"].tolist() == ["high"] * 3 + ["low"] * 3
    np.testing.assert_allclose(other.filter(like="p_"), usual.filter(like="p_"), atol=1e-4)


def test_the_rounding_that_a_resampler_makes_of_a_constant_is_still_digital_silence():
    constants = [np.full(3 * rate, 0.0317, np.float32) for rate in (8000, 11_025, 32_000, 52_734)]
    ripples = [soxr.resample(one, len(one) / 3, 22_050)[22_050:44_100] for one in constants]
    assert max(map(np.ptp, ripples)) > 0
    faint = 1e-9 * np.random.default_rng(0).standard_normal(22_050)
    waves = np.float32([*(ripple - ripple.mean() for ripple in ripples), 0 * faint, faint])
    assert is_blank(waves, "audio").tolist() == [True] * 5 + [False]


def test_training_on_recordings_at_other_gains_gives_the_same_run(audio_run, tmp_path):
    data, rng = audio_run.parent / "data", np.random.default_rng(0)
    for path in sorted(data.rglob("*.wav")):
        copy = tmp_path / "data" / path.relative_to(data)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # Powers of two round nothing, and Lion would amplify any rounding.
        soundfile.write(copy, 2.0 ** rng.integers(-14, 4) * soundfile.read(path)[0], RATE, "FLOAT")
    uatr_jax.train_and_evaluate(small_config(tmp_path / "data", train__epochs=12), tmp_path / "run")
    ours, theirs = (pd.read_csv(run / "predictions.csv") for run in (tmp_path / "run", audio_run))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)
