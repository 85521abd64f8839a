import os
import shutil
import unicodedata

import numpy as np
import pytest
import soundfile

from tests.support import RATE, write_noise, write_tones
from tfds_builders import Folder
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import loading
from uatr_jax.io import audio


def load(path, **settings):
    return loading.load(
        DataSettings(name="folder", path=path, clip_s=0.5, **settings), "audio", sample_rate=RATE
    )


def groups(data):
    return dict(zip(data.examples["source"], data.examples["group"], strict=True))


@pytest.fixture
def root(tmp_path):
    for name in ("cargo/a.wav", "cargo/b.FLAC", "tug/Niño 1.wav", "tug/d.wav"):
        write_noise(tmp_path / "data" / name, 1.2)
    return tmp_path / "data"


def test_it_is_a_tfds_dataset_whose_examples_agree_with_the_index(tmp_path):
    data = load(root := write_tones(tmp_path, vessels=20))  # More recordings than shards.
    builder = Folder(path=root, clip_s=0.5, sample_rate=RATE)
    clips = builder.as_data_source("clips")
    assert len(clips) == len(data.examples) == builder.info.splits["clips"].num_examples == 240
    for index, row in data.examples.iterrows():
        example = clips[index]
        assert (example["source"].decode(), example["group"].decode()) == (
            row["source"],
            row["group"],
        )
        assert builder.info.features["label"].int2str(example["label"]) == row["label"]
        assert example["start_sample"] == row["start_s"] * RATE
    expected = soundfile.read(root / "low/ship9/b.wav")[0].reshape(3, -1)[[2, 0]]
    expected -= expected.mean(1, keepdims=True)
    np.testing.assert_allclose(data.read([239, 237]), expected, atol=1e-7)
    assert data.unit == "subfolder"
    assert data.examples["group"].nunique() == 40


def test_the_summary_says_what_was_found_and_left_out(root):
    write_noise(root / "tug/short.wav", 0.05)
    write_noise(root / "loose.wav")
    for stray in ("tug/._d.wav", "tug/.DS_Store", "__MACOSX/tug/d.wav", "tug/notes.txt"):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        (root / stray).write_text("stray")
    (root / "tug/loop").symlink_to(root)
    summary = load(root).summary
    assert summary[0] == "2 classes: 4 recordings, 8 clips, 0.00 hours"
    assert sorted(line for line in summary if line.startswith("Left out")) == [
        "Left out, not audio (1): tug/notes.txt",
        "Left out, not in a class folder (1): loose.wav",
        "Left out, shorter than 0.1 s (1): tug/short.wav",
    ]


def test_the_cache_is_used_until_the_files_change(root, tmp_path, monkeypatch):
    first = load(root)
    with monkeypatch.context() as patch:
        patch.delattr(audio, "filled_windows_at")
        assert load(shutil.copytree(root, tmp_path / "moved")).fingerprint == first.fingerprint
        patch.delattr(audio, "Examination")
        assert load(root).fingerprint == first.fingerprint

    path, before = root / "cargo/a.wav", (root / "cargo/a.wav").stat()
    soundfile.write(path, -soundfile.read(path)[0], RATE)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_allclose(load(root).read([0]), -first.read([0]), atol=1e-4)

    (root / "cargo").rename(root / "yacht")
    assert load(root).classes == ["tug", "yacht"]


def test_a_killed_preparation_is_cleared_away(root):
    builder = Folder(path=root, clip_s=0.25)
    abandoned = builder.data_path.parent / "incomplete.ABC_1.0.0"
    abandoned.mkdir(parents=True)
    builder.download_and_prepare()
    assert len(builder.as_data_source("clips")) == 16
    assert not abandoned.exists()


def test_unreadable_recordings_stop_the_run_unless_skipping_is_asked_for(root):
    (root / "tug/empty.wav").touch()
    (root / "tug/phone.m4a").write_bytes(bytes(100))
    with pytest.raises(
        UatrError, match=r"(?s)2 of 6.*empty\.wav: the file is empty.*phone.*skip_unreadable"
    ):
        load(root)
    data = load(root, skip_unreadable=True)
    assert data.examples["source"].nunique() == 4
    assert "Left out, unreadable: the file is empty (1): tug/empty.wav" in data.summary
    with pytest.raises(UatrError, match="Cannot read"):  # Not even once the rest is cached.
        load(root)


def test_identical_sound_shares_a_group_across_names_formats_and_classes(root):
    soundfile.write(root / "tug/copy.flac", *soundfile.read(root / "cargo/a.wav", dtype="int16"))
    data = load(root)
    assert groups(data)["tug/copy.flac"] == groups(data)["cargo/a.wav"] != groups(data)["tug/d.wav"]
    assert any("identical recordings with different labels" in line for line in data.summary)


def test_a_typed_table_gives_the_same_dataset_as_a_clean_one(root):
    (root / "clean.csv").write_text(
        "path,label,group\ncargo/a.wav,cargo,Ace\ncargo/b.FLAC,cargo,Ace\n"
        "tug/Niño 1.wav,tug,\ntug/d.wav,tug,\n"
    )
    decomposed = unicodedata.normalize("NFD", "Niño")
    (root / "typed.csv").write_text(
        f"\ufeffFile;Class;Vessel\r\n{root}/tug/d.wav;tug;N/A\r\n.\\cargo\\a.wav;cargo;Ace\r\n;;\r\n"
        f"Cargo\\B.flac;Cargo ;ACE\u200b\r\ntug/{decomposed} 1.wav;TUG;n/a\r\ntug/d.wav;tug;\r\n"
    )
    clean, typed = load(root / "clean.csv"), load(root / "typed.csv")
    assert typed.fingerprint == clean.fingerprint
    assert list(groups(clean).values()) == ["Ace", "Ace", "tug/Niño 1.wav", "tug/d.wav"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cargo/a.wav,cargo\ntug/x.wav,tug", r"tug/x\.wav: No such file"),
        ("cargo/a.wav,cargo\ncargo/a.wav,tug", "lines 2 and 3"),
        ("cargo/a.wav,", "line 2: the label is blank"),
        ("cargo/a.wav,cargo", "two classes or more"),
        ("", "No recordings"),
    ],
)
def test_a_faulty_table_is_refused(root, rows, message):
    (root / "list.csv").write_text("path,label\n" + rows)
    with pytest.raises(UatrError, match=message):
        loading.load_checked(
            DataSettings(name="folder", path=root / "list.csv", clip_s=0.5), "audio"
        )


def test_train_and_test_folders_are_not_taken_for_classes(tmp_path):
    with pytest.raises(UatrError, match="are parts, not classes"):
        load(write_tones(tmp_path, classes=("train", "test"), vessels=1))


def test_silent_stretches_are_dropped_on_request_by_each_recordings_own_level(root):
    noise = np.random.default_rng(0).standard_normal((6, 4000))
    gains = np.array([0.1, 0.1, 0, 0.1 / 300, 0.1 / 30, 0.1])[:, None]  # -50 and -30 dB.
    soundfile.write(root / "cargo/a.wav", (gains * noise).ravel(), RATE, "FLOAT")
    soundfile.write(root / "cargo/quiet.wav", 1e-5 * noise[0], RATE, "FLOAT")
    soundfile.write(root / "cargo/blank.wav", np.full(4000, 0.03), RATE, "FLOAT")
    everything, kept = load(root), load(root, silence_db=40)
    starts = kept.examples.groupby("source")["start_s"].agg(list)
    assert (starts["cargo/a.wav"], starts["cargo/quiet.wav"]) == ([0, 0.5, 2, 2.5], [0])
    assert len(everything.examples) - len(kept.examples) == 3
    assert (
        "Left out, silent clips (data.silence_db) (3): cargo/a.wav, cargo/blank.wav" in kept.summary
    )
    np.testing.assert_array_equal(kept.read([2, 3]), everything.read([4, 5]))


def test_a_scene_column_does_not_group_recordings(root):
    (root / "list.csv").write_text("path,label,scene\ncargo/a.wav,cargo,harbour\n")
    assert load(root / "list.csv").unit == "recording"


def test_times_in_a_table_choose_the_clips_and_their_labels(root):
    rows = "path,start_s,end_s,label\ntug/d.wav,0.1,0.6,tug\ntug/d.wav,0.6,1.2,ferry\n"
    (root / "times.csv").write_text(rows)
    data, (sound, _) = load(root / "times.csv"), soundfile.read(root / "tug/d.wav")
    assert data.examples[["start_s", "label"]].to_numpy().tolist() == [[0.1, "tug"], [0.6, "ferry"]]
    clips = sound[800:8800].reshape(2, -1)
    np.testing.assert_allclose(data.read([0, 1]), clips - clips.mean(1, keepdims=True), atol=1e-6)
    (root / "times.csv").write_text(rows.replace("0.1,0.6", "0,0.6"))
    assert load(root / "times.csv").fingerprint != data.fingerprint
    (root / "times.csv").write_text(rows + "cargo/a.wav,60,65,tug\n")
    with pytest.raises(UatrError, match=r"lasts 1\.2 s, but is listed from 60 s"):
        load(root / "times.csv")


def test_a_wrong_header_is_flagged_in_every_summary_and_believed_only_literally(root):
    wav = (root / "tug/d.wav").read_bytes()
    (root / "tug/d.wav").write_bytes(wav[:40] + RATE.to_bytes(4, "little") + wav[44:])
    for _ in range(2):
        data = load(root)
        assert len(data.examples) == 8
        assert any(line.startswith("Flagged (1): tug/d.wav (its header") for line in data.summary)
    assert len(load(root, literal=True).examples) == 7
