import librosa
import numpy as np
import pytest

from uatr_jax.frontends.banks import from_librosa


def test_a_kept_bank_is_librosas_and_repeats_its_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path))
    with pytest.warns(UserWarning, match="Empty filters"):
        expected = librosa.filters.mel(sr=8000, n_fft=64)
    for _ in range(2):
        with pytest.warns(UserWarning, match="Empty filters"):
            [bank] = from_librosa("mel", sr=8000, n_fft=64)
        np.testing.assert_array_equal(bank, expected, strict=True)
        monkeypatch.setattr(librosa.filters, "mel", None)


def test_a_bank_needs_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "file"))
    [bank] = from_librosa("mel", sr=8000, n_fft=512, n_mels=8)
    np.testing.assert_array_equal(bank, librosa.filters.mel(sr=8000, n_fft=512, n_mels=8))
