"""Checkpoints on Google Drive, which keeps what is deleted, and on a full disk."""

import contextlib
import itertools
import os
import shutil
import types

import numpy as np
import pytest

from uatr_jax import UatrError
from uatr_jax.runs import RunDir, checkpoints

SIZE = 50_000


def save(run, *steps, stopped=True):
    """Saves each step, and then stops as Ctrl-C would, or finishes."""
    for step in steps:
        store = run.checkpoints()
        weights = np.random.default_rng(step).random(SIZE)
        store.offer(step, {"best": {"w": weights}}, {"step": step})
        store.__exit__(KeyboardInterrupt if stopped else None)


def latest(run):
    trees, progress = run.checkpoints().restore({"best": None})
    expected = np.random.default_rng(progress["step"]).random(SIZE)
    np.testing.assert_array_equal(trees["best"]["w"], expected)
    return progress["step"]


@pytest.fixture
def drive(tmp_path):
    (tmp_path / "MyDrive/run").mkdir(parents=True)
    return RunDir(tmp_path / "MyDrive/run")


def test_nothing_reaches_the_bin_and_a_finished_run_is_like_any_other(drive):
    folder, held = drive.path / "checkpoints", {}
    for step in range(1, 6):
        save(drive, step)
        for file in folder.iterdir():  # While open, a deleted file can still be measured.
            held.setdefault(file.stat().st_ino, os.open(file, os.O_RDONLY))
    assert len(held) == 2
    assert drive.has_checkpoint()
    assert latest(drive) == 5
    save(drive, 6, stopped=False)
    assert [os.fstat(file).st_size for file in held.values()] == [0, 0]
    assert [path.name for path in folder.iterdir()] == ["6"]
    assert latest(drive) == 6
    for file in held.values():
        os.close(file)


@pytest.mark.parametrize("kept", [0, 1000, -1])
def test_a_write_that_is_cut_short_leaves_the_checkpoint_before(drive, kept):
    save(drive, 1, 2)
    newer = drive.path / "checkpoints/second.zip"
    newer.write_bytes(newer.read_bytes()[:kept])
    assert latest(drive) == 1
    save(drive, 3)
    newer.write_bytes(b"")
    assert latest(drive) == 1


def test_drive_is_written_rarely(drive, monkeypatch):
    written = []
    monkeypatch.setattr(checkpoints.Checkpoints, "_save", lambda _, step, *__: written.append(step))
    with drive.checkpoints() as store:
        for step in range(9):
            store.offer(step, {}, {})
    assert written == [8]


@pytest.mark.parametrize(("runs", "expected"), [(1, [0, 1]), (30, [1] * 30)])
def test_runs_that_train_together_do_not_all_write_at_once(runs, expected, tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(checkpoints.Checkpoints, "_save", lambda _, step, *__: written.append(step))
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(RunDir(tmp_path).checkpoints()) for _ in range(runs)]
        for step, store in itertools.product(range(2), stores):
            store.offer(step, {}, {})
    assert written == expected


def test_an_unfinished_run_moves_to_drive_and_away_again(drive, tmp_path):
    save(local := RunDir(tmp_path), 1)
    shutil.move(local.path / "checkpoints", drive.path)
    save(drive, 2)
    shutil.move(drive.path / "checkpoints", local.path)
    assert latest(local) == 2
    save(local, 3, stopped=False)
    assert [path.name for path in (local.path / "checkpoints").iterdir()] == ["3"]


def test_a_full_disk_gets_one_message_and_loses_nothing(tmp_path, monkeypatch):
    save(run := RunDir(tmp_path), 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100_000))
    with pytest.raises(UatrError, match=r"(?s)could not be written.*0 MB free.*Make room"):
        save(run, 2)
    assert latest(run) == 1
