"""A tone and a click must lie where the axes of their picture say."""

import dataclasses

import librosa
import numpy as np
import pytest

from uatr_jax import frontends
from uatr_jax.frontends import axes
from uatr_jax.frontends.spectrograms import FBank
from uatr_jax.reporting.panels import Painter

RATE = 8000
TIME = np.arange(2 * RATE) / RATE


def test_mel_bands_are_centred_where_librosa_has_them():
    fbank = frontends.build("fbank", n_bins=40, fmin=30.0, fmax=9000.0)
    expected = librosa.mel_frequencies(42, fmin=30, fmax=9000)[1:-1]
    np.testing.assert_allclose(axes.of_bins(fbank, "FBank", 40).centres, expected, atol=0.5)  # Hz
    clap, expected = (
        frontends.build("clap_mel"),
        librosa.mel_frequencies(66, fmin=50, fmax=14e3, htk=True),
    )
    np.testing.assert_allclose(axes.of_bins(clap, "FBank", 64).centres, expected[1:-1], atol=0.5)
    assert axes.of_frames(clap, 5 * 48_000, 1001).centres[-1] == 10


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fbank", dict(n_fft=512, hop_length=128, n_bins=64, colour=True, image_size=(32, 32))),
        ("cqt", dict(fmin=250.0, n_bins=36, hop_length=128)),
        ("lofar", dict(n_fft=512, hop_length=128, n_bins=128, normalise=False)),
    ],
)
def test_a_ping_is_drawn_at_the_ticks_of_its_time_and_its_frequency(name, options):
    frontend = frontends.build(name, sample_rate=RATE, **options)
    ping = np.sin(2 * np.pi * 1000 * TIME) * np.exp(-(((TIME - 0.5) / 0.03) ** 2))
    ping += 1e-3 * np.random.default_rng(0).standard_normal(len(TIME))
    [features] = np.asarray(frontend.compact(ping[None]))
    [panel] = Painter(frontend, frontend.channel_names, False, len(TIME))(features)
    brightness = panel.picture.sum(-1)
    rows, columns = np.nonzero(brightness >= 0.98 * brightness.max())
    across, up = ({text: place for place, text in scale.ticks} for scale in panel.scales)
    assert [scale.label for scale in panel.scales] == ["Time (s)", "Frequency (Hz)"]
    assert (np.median(columns) + 0.5) / brightness.shape[1] == pytest.approx(
        across["0.5"], abs=0.02
    )
    assert 1 - (np.median(rows) + 0.5) / len(brightness) == pytest.approx(up["1000"], abs=0.03)


def test_each_channel_of_a_fusion_has_its_own_axis():
    fusion = frontends.build("cm3f")
    cqt, mfcc, fbank = (axes.of_bins(fusion, name, 128) for name in fusion.channel_names)
    np.testing.assert_allclose(cqt.centres, librosa.cqt_frequencies(128, fmin=1.0))
    assert (mfcc.label, fbank.label) == ("Coefficient", "Frequency (Hz)")


def test_a_front_end_of_the_users_own_is_in_hertz_only_if_its_bins_are_known():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(frontends.AudioFrontEnd):
        @property
        def bin_hz(self):
            return [10, 20, 40]

    assert list(axes.of_bins(Mine(), "", 3).centres) == [10, 20, 40]
    assert axes.of_frames(Mine(), 44_100, 7).centres[-1] == 2
    [sequence] = Painter(Mine(), (), False, 44_100)(np.eye(7, 5))
    assert [scale.label for scale in sequence.scales] == ["Channel", "Position"]
    unknown = [(frontends.AudioFrontEnd(), "", 3), (FBank(), "FBank", 64), (None, "FBank", 128)]
    assert {axes.of_bins(*own).label for own in unknown} == {"Bin"}
