import numpy as np
import pytest
import soxr
from scipy import signal

from uatr_jax import frontends, load_config
from uatr_jax.components.recipe import resolve
from uatr_jax.frontends.level import at_unit_level

RATE = 22_050
NOISE = np.random.default_rng(0).standard_normal(RATE // 2)
# As in DeepShip: a falling spectrum, under an offset that is several times its deviation.
SHIP = 0.002 * signal.lfilter([1], [1, -0.9], NOISE) + 0.03
GAINS_DB = np.array([0, -140, -20, 20, 100])
AUDIO = [name for name in frontends.FRONTENDS.choices if frontends.build(name).medium == "audio"]


def assert_alike(first, second):
    """In a colour map, a value on a boundary may take the next shade."""
    assert np.percentile(np.abs(first - second), 99 if first.ndim == 3 else 100) < 0.01


@pytest.mark.parametrize("name", AUDIO)
def test_a_configs_front_end_gives_the_same_features_at_any_gain_and_offset(name):
    network = "cnn_lstm" if frontends.build(name).rank == 1 else "small_cnn"
    config = load_config("configs/bahtnet.py", {"frontend.name": name, "model.name": network})
    waves = [*(10 ** (GAINS_DB[:, None] / 20) * SHIP), SHIP - 0.03]
    frontend = frontends.build(**resolve(config).frontend)
    first, *others = np.asarray(frontend.compact(np.float32(waves)))
    for other in others:
        assert_alike(other, first)
    # Above a slow recorder's band there is only rounding. DEMON would have nothing else.
    rate = 8000 if name == "demon" else 1800
    slow = soxr.resample(SHIP - 0.03, RATE, rate)
    waves = [soxr.resample(np.float32(gain * slow), rate, RATE) for gain in (1, 0.1)]
    assert_alike(*np.asarray(frontend.compact(np.stack(waves)[:, : len(SHIP)])))


@pytest.mark.parametrize("recipe", ["bahtnet", "mgfgnet", "cnn_lstm", "robust_audio"])
def test_recipes_discard_the_level_unless_asked_to_keep_it(recipe):
    for overrides, kept in (({}, False), ({"frontend.absolute_level": "true"}, True)):
        settings = resolve(load_config(f"configs/{recipe}.py", overrides))
        assert frontends.build(**settings.frontend).absolute_level is kept


def test_a_front_end_of_your_own_is_given_clips_at_unit_level():
    class Deviation(frontends.AudioFrontEnd):
        rank = 1

        def transform(self, wave):
            return wave.std(keepdims=True)

    frontends.FRONTENDS.add("deviation", Deviation)
    settings = resolve(load_config("configs/cnn_lstm.py", {"frontend.name": "deviation"}))
    waves = np.float32([NOISE, 1e-4 * NOISE])
    np.testing.assert_allclose(frontends.build(**settings.frontend)(waves), 1, rtol=0.01)
    np.testing.assert_allclose(frontends.build("deviation")(waves)[:, 0], [1, 1e-4], rtol=0.02)


def test_infrasound_with_nine_tenths_of_the_power_moves_the_rest_by_under_half_a_decibel():
    swell = 18**0.5 * np.sin(2 * np.pi * 10 * np.arange(len(NOISE)) / RATE)
    levelled = np.asarray(at_unit_level(np.float32(NOISE + swell), RATE))
    gain = np.linalg.lstsq(np.stack([NOISE, swell], 1), levelled)[0][0]
    assert abs(20 * np.log10(gain)) < 0.5


def test_silence_a_constant_and_a_step_stay_in_range():
    step = np.repeat([0.0, 1.0], 5500)
    for wave in (0 * step, 0 * step + 0.03, step, 1e11 * step):
        assert np.abs(at_unit_level(np.float32(wave), RATE)).max() < 1e4
