"""What prediction keeps on disk, and what it calls input that it rejects."""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import uatr_jax
from tests.support import RATE, write_noise
from uatr_jax import UatrError, cli
from uatr_jax.inference import events, exporting, scorer
from uatr_jax.inference.findings import Finding
from uatr_jax.io import files
from uatr_jax.reporting import predictions
from uatr_jax.reporting.document import Document
from uatr_jax.runs import RunDir


@pytest.fixture
def built(tmp_path, monkeypatch):
    """Stands in for compiling, and lists each time that it was asked for."""
    calls = []

    def build(number):
        calls.append(number)
        np.savez(tmp_path / "built.npz", weights=np.arange(2000))
        return (tmp_path / "built.npz").read_bytes()

    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(scorer, "_serialised", build)
    monkeypatch.setattr(scorer, "_key", lambda run, number: number)
    return calls


def stored(run, number):
    return scorer._stored(RunDir(run), lambda run, number: number, number)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[:5000], lambda data: data[:900] + b"x" + data[901:]],
)
def test_a_damaged_scorer_is_built_again_once(audio_run, built, spoil):
    stored(audio_run, 8)
    [path] = files.cache_dir("scorers").iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(stored(audio_run, 8)["weights"], range(2000))
    assert built == [8, 8]


def test_only_the_scorers_used_last_are_kept(audio_run, built):
    for number in range(1, 12):
        stored(audio_run, number)
        os.utime(files.cache_dir("scorers") / f"{number}.npz", (number, number))
        stored(audio_run, 0)
    assert sorted(int(path.stem) for path in files.cache_dir("scorers").iterdir()) == [
        0,
        *range(5, 12),
    ]
    assert built.count(0) == 1


def test_a_cache_that_cannot_be_written_is_one_message_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "home/.cache"))
    with pytest.raises(UatrError, match=r"Cannot write to .*Set UATR_JAX_CACHE"):
        files.cache_dir("xla")


@pytest.mark.parametrize(
    ("number", "place", "remedy"),
    [
        (errno.EROFS, lambda: files.cache_dir("xla"), "Set UATR_JAX_CACHE"),
        (errno.EACCES, lambda: Path("runs"), "Choose another place"),
        (errno.ENOSPC, lambda: Path("scan.csv"), "Free some space"),
    ],
)
def test_a_command_that_cannot_write_ends_with_the_remedy(monkeypatch, number, place, remedy):
    def command():
        raise OSError(number, os.strerror(number), str(place()))

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    with pytest.raises(SystemExit, match=remedy):
        cli.run(command)


def test_an_export_replaces_an_earlier_one_unless_that_was_edited(audio_run, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "export", lambda run, target: target.write_text("graph"))
    model, target = uatr_jax.load(audio_run), tmp_path / "model.onnx"
    model.export(target), model.export(target)
    target.write_text("quantised")
    with pytest.raises(UatrError, match="has been edited"):
        model.export(target)
    assert target.read_text() == "quantised"
    model.export(target, overwrite=True)
    assert target.read_text() == "graph"


def test_a_class_named_unknown_is_told_from_what_is_rejected(audio_run, tmp_path):
    run = shutil.copytree(audio_run, tmp_path / "run")
    result = json.loads((run / "result.json").read_text())
    (run / "result.json").write_text(json.dumps(result | {"classes": ["high", "unknown"]}))
    soundfile.write(silence := tmp_path / "silence.wav", np.zeros(RATE // 2), RATE)
    table = uatr_jax.load(run).predict([write_noise(tmp_path / "a.wav", 0.5, tone_hz=630), silence])
    verdicts = [verdict["label"] for verdict in table.attrs["verdicts"].values()]
    assert list(table["label"]) == verdicts == ["unknown", "unknown (rejected)"]


@pytest.mark.filterwarnings("error")
def test_a_picture_of_200_classes_keeps_its_layout(tmp_path):
    scores = np.random.default_rng(0).dirichlet(np.ones(200), 2)
    predictions.draw_timeline(
        tmp_path / "a.png",
        write_noise(tmp_path / "a.wav"),
        rate=RATE,
        channel=None,
        spans=np.array([[0, 0.5], [0.5, 1]]),
        scores=scores,
        unknown=np.zeros(2, bool),
        classes=[f"vessel {number}" for number in range(200)],
        unknown_label="unknown",
    )
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_a_report_is_written_again_unless_it_was_edited(tmp_path):
    for title in ("First", "Second"):
        Document(title, "", [], []).write(tmp_path, "report", ["md"])
    (tmp_path / "report.md").write_text(edited := (tmp_path / "report.md").read_text() + "Mine")
    with pytest.raises(UatrError, match=r"report\.md has been edited"):
        Document("Third", "", [], []).write(tmp_path, "report", ["md"])
    assert "Second" in edited == (tmp_path / "report.md").read_text()


@given(st.lists(st.sampled_from("ab"), min_size=1, max_size=30), st.floats(0.1, 5))
def test_events_of_single_labels_cover_the_windows_without_overlapping(labels, hop_s):
    starts = hop_s * np.arange(len(labels))
    scores = np.array([[0.9, 0.1] if label == "a" else [0.1, 0.9] for label in labels])
    windows = np.stack([starts, starts + 5], axis=1)
    finding = Finding(None, places=windows, labels=labels, confidence=scores.max(1), scores=scores)
    found = events.merge(finding, ["a", "b"], multi_label=False)
    assert [event.label for event in found] == [label for label, _ in itertools.groupby(labels)]
    ends = [0, *(event.end_s for event in found)]
    assert [*(event.start_s for event in found), starts[-1] + 5] == pytest.approx(ends)
