import shutil

import numpy as np
import pytest
import soundfile
import soxr
from scipy import signal

from tests.support import RATE, small_config, write_noise
from uatr_jax import UatrError, frontends
from uatr_jax.config import AugmentSettings, check
from uatr_jax.data import loading, splits, transforms
from uatr_jax.data.transforms import backgrounds

FBANK = frontends.build("fbank", sample_rate=RATE)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Half-second clips, so that a stretch of background lasts one second."""
    root = tmp_path_factory.mktemp("ships")
    for name in (f"{label}/ship{vessel}/pass.wav" for label in "ab" for vessel in range(5)):
        write_noise(root / name, seconds=8)
    data = check(small_config(root)).data
    source = loading.load(data, "audio", sample_rate=RATE)
    return source, splits.make(source, data)


def load(dataset, path, **options):
    settings = AugmentSettings(transforms=[dict(name="background", path=path, **options)])
    return backgrounds.load(transforms.resolve(settings, FBANK), FBANK, *dataset)


def write_tone(path, hertz, seconds, rate=RATE, level=0.5, channels=1):
    tone = level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    soundfile.write(path, np.tile(tone[:, None], channels), rate, subtype="FLOAT")


def pitches(stretches):
    hertz, power = signal.periodogram(stretches.astype(float), RATE)
    return sorted(np.round(hertz[power.argmax(1)], -2).tolist())


def test_any_rate_length_level_and_channels_give_stretches_in_proportion_to_time(dataset, tmp_path):
    write_tone(tmp_path / "long.wav", 500, seconds=3, rate=44_100, channels=2)
    write_tone(tmp_path / "faint.wav", 1000, seconds=1, rate=4000, level=1e-6)
    write_tone(tmp_path / "short.wav", 200, seconds=0.131)
    write_tone(tmp_path / "silent.wav", 0, seconds=2)
    (tmp_path / "notes.txt").write_text("Recorded at slack water.")
    [stretches] = load(dataset, tmp_path).recordings
    assert pitches(stretches) == [200, 500, 500, 500, 1000]
    assert stretches.std(1).min() > 15_000
    [[short]] = load(dataset, tmp_path / "short.wav").recordings
    steepest = 2 * np.pi * 200 / RATE * 32_767
    assert np.abs(np.diff(short.astype(float))).max() < 1.01 * steepest  # No click as it repeats.


def test_more_sound_than_fits_is_sampled_from_start_to_end(dataset, tmp_path, capsys):
    time = np.arange(30 * RATE) / RATE
    soundfile.write(tmp_path / "sweep.wav", 0.5 * signal.chirp(time, 500, 30, 3500), RATE)
    [stretches] = load(dataset, tmp_path, memory_mb=0.05).recordings
    assert stretches.nbytes <= 50_000
    np.testing.assert_allclose(pitches(stretches), [550, 2000, 3450], atol=100)
    assert "an even sample" in capsys.readouterr().err


def test_the_fingerprint_follows_the_sound_and_not_the_names(dataset, tmp_path):
    first, second = (write_noise(tmp_path / name) for name in ("a.wav", "b.wav"))
    before = load(dataset, tmp_path)
    first.rename(tmp_path / "c.wav")
    assert load(dataset, tmp_path).fingerprint == before.fingerprint
    write_noise(second, seconds=1.1)
    assert load(dataset, tmp_path).fingerprint != before.fingerprint


def test_held_out_sound_is_refused_even_trimmed_and_resampled_but_training_sound_is_not(
    dataset, tmp_path
):
    source, split = dataset
    file_in = split.table.groupby("part")["source"].first()
    shutil.copy(source.root / file_in["train"], tmp_path / "one.wav")
    assert load(dataset, tmp_path).recordings
    with pytest.raises(UatrError, match=r"\(validation\): the same file"):
        load(dataset, source.root / file_in["validation"])
    sound, _ = soundfile.read(source.root / file_in["test"])
    soundfile.write(tmp_path / "two.flac", soxr.resample(sound[9000:] / 2, RATE, 11_025), 11_025)
    with pytest.raises(UatrError, match=r"\(test\): a near-copy"):
        load(dataset, tmp_path)


def test_a_folder_without_usable_sound_is_refused(dataset, tmp_path):
    with pytest.raises(UatrError, match="does not exist"):
        load(dataset, tmp_path / "nowhere")
    with pytest.raises(UatrError, match="holds no recordings"):
        load(dataset, tmp_path)
    write_tone(tmp_path / "silent.wav", 0, seconds=2)
    with pytest.raises(UatrError, match="are silent"):
        load(dataset, tmp_path)
    (tmp_path / "broken.wav").write_text("not sound")
    with pytest.raises(UatrError, match=r"broken\.wav"):
        load(dataset, tmp_path)
