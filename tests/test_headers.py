"""All the sound that a recorder wrote is read, whatever its header says."""

import io
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.test_media import examine
from uatr_jax.errors import FileError
from uatr_jax.io import audio

RATE = 8000
SOUND = np.random.default_rng(0).integers(-9000, 9000, 6 * RATE) / 32_768
TAGS = b"LIST" + struct.pack("<I", 16) + b"INFOICMT" + struct.pack("<I", 4) + b"calm"
CONTAINERS = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC"]


def encoded(sound=SOUND, kind="WAV", subtype=None, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), sound, rate, subtype, format=kind, **options)
    return file.getvalue()


def declaring(wav, size):
    at = wav.index(b"data") + 4
    riff_size = struct.pack("<I", (at - 4 + size) % 2**32)
    return wav[:4] + riff_size + wav[8:at] + struct.pack("<I", size) + wav[at + 4 :]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (path := tmp_path / "recording").write_bytes(data)
        with audio.open_sound(path, RATE, channel=0) as sound:
            samples = np.concatenate(list(sound.blocks))
        assert path.read_bytes() == data
        return samples, "; ".join(sound.flags)

    return read


@pytest.mark.parametrize("trailer", [b"", TAGS])
@pytest.mark.parametrize(
    ("size", "said"),
    [
        (0, "no length, but the file holds 6 s"),
        (2 * RATE, "a length of 1 s, but the file holds 6 s"),
        (12 * RATE + 44, "a length of 6.003 s, but the file holds 6 s"),
        (2**31 + 8, "but the file holds 6 s"),
    ],
)
def test_a_wrong_length_is_flagged_and_loses_nothing(read, size, said, trailer):
    samples, flags = read(declaring(encoded(), size) + trailer)
    np.testing.assert_array_equal(samples, SOUND)
    assert said in flags


@given(
    st.sampled_from(["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW"]),
    st.integers(1, 3),
    st.integers(0, 7000),
    st.integers(8000, 8500),
)
def test_any_declared_length_and_any_cut_give_the_frames_that_are_there(
    read, subtype, channels, declared, kept
):
    wav = encoded(np.stack([SOUND] * channels, 1), subtype=subtype)
    expected = soundfile.read(io.BytesIO(wav), always_2d=True)[0][:, 0]
    start = wav.index(b"data") + 8
    frame_bytes = (len(wav) - start) // len(SOUND)
    for damaged in (wav[: start + kept], declaring(wav, declared)[: start + kept]):
        samples, flags = read(damaged)
        np.testing.assert_array_equal(samples, expected[: kept // frame_bytes])
        assert flags


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_file_that_was_cut_or_never_closed_gives_what_it_holds(read, tmp_path, kind):
    with soundfile.SoundFile(path := tmp_path / "open", "w", RATE, 1, format=kind) as recorder:
        recorder.write(SOUND)
        recorder.flush()
        unclosed = path.read_bytes()
    whole = path.read_bytes()
    assert read(whole)[1] == ""
    lost = 2 * 4096 if kind == "FLAC" else 10  # FLAC is written a frame at a time.
    for data, missing in ((unclosed, 0), (whole[:-20], 0), (whole[: -2 * RATE], RATE)):
        samples, flags = read(data)
        assert 0 <= len(SOUND) - missing - len(samples) <= lost
        np.testing.assert_array_equal(samples, SOUND[: len(samples)])
        assert "its header gives" in flags


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_header_that_was_last_updated_after_a_second_hides_nothing(read, kind):
    early, whole = encoded(SOUND[:RATE], kind), encoded(SOUND, kind)
    header_bytes = 42 if kind == "FLAC" else len(early) - 2 * RATE
    samples, flags = read(early[:header_bytes] + whole[header_bytes:])
    np.testing.assert_array_equal(samples, SOUND)
    assert "a length of 1 s, but the file holds 6 s" in flags


@pytest.mark.parametrize(
    "trailer",
    [
        TAGS,
        TAGS[:-5],
        b"odd!" + struct.pack("<I", 1001) + bytes(range(143)) * 7,
        b"ID3\3\0\0\0\0\x10\0" + bytes(range(256)) * 8,
        b"<log>gain 20 dB</log>\r\n" * 50,
        bytes(70_000),
        b"\xff" * 70_000,
        b"\r\n",
    ],
    ids=range(8),
)
def test_what_follows_the_sound_is_not_taken_for_more(read, trailer):
    samples, flags = read(encoded() + trailer)
    np.testing.assert_array_equal(samples, SOUND)
    assert not flags


def test_quiet_8_bit_sound_is_not_taken_for_text(read):
    wav = encoded(SOUND / 20 - 0.05, subtype="PCM_U8")
    assert wav[44:].decode().isprintable()
    assert len(read(declaring(wav, RATE))[0]) == len(SOUND)


def test_a_wav_written_to_a_pipe_needs_no_length(read):
    samples, flags = read(declaring(encoded(), 2**32 - 1))
    np.testing.assert_array_equal(samples, SOUND)
    assert not flags


def test_wavs_joined_end_to_end_are_one_recording_unless_their_formats_differ(read):
    first = encoded(SOUND[:9001], subtype="PCM_24") + TAGS
    samples, flags = read(first + encoded(SOUND[9001:], subtype="PCM_24"))
    np.testing.assert_array_equal(samples, SOUND)
    assert "holds 6 s" in flags
    with pytest.raises(FileError, match="two formats"):
        read(first + encoded())


@pytest.mark.parametrize("trailer", [b"", TAGS])
def test_a_length_that_wrapped_at_4_gib_is_read_to_its_end(tmp_path, trailer):
    wav = encoded()
    with (path := tmp_path / "long.wav").open("wb") as file:
        file.write(wav)
        file.seek(44 + 2**32)  # Sparse, so it takes no room.
        file.write(wav[44:] + trailer)
    with audio.open_audio(path) as opened:
        assert opened.frames == 2**31 + len(SOUND)
        opened.seek(2**31)
        np.testing.assert_array_equal(opened.read(), SOUND)
        assert "a length of 6 s, but the file holds 268,441.5 s" in opened.flags[0]


def test_half_an_mp3_file_is_flagged_and_two_joined_are_both_read(read):
    mp3 = encoded(kind="MP3")
    whole, flags = read(mp3)
    assert (len(whole), flags) == (len(SOUND), "")
    half, flags = read(mp3[: len(mp3) // 2])
    assert f"a length of 6 s, but the file holds {len(half) / RATE:.1f} s" in flags
    samples, flags = read(mp3 + mp3)
    assert len(samples) == pytest.approx(2 * len(SOUND), abs=0.3 * RATE)
    np.testing.assert_allclose(samples[: len(whole)], whole, atol=1e-6)
    assert "but the file holds 12." in flags


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_an_mp3_file_that_states_no_length_is_read_past_the_decoders_guess(tmp_path, rate):
    mp3 = encoded(np.r_[SOUND[:9000], np.zeros(90_000)], "MP3", rate=rate)
    (path := tmp_path / "a.mp3").write_bytes(mp3[mp3.index(mp3[:2], 170) :])  # Less its Xing tag.
    guessed, _ = soundfile.read(path)
    with audio.open_audio(path) as opened:
        samples = opened.read()
    assert len(guessed) < 60_000 < 99_000 <= len(samples) < 102_000
    np.testing.assert_allclose(samples[: len(guessed)], guessed, atol=1e-6)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_file_that_is_cut_or_chained_is_flagged(read, subtype):
    ogg = encoded(kind="OGG", subtype=subtype)
    assert read(ogg)[1] == ""
    assert "cut off" in read(ogg[:-100])[1]
    assert "several Ogg streams" in read(ogg + encoded(kind="OGG", subtype=subtype))[1]


def test_a_literal_reading_believes_the_header(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(declaring(encoded(), 2 * RATE))
    soundfile.write(tmp_path / "first second.wav", SOUND[:RATE], RATE)
    expected = examine(tmp_path / "first second.wav")[0]
    assert examine(path, literal=True) == (expected, [])
    path.write_bytes(encoded()[:9000])
    with pytest.raises(FileError, match="truncated"):
        examine(path, literal=True)


@given(st.sampled_from([*CONTAINERS, "MP3"]), st.integers(4, 130), st.binary(max_size=8))
def test_any_damage_to_a_header_gives_sound_or_a_cause(tmp_path, kind, at, damage):
    data = encoded(SOUND[:2000], kind)
    (path := tmp_path / "a").write_bytes(data[:at] + damage + data[at + 8 :] * bool(damage))
    try:
        assert examine(path)[0].frames > 0
    except FileError as error:
        assert error.cause
