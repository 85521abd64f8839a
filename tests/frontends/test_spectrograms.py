import jax
import librosa
import numpy as np
import pytest

from uatr_jax import UatrError, frontends

pytestmark = pytest.mark.usefixtures("quiet_librosa")


def cqt_db(wave, **options):
    return librosa.amplitude_to_db(
        np.abs(librosa.cqt(wave, **{"fmin": 1, "n_bins": 128} | options))
    )


def test_fbank_matches_librosa(ship_noise):
    expected = [librosa.power_to_db(librosa.feature.melspectrogram(y=wave)) for wave in ship_noise]
    np.testing.assert_allclose(
        frontends.build("fbank")(ship_noise)[..., 0], expected, atol=0.01
    )  # dB


@pytest.mark.parametrize(("name", "lowest"), [("fbank", "fmin"), ("cm3f", "mel_fmin")])
def test_mel_bands_span_fmin_to_fmax_as_in_librosa(name, lowest):
    wave = np.random.default_rng(0).standard_normal(8192, np.float32)
    frontend = frontends.build(name, n_bins=24, fmax=3000, **{lowest: 80})
    mel = librosa.feature.melspectrogram(y=wave, n_mels=24, fmin=80, fmax=3000)
    np.testing.assert_allclose(
        frontend(wave[None])[0, ..., -1], librosa.power_to_db(mel), atol=0.01
    )
    assert frontend.top_hz == 3000


def test_mfcc_and_its_deltas_match_librosa_up_to_the_edges(ship_noise):
    mfcc = np.stack([librosa.feature.mfcc(y=wave, n_mfcc=128) for wave in ship_noise])
    expected = np.stack([mfcc, *(librosa.feature.delta(mfcc, order=n) for n in (1, 2))], axis=-1)
    np.testing.assert_allclose(frontends.build("mfcc")(ship_noise), expected[..., :1], atol=0.01)
    np.testing.assert_allclose(frontends.build("mfcc3d")(ship_noise), expected, atol=0.01)
    for channel, name in enumerate(("delta_mfcc", "delta2_mfcc"), 1):
        np.testing.assert_allclose(
            frontends.build(name)(ship_noise)[..., 0], expected[..., channel], atol=0.01
        )


def test_cqt_matches_librosa_in_every_clip(ship_noise):
    errors = np.abs(
        frontends.build("cqt")(ship_noise)[..., 0] - np.stack(list(map(cqt_db, ship_noise)))
    )
    assert np.median(errors, axis=(1, 2)).max() < 0.01  # dB
    assert np.percentile(errors, 95, axis=(1, 2)).max() < 0.2


@pytest.mark.parametrize(
    ("rate", "samples", "options"),
    [
        (16_000, 48_000, {"fmin": 30, "n_bins": 90, "hop_length": 160}),
        (32_000, 32_768, {"fmin": 20, "n_bins": 200, "bins_per_octave": 24}),
    ],
)
def test_cqt_matches_librosa_at_other_settings(rate, samples, options):
    wave = np.random.default_rng(0).standard_normal(samples, np.float32)
    actual = frontends.build("cqt", sample_rate=rate, **options)(wave[None])[0, ..., 0]
    assert np.percentile(np.abs(actual - cqt_db(wave, sr=rate, **options)), 95) < 0.1  # dB


def test_cm3f_stacks_cqt_mfcc_and_fbank_and_can_be_jitted(ship_noise):
    waves = ship_noise[:2]
    parts = [frontends.build(name)(waves) for name in ("cqt", "mfcc", "fbank")]
    fused = jax.jit(frontends.build("cm3f"))(waves)
    assert fused.shape == (2, 128, 216, 3)
    # Under jit the products are summed in another order, which shows 80 dB below the peak.
    np.testing.assert_allclose(fused, np.concatenate(parts, axis=-1), atol=0.02)


@pytest.mark.parametrize("name", frontends.FRONTENDS.choices)
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_features_are_finite_and_ignore_the_rest_of_the_batch(name, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)  # Each batches in its own way.
    wave = 1e-3 * np.random.default_rng(0).standard_normal(22_050, np.float32)
    frontend = frontends.build(name)
    if frontend.medium == "image":
        wave = wave.reshape(70, 105, 3)
        frontend = frontends.build(name, standardise=True, band_pass=(1, 3))
    beside_itself = frontend(np.stack([wave, wave, wave]))
    beside_others = frontend(np.stack([wave, 1e4 * wave[::-1], 0 * wave]))
    np.testing.assert_array_equal(beside_others[0], beside_itself[0])
    assert np.isfinite(beside_others).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cqt", {"sample_rate": 2000}, "CQT reaches"),
        ("mfcc3d", {}, "Deltas need 9 frames"),
        ("fbank", {"fmax": 12_000}, "end by 11025 Hz"),
        ("mel_vector", {"fmin": 500, "fmax": 400}, "must rise"),
        ("cqt", {"n_fft": 512}, "Unknown key 'n_fft'"),
    ],
)
def test_impossible_settings_are_refused(name, options, message):
    with pytest.raises(UatrError, match=message):
        frontends.build(name, **options).output_shape((2000,))
