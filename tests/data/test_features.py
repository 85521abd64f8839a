import shutil
import types

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from uatr_jax import UatrError, frontends
from uatr_jax.config import TrainSettings
from uatr_jax.data import placement
from uatr_jax.data.features import Features, layout_of
from uatr_jax.data.packing import Packing
from uatr_jax.data.responses import RESPONSES, with_responses
from uatr_jax.training import parallel

FRONTEND = frontends.build("fbank", n_bins=8, n_fft=256)
WAVES = np.random.default_rng(0).standard_normal((70, 4000), np.float32) * np.arange(1, 71)[:, None]
CALLS = [np.array([[69, 0], [3, 64]]), np.array([[5, 5], [1, 2]])]


def layout(precision="float32", frontend=FRONTEND, samples=4000):
    return layout_of(frontend, (samples,), precision, parallel.by_example())


@pytest.mark.parametrize("place", ["device", "host", "file"])
@pytest.mark.parametrize(("precision", "decibels"), [("float32", 0), ("float16", 0.001)])
def test_features_are_the_front_ends_and_the_clips_are_read_once(place, precision, decibels):
    reads = []

    def read(rows):
        reads.append(rows)
        return WAVES[rows]

    features = Features(read, 70, FRONTEND, layout(precision), place)
    reads.clear()
    expected = np.asarray(FRONTEND(WAVES))[np.array(CALLS)]
    np.testing.assert_allclose(list(features.batches(CALLS)), expected, atol=decibels, rtol=0)
    assert not reads


def test_scaling_comes_from_the_given_rows_alone():
    mean, std = Features(WAVES.__getitem__, 70, FRONTEND, layout()).scaling(np.arange(10))
    own = np.asarray(FRONTEND(WAVES[:10]))
    np.testing.assert_allclose(mean, own.mean((0, 2))[:, None], rtol=1e-4)
    np.testing.assert_allclose(std, own.std((0, 2))[:, None], rtol=1e-4)


@given(st.integers(0, 99), st.sampled_from([0, 1e-6, 1, 1e6]), st.sampled_from([0, -900, 1e5]))
def test_packing_is_within_a_step_of_each_bins_own_range(seed, spread, offset):
    packing, rng = Packing((3, 5, 2), (1,)), np.random.default_rng(seed)
    maps = np.float32(offset + spread * rng.random((4, 3, 1, 2)) * rng.random((4, 3, 5, 2)))
    error = np.abs(packing.unpack(packing.pack(maps)) - maps)
    assert (error <= np.ptp(maps, 2, keepdims=True) / 65_535 + np.spacing(np.abs(maps))).all()


def test_deepships_maps_take_half_the_room_in_16_bits_and_vectors_are_left_alone():
    cm3f = frontends.build("cm3f")
    assert layout("float32", cm3f, 110_250).row_bytes == 4 * 128 * 216 * 3
    assert layout("bfloat16", cm3f, 110_250).row_bytes == 2 * 128 * 216 * 3 + 8 * 128 * 3
    assert layout("bfloat16", frontends.build("mfcc_vector")).row_bytes == 4 * 40


@pytest.mark.parametrize(
    ("limit_gb", "step_gb", "keys", "place"),
    [
        (11.8, 1, {}, "device"),
        (11.8, 7, {}, "host"),
        (11.8, 7, {"host_memory_gb": 5}, "file"),
        (11.8, 1, {"feature_memory_gb": 0}, "host"),
        (None, 0, {}, "file"),
        (None, 0, {"feature_memory_gb": 6}, "device"),
    ],
)
def test_features_go_where_the_step_leaves_room(monkeypatch, limit_gb, step_gb, keys, place):
    monkeypatch.setattr(placement, "device_limit", lambda: limit_gb and limit_gb * 1e9)
    monkeypatch.setattr(placement, "_host_budget", lambda: 8e9)
    deepship = layout("float16", frontends.build("cm3f"), 110_250)  # 5.7 GB.
    train = TrainSettings(epochs=1, batch_size=1, **keys)
    assert placement.choose([deepship], 33_700, train, step_gb * 1e9) == [place]


def test_a_disk_too_small_for_the_features_is_found_before_any_are_computed(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(UatrError, match="UATR_JAX_CACHE"):
        Features(pytest.fail, 70, FRONTEND, layout(), "file")


def test_an_accelerators_front_end_is_traced_for_one_size_alone(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    sizes, frontend = [], frontends.build("fbank", n_bins=7, n_fft=256)
    compact = type(frontend).compact
    monkeypatch.setattr(
        type(frontend), "compact", lambda own, x: sizes.append(len(x)) or compact(own, x)
    )
    for examples, place in ((70, "device"), (5, "host"), (66, "file")):
        features = Features(WAVES.__getitem__, examples, frontend, layout(frontend=frontend), place)
    assert sizes == [64]
    np.testing.assert_allclose(features.take(np.arange(66)), frontend(WAVES[:66]), atol=1e-3)


def test_responses_are_the_slopes_and_the_filter_that_they_are_named_for():
    rate, noise = 2000, np.random.default_rng(0).standard_normal((1, 400_000), np.float32)
    hertz, before = signal.welch(noise[0], rate, nperseg=4000)
    butterworth = signal.freqs(*signal.butter(4, 20, "high", analog=True), hertz[20:])[1]
    expected = {
        "3 dB more an octave": 3 * np.log2(hertz[20:]),
        "3 dB less an octave": -3 * np.log2(hertz[20:]),
        "a 20 Hz high-pass": 20 * np.log10(np.abs(butterworth)),
    }
    filtered = with_responses(noise.__getitem__, rate)(np.arange(len(RESPONSES)))
    for name, heard in zip(RESPONSES, filtered, strict=True):
        gain = 10 * np.log10(signal.welch(heard, rate, nperseg=4000)[1] / before)[20:]
        assert np.ptp(gain - expected[name]) < 0.5  # dB
        np.testing.assert_allclose(np.linalg.norm(heard), np.linalg.norm(noise), rtol=1e-3)
