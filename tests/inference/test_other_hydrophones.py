"""Whether sound through another frequency response is `unknown`."""

import numpy as np
import pytest
from scipy import signal

import uatr_jax
from tests.support import RATE, small_config

TIME = np.arange(RATE // 2) / RATE
RNG = np.random.default_rng(0)


def noise(rows):
    return RNG.standard_normal((rows, len(TIME)))


def tones(hertz):
    return noise(len(hertz)) + np.sin(2 * np.pi * np.outer(hertz, TIME))


def duller(clips, pole=0.6):
    """A filter that owes nothing to those of training. By default it falls by 12 dB in all."""
    return signal.lfilter([1], [1, -pole], clips)


def trained(clips, labels, folder, **changes):
    data = uatr_jax.Dataset.from_arrays(clips, labels, np.arange(len(clips)), sample_rate=RATE)
    config = small_config("", train__epochs=10, **changes)
    result = uatr_jax.train_and_evaluate(config, folder, data=data)
    model = uatr_jax.load(folder)
    return result, lambda new: list(model.predict(list(new), sample_rate=RATE)["label"])


def test_a_model_of_lines_accepts_another_hydrophone_but_no_other_kind_of_sound(tmp_path):
    result, labels_of = trained(
        tones([600, 2400] * 40), ["low", "high"] * 40, tmp_path, augment__tilt_db=4
    )
    assert result["accepts_other_responses"]
    assert labels_of(duller(tones([600, 2400] * 3))) == ["low", "high"] * 3
    bursts = 30 * noise(1)[0] * (TIME % 0.1 < 0.01) + noise(1)[0]
    others = [*noise(2), *duller(noise(2)), bursts, np.zeros_like(TIME)]
    assert labels_of(others) == ["unknown"] * 6


def test_a_model_that_goes_by_the_slope_rejects_another(tmp_path):
    clips = noise(80)
    clips[::2] = signal.lfilter([1, 0.5], 1, clips[::2])
    result, labels_of = trained(clips, ["dull", "white"] * 40, tmp_path)
    assert result["validation"]["accuracy"] == pytest.approx(1)
    assert not result["accepts_other_responses"]
    assert labels_of(noise(2)) == ["white"] * 2
    assert labels_of(duller(noise(2), pole=0.9)) == ["unknown"] * 2
