import jax
import librosa
import numpy as np
import pytest
import soxr
from scipy import signal

from uatr_jax import UatrError, frontends, load_config
from uatr_jax.components.recipe import resolve

RATE = 48_000


def falling_noise(samples):
    white = np.random.default_rng(0).standard_normal(samples)
    return np.float32(0.01 * signal.lfilter([1], [1, -0.9], white))


@pytest.mark.parametrize(
    ("samples", "backend"),
    [(240_000, "cpu"), (144_000, "gpu"), (100_001, "cpu"), (480_000, "cpu")],
    ids=["twice", "thrice and silence", "no whole number of hops", "once"],
)
def test_the_bands_are_librosas_of_the_clip_repeated_to_ten_seconds(samples, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    wave = falling_noise(samples)
    filled = librosa.util.fix_length(np.tile(wave, 10 * RATE // samples), size=10 * RATE)
    bands = dict(n_mels=64, fmin=50, fmax=14_000, htk=True, norm=None)
    power = librosa.feature.melspectrogram(
        y=filled, sr=RATE, n_fft=1024, hop_length=480, pad_mode="reflect", **bands
    )
    actual = frontends.build("clap_mel")(wave[None])[0, ..., 0]
    np.testing.assert_allclose(actual, librosa.power_to_db(power, top_db=None), atol=0.01)  # dB


def test_the_empty_bands_of_a_slow_recorder_are_as_in_a_16_bit_file():
    slow = soxr.resample(falling_noise(10_000), 2000, RATE)
    slow *= 0.01 / slow.reshape(-1, 240).var(1).mean() ** 0.5
    rounded = np.round(slow * 2**15) / 2**15
    levelled = frontends.build("clap_mel", absolute_level=False)(np.stack([slow, 1e-4 * slow]))
    as_saved = frontends.build("clap_mel")(rounded[None])[0]
    within = np.s_[:, 5:495, 0]  # The joins of the repeats click.
    for features in levelled:
        gaps = features[within].mean(1) - as_saved[within].mean(1)
        assert np.abs(gaps).max() < 1.5  # dB. The mean log of noise is below the log of its mean.
    np.testing.assert_allclose(levelled[0], levelled[1], atol=0.05)


def test_what_clap_was_not_trained_on_is_refused():
    with pytest.raises(UatrError, match=r"10 s at a time, and these clips have 12\. Set data.clip"):
        frontends.build("clap_mel").output_shape((12 * RATE,))
    with pytest.raises(UatrError, match="sound at 48,000 Hz"):
        frontends.build("clap_mel", sample_rate=22_050)
    for changes in ({"frontend.name": "fbank"}, {"frontend.image_size": "(64, 512)"}):
        with pytest.raises(UatrError, match=r"Use frontend\.name=clap_mel"):
            resolve(load_config("configs/clap_audio.py", changes))
