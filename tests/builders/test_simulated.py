import dataclasses
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import scipy.signal
import scipy.stats

from tfds_builders import Simulated, fleet
from uatr_jax import UatrError
from uatr_jax.config import DataSettings


def test_the_fleet_is_seeded_and_has_several_vessels_and_passes(tmp_path, monkeypatch):
    def build(cache, seed):
        monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / cache))
        return Simulated(clip_s=1, fleet={"vessels": 3, "passes": 2, "seconds": 1, "seed": seed})

    first = build("a", 0)
    assert first.fingerprint == build("b", 0).fingerprint != build("b", 1).fingerprint
    assert len({entry.facts.digest for entry in first.entries}) == 4 * 3 * 2
    assert len({entry.group for entry in first.entries}) == 4 * 3


def test_workers_that_start_together_write_each_pass_once(tmp_path, monkeypatch):
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(fleet, "record_pass", recorded := mock.Mock(wraps=fleet.record_pass))
    data = DataSettings(fleet={"vessels": 3, "passes": 1, "seconds": 2})
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(Simulated.locate, [data] * 3))) == 1
    assert recorded.call_count == 4 * 3


def test_level_does_not_give_the_class_away():
    rng = np.random.default_rng(0)
    levels = [
        [fleet.record_pass(fleet.draw_vessel(design, rng), 0.25, rng).std() for _ in range(100)]
        for design in fleet.DESIGNS.values()
    ]
    assert scipy.stats.kruskal(*levels).pvalue > 0.05


def test_the_blade_rate_modulates_the_cavitation_and_the_engine_makes_a_line():
    rng = np.random.default_rng(0)
    vessel = dataclasses.replace(fleet.draw_vessel(fleet.DESIGNS["passenger"], rng), modulation=0.6)
    sound = fleet.record_pass(vessel, 20, rng)
    hz = np.fft.rfftfreq(len(sound), 1 / fleet.SAMPLE_RATE)
    hiss = np.fft.irfft(np.fft.rfft(sound) * (hz > 1200))
    envelope = np.abs(np.fft.rfft(np.abs(hiss))) * ((hz > 1) & (hz < 100))
    throttle = hz[envelope.argmax()] / (vessel.shaft_hz * vessel.blades)
    assert 0.89 < throttle < 1.11

    hz, power = scipy.signal.welch(sound, fleet.SAMPLE_RATE, nperseg=2 * fleet.SAMPLE_RATE)
    firing_hz = throttle * vessel.engine_hz * vessel.firings
    distances = [np.abs(hz - order * firing_hz) for order in range(1, 11)]
    heights = [power[away < 2].max() / np.median(power[away < 10]) for away in distances]
    assert sum(height > 4 for height in heights) >= 3  # Propagation and ambient noise hide others.


def test_a_path_is_never_ignored(tmp_path):
    with pytest.raises(UatrError, match=r"data\.name is 'simulated', which reads no files"):
        Simulated(path=tmp_path)
