import functools

import jax
import numpy as np
import pytest
from scipy import signal, stats

from tests.transforms.drawing import keys_for, quick_jit
from uatr_jax.data.transforms import waveforms

RATE = 8000
KEYS = keys_for(100)
TIME = np.arange(2 * RATE) / RATE
NOISE = np.random.default_rng(0).standard_normal(len(TIME), np.float32)
# It ends at a crest, so that joining its ends, or cutting it off, would click.
HUM = np.sin(2 * np.pi * 100.125 * TIME).astype(np.float32)


def draws(transform, wave, *more, **options):
    function = functools.partial(transform, **options)
    return np.asarray(quick_jit(jax.vmap(lambda key: function(key, wave, *more)))(KEYS))


def decibels(power):
    return 10 * np.log10(power)


def loudest_click_db(waves):
    """The highest peak above 1 kHz, where `HUM` has nothing, against the hum's amplitude."""
    high_pass = signal.butter(8, 1000, "highpass", fs=RATE, output="sos")
    return decibels(np.square(signal.sosfilt(high_pass, waves)[..., 100:]).max())


def test_a_shift_moves_a_ping_evenly_within_its_range():
    ping = np.float32(np.arange(len(TIME)) == RATE)
    shifts_s = draws(waveforms.time_shift, ping, RATE, max_s=0.25).argmax(1) / RATE - 1
    assert np.abs(shifts_s).max() <= 0.25
    assert stats.kstest(shifts_s, stats.uniform(-0.25, 0.5).cdf).pvalue > 0.01
    anywhere_s = draws(waveforms.time_shift, ping, RATE).argmax(1) / RATE
    assert stats.kstest(anywhere_s, stats.uniform(0, 2).cdf).pvalue > 0.01


def test_a_shift_leaves_no_click_and_no_dip_where_the_ends_join():
    assert loudest_click_db(np.roll(HUM, RATE)) > -15
    assert loudest_click_db(draws(waveforms.time_shift, HUM, RATE)) < -80
    shifted = draws(waveforms.time_shift, NOISE + 5, RATE) - 5
    levels_db = decibels(np.square(shifted).reshape(len(KEYS), -1, 400).mean(2))
    assert np.abs(levels_db).max() < 1.5


def test_a_gain_is_even_in_decibels():
    gains_db = decibels(draws(waveforms.gain, NOISE, max_db=10).var(1) / NOISE.var())
    assert stats.kstest(gains_db, stats.uniform(-10, 20).cdf).pvalue > 0.01


def test_a_tilt_is_a_straight_line_over_octaves_and_keeps_the_level():
    tilted = draws(waveforms.tilt, NOISE, RATE, max_db_per_octave=3)
    hertz, before = signal.welch(NOISE, RATE, nperseg=512)
    band = (hertz > 100) & (hertz < 3500)
    change_db = decibels(signal.welch(tilted, RATE, nperseg=512)[1] / before)[:, band]
    (slopes, _), squares, *_ = np.polyfit(np.log2(hertz[band]), change_db.T, 1, full=True)
    assert np.sqrt(squares / band.sum()).max() < 0.1  # dB
    assert stats.kstest(slopes, stats.uniform(-3, 6).cdf).pvalue > 0.01
    np.testing.assert_allclose(decibels(tilted.var(1) / NOISE.var()), 0, atol=0.01)


def test_a_tilt_adds_no_click_at_the_ends():
    ends = draws(waveforms.tilt, HUM, RATE, max_db_per_octave=1)
    assert loudest_click_db(ends) < -35


def test_a_background_is_a_real_piece_at_the_ratio_asked_whatever_its_own_level():
    noise = np.random.default_rng(1).standard_normal((2, 2 * len(TIME)))
    stretches = np.int16(noise * [[50], [5000]] + 300)
    added = draws(waveforms.background, HUM, stretches, snr_db=(-5, 15)) - HUM
    ratios_db = decibels(HUM.var() / np.square(added).mean(1))
    assert ratios_db.min() > -5.01 and ratios_db.max() < 15.01
    assert stats.kstest(ratios_db, stats.uniform(-5, 20).cdf).pvalue > 0.01
    starts = set()
    for piece in added[:12]:
        start = signal.correlate(noise.ravel(), piece, "valid").argmax()
        assert np.corrcoef(piece, noise.ravel()[start : start + len(piece)])[0, 1] > 0.999
        starts.add(start)
    assert len(starts) == 12
    assert {start // noise.shape[1] for start in starts} == {0, 1}
    sometimes = draws(waveforms.background, HUM, stretches, probability=0.3)
    assert (sometimes != HUM).any(1).mean() == pytest.approx(0.3, abs=0.12)


def test_silence_stays_silence_and_a_silent_background_adds_nothing():
    silence, stretches = np.zeros(64, np.float32), np.int16(1000 * NOISE[None, :128])
    assert not draws(waveforms.tilt, silence, 200).any()
    mix = quick_jit(waveforms.background)
    assert not mix(KEYS[0], silence, stretches).any()
    assert (mix(KEYS[0], HUM[:64], 0 * stretches) == HUM[:64]).all()
