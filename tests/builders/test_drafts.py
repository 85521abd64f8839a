"""A first preparation decodes each file once, and gives what preparing from the inventory does."""

import collections
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support import RATE, write_noise
from tfds_builders import Folder, drafts, shards
from uatr_jax import UatrError
from uatr_jax.duplicates import pieces
from uatr_jax.io import audio


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shards, "MOST_SHARDS", 3)
    for name in ("cargo/a.wav", "cargo/b.flac", "tug/c.wav", "tug/d.wav"):
        write_noise(tmp_path / "data" / name, 1.2)
    return tmp_path / "data"


@pytest.fixture
def decodings(monkeypatch):
    counts, decoded = collections.Counter(), audio._decoded

    def counting(file, block_frames):
        counts[Path(file.name.decode()).name] += 1
        return decoded(file, block_frames)

    monkeypatch.setattr(audio, "_decoded", counting)
    return counts


def prepared(root, **options):
    builder = Folder(path=root, **{"clip_s": 0.5, "sample_rate": 6000} | options)
    builder.download_and_prepare()
    examples = [
        {key: np.asarray(value).tobytes() for key, value in example.items()}
        for example in builder.as_data_source("clips")
    ]
    return builder.fingerprint, builder.levels_db, examples


def spoil_midway(path):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.append(np.full(17 * RATE, 0.1), np.nan), RATE, "FLOAT")


def test_each_file_is_decoded_once_even_where_the_search_changes_its_group(root, decodings):
    shutil.copy(root / "cargo/a.wav", root / "tug/copy.wav")
    write_noise(root / "tug/short.wav", 0.2)
    *_, examples = drafted = prepared(root)
    assert list(decodings.values()) == [1] * 6
    assert [len({one[key] for one in examples}) for key in ("source", "group")] == [6, 5]
    assert drafted == prepared(root, data_dir=root.parent / "from the inventory")


@pytest.mark.parametrize("faulty", ["cargo/b2.wav", "barge/only.wav"])
def test_a_file_that_fails_midway_leaves_no_clips_and_no_class(root, faulty):
    expected = prepared(shutil.copytree(root, root.parent / "sound"), data_dir=root.parent / "own")
    spoil_midway(root / faulty)
    assert prepared(root, skip_unreadable=True) == expected


def test_a_file_that_fails_only_at_first_keeps_all_its_clips(root, monkeypatch):
    decoded, failures = audio._decoded, [OSError("The drive is not ready")]

    def unsteady(file, block_frames):
        if failures and file.name.endswith(b"c.wav"):
            raise failures.pop()
        return decoded(file, block_frames)

    monkeypatch.setattr(audio, "_decoded", unsteady)
    assert len(prepared(root)[2]) == 8
    assert not failures


def test_another_clip_length_or_rate_repeats_no_search(root, decodings, monkeypatch):
    prepared(root)
    monkeypatch.delattr(pieces, "group_pieces")
    monkeypatch.delattr("uatr_jax.duplicates.soundprints.Listener")
    assert len(prepared(root, clip_s=0.3, sample_rate=4000)[2]) == 16
    assert set(decodings.values()) == {2}


def test_no_draft_outlives_its_owner_a_refusal_or_the_run_after_a_kill(root):
    unused = drafts.Draft(root.parent / "cache/datasets")
    assert unused.claim(0)
    draft = unused.folder
    del unused
    assert not draft.exists()

    Folder(path=root, clip_s=0.5, data_dir=root.parent / "killed")
    shutil.copytree(root.parent / "killed/.draft", draft)
    prepared(root)
    assert not draft.exists()

    spoil_midway(root.parent / "other/tug.wav")
    (root.parent / "other/list.csv").write_text("path,label\ntug.wav,tug\n")
    with pytest.raises(UatrError, match="NaN"):
        Folder(path=root.parent / "other/list.csv")
    assert not draft.exists()


def test_two_builders_at_once_do_not_share_a_draft(root):
    first = Folder(path=root, clip_s=0.5)
    assert len(prepared(shutil.copytree(root, root.parent / "other"), clip_s=1)[2]) == 4
    first.download_and_prepare()
    assert len(first.as_data_source("clips")) == 8


def test_clips_that_would_fill_the_disk_are_refused_unwritten(root, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    monkeypatch.delattr(shards, "ArrayRecordWriter")
    with pytest.raises(UatrError, match="GB free"):
        prepared(root)
