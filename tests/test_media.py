import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_noise
from uatr_jax.errors import FileError
from uatr_jax.io import audio


def examine(path, literal=False):
    with audio.open_audio(path, literal) as opened:
        return audio.Examination(opened, path, None, listen=len).finish(), opened.flags


def clips_of(path, **options):
    with audio.open_sound(path, 22_050, **options) as sound:
        return np.stack(list(audio.windows_at(sound.blocks, 11_025, range(0, 10**6, 11_025))))


@pytest.mark.parametrize("rate", [2000, 22_050, 32_000, 52_734, 192_000])
def test_any_rate_streams_to_what_resampling_the_whole_file_gives(tmp_path, rate):
    path = write_noise(tmp_path / "a.wav", 2.2, rate, subtype="FLOAT")
    sound, _ = soundfile.read(path, dtype="float32")
    whole = soxr.resample(sound - sound[:rate].mean(), rate, 22_050)[:44_100].reshape(4, -1)
    np.testing.assert_allclose(clips_of(path), whole - whole.mean(1, keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(clips_of(path, block_frames=777), clips_of(path))


def test_a_dc_offset_leaves_no_trace_even_at_the_ends_of_a_file(tmp_path):
    sound = 0.003 * np.random.default_rng(0).standard_normal(64_000)
    soundfile.write(tmp_path / "clean.wav", sound, 32_000, "FLOAT")
    soundfile.write(tmp_path / "offset.wav", sound + 0.03, 32_000, "FLOAT")
    np.testing.assert_allclose(
        clips_of(tmp_path / "offset.wav"), clips_of(tmp_path / "clean.wav"), atol=1e-7
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {"subtype": "PCM_24"}),
        ("a.wav", {"subtype": "PCM_32", "format": "WAVEX"}),
        ("a.wav", {"subtype": "DOUBLE", "format": "RF64"}),
        ("a.flac", {}),
        ("Año 1.AIFF", {}),
    ],
)
def test_the_same_sound_in_any_container_is_the_same(tmp_path, name, options):
    plain = write_noise(tmp_path / "plain.wav")
    sound, rate = soundfile.read(plain)
    soundfile.write(tmp_path / name, np.stack([sound, sound], 1), rate, **options)
    assert examine(tmp_path / name)[0] == examine(plain)[0]
    np.testing.assert_array_equal(clips_of(tmp_path / name), clips_of(plain))


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_lossy_formats_decode(tmp_path, name):
    clips = clips_of(write_noise(tmp_path / name, 10.2, 32_000, tone_hz=1000))
    assert len(clips) == 20
    assert set(np.abs(np.fft.rfft(clips)).argmax(1)) == {500}


def test_channels_are_averaged_unless_one_is_chosen(tmp_path):
    sound = np.random.default_rng(0).uniform(-1, 1, (11_025, 3))
    sound -= sound.mean(0)
    soundfile.write(path := tmp_path / "a.wav", sound, 22_050, "FLOAT")
    np.testing.assert_allclose(clips_of(path)[0], sound.mean(1), atol=1e-6)
    np.testing.assert_allclose(clips_of(path, channel=2)[0], sound[:, 2], atol=1e-6)
    with pytest.raises(FileError, match="no channel 3; it has 3"):
        clips_of(path, channel=3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_text("<html>Not found</html>"), "cannot be decoded"),
        (lambda path: soundfile.write(path, np.zeros(0), 8000), "no samples"),
        (lambda path: soundfile.write(path, [0] * 4000 + [np.nan], 8000, "FLOAT"), "NaN.* 0.50 s"),
        (lambda path: None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, spoil, cause):
    spoil(tmp_path / "bad.wav")
    with pytest.raises(FileError, match=rf"bad\.wav: .*{cause}"):
        examine(tmp_path / "bad.wav")[0]


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 60), st.integers(1, 70))
def test_covering_windows_ignore_block_sizes_and_leave_no_end_unheard(total, length, hop, block):
    sound = np.random.default_rng(total).standard_normal(total).astype(np.float32)
    found = list(audio.covering_windows(np.split(sound, range(block, total, block)), length, hop))
    starts = list(range(0, total - length + 1, hop))
    if not starts or max(starts[-1] + length, starts[-1] + hop) < total:
        starts.append(max(total - length, 0))
    assert [(start, stop) for start, stop, _ in found] == [
        (s, min(s + length, total)) for s in starts
    ]
    for start, stop, window in found:
        expected = np.resize(sound[start:stop], length)
        np.testing.assert_allclose(window, expected - expected.mean(), atol=1e-6)


@given(
    st.lists(st.integers(0, 220), max_size=8).map(sorted), st.integers(1, 40), st.integers(1, 70)
)
def test_windows_can_be_cut_at_any_starts(starts, length, block):
    sound = np.random.default_rng(0).standard_normal(200).astype(np.float32)
    found = list(audio.windows_at(np.split(sound, range(block, 200, block)), length, starts))
    expected = [sound[start : start + length] for start in starts if start + length <= 200]
    for window, raw in zip(found, expected, strict=True):
        np.testing.assert_allclose(window, raw - raw.mean(), atol=1e-6)
