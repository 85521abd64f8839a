import librosa
import numpy as np
import pytest

from benchmarks import references
from uatr_jax import UatrError, frontends

PARTS = {  # Where each lies in the vector, and its tolerance.
    "mel": (slice(0, 128), 0.01),  # dB
    "MFCC": (slice(128, 168), 0.01),
    "chroma": (slice(168, 180), 1e-4),  # Of 1.
    "contrast": (slice(180, 186), 0.05),  # dB
    "tonnetz": (slice(186, 192), 1e-4),
}


@pytest.fixture(scope="module")
def clips(ship_noise):
    return ship_noise[:, : 3 * 22_050]


@pytest.fixture(scope="module")
def expected(clips):
    return [references.vector_parts(clip) for clip in clips]


@pytest.mark.parametrize("part", PARTS)
def test_each_part_matches_librosa(clips, expected, part):
    where, tolerance = PARTS[part]
    vectors = frontends.build("fused_vector")(clips)
    assert vectors.shape == (len(clips), 192)
    np.testing.assert_allclose(
        vectors[:, where], [parts[part] for parts in expected], atol=tolerance
    )


@pytest.mark.parametrize(("name", "part"), [("mel_vector", "mel"), ("mfcc_vector", "MFCC")])
def test_the_single_feature_vectors_match_librosa(clips, expected, name, part):
    np.testing.assert_allclose(
        frontends.build(name)(clips), [parts[part] for parts in expected], atol=0.01
    )


def test_mel_power_can_be_averaged_instead(clips):
    power = librosa.feature.melspectrogram(y=clips).mean(-1)
    actual = frontends.build("mel_vector", mel_db=False)(clips)
    np.testing.assert_allclose(actual, power, rtol=1e-3, atol=1e-10)


def test_the_mel_bands_of_a_vector_span_fmin_to_fmax():
    wave = np.random.default_rng(0).standard_normal(8192, np.float32)
    expected = librosa.feature.mfcc(y=wave, n_mfcc=40, fmin=80, fmax=3000).mean(1)
    actual = frontends.build("mfcc_vector", fmin=80, fmax=3000)(wave[None])[0]
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_contrast_counts_equal_bins_separately():
    click = np.zeros((1, 22_050), np.float32)
    click[0, 10_240] = 1  # Its spectrum is flat, so peaks equal valleys.
    np.testing.assert_allclose(frontends.build("fused_vector")(click)[0, 180:186], 0, atol=0.01)


def test_a_rate_too_low_for_the_vector_is_refused():
    with pytest.raises(UatrError, match=r"Raise frontend\.sample_rate"):
        frontends.build("fused_vector", sample_rate=4000).output_shape((12_000,))
