import numpy as np
import pytest
from scipy import signal

from uatr_jax import UatrError, frontends

RATE = 22_050
TIME = np.arange(5 * RATE) / RATE
NOISE = np.random.default_rng(0).standard_normal(len(TIME))


def test_lofar_without_normalising_is_scipys_spectrogram(ship_noise):
    window = signal.get_window("hann", 8192)
    actual = np.asarray(frontends.build("lofar", normalise=False)(ship_noise[:1]))[0, ..., 0]
    spectra = signal.ShortTimeFFT(window, 2048, RATE).stft(ship_noise[0], p0=0, p1=actual.shape[1])
    expected = 20 * np.log10(np.abs(spectra[1:385]))
    audible = expected > expected.max() - 60
    np.testing.assert_allclose(actual[audible], expected[audible], atol=0.01)


def test_lofar_flattens_a_sloping_background_and_keeps_a_weak_line_beside_a_strong_one():
    strong, weak = (np.sin(2 * np.pi * bin * RATE / 8192 * TIME) for bin in (200, 210))
    sound = signal.lfilter([1], [1, -0.98], NOISE) + 30 * strong + 3 * weak
    levels = np.asarray(frontends.build("lofar")(sound[None]))[0, :, 3:-3, 0].mean(1)
    assert abs(levels[30:130].mean() - levels[280:380].mean()) < 1
    assert set(np.argsort(levels)[-3:] + 1) == {199, 200, 201}
    assert levels[209] > 8


@pytest.mark.parametrize("level", [1e-4, 1])
def test_demon_shows_a_blade_rate_at_its_depth_whatever_the_level(level):
    sound = level * NOISE * np.sqrt(1 + 0.5 * np.sin(2 * np.pi * 9.5 * TIME))
    sound += (
        20 * level * np.sin(2 * np.pi * 100 * TIME) * np.sin(2 * np.pi * 20 * TIME)
    )  # Out of band.
    levels = np.asarray(frontends.build("demon")(sound[None]))[0, :, 8:-8, 0].mean(1)
    assert (levels.argmax() + 1) / 2 == 9.5
    assert levels.max() == pytest.approx(20 * np.log10(0.5), abs=0.5)
    assert np.delete(levels, [17, 18, 19]).max() < levels.max() - 15


def test_a_band_beyond_the_rate_is_refused():
    with pytest.raises(UatrError, match="below 4000 Hz"):
        frontends.build("demon", sample_rate=8000)
