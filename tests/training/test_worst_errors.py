"""The errors that a run keeps, and whether their saliency maps find what was planted."""

import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.support import RATE, small_config
from uatr_jax import Dataset, summarise, train_and_evaluate
from uatr_jax.frontends import axes, build
from uatr_jax.runs import Errors, RunDir
from uatr_jax.training import saliency

TONES_HZ = {"high": 2500, "low": 625}


def loudest_hz(sound):
    return np.fft.rfftfreq(len(sound), 1 / RATE)[np.abs(np.fft.rfft(sound)).argmax()]


def tones(present):
    """A clip for each row, of noise and of the tones that are `present`."""
    waves = np.sin(2 * np.pi * np.outer(list(TONES_HZ.values()), np.arange(RATE // 2) / RATE))
    noise = np.random.default_rng(0).standard_normal((len(present), RATE // 2))
    return (0.1 * present @ waves + 0.05 * noise).astype(np.float32)


def trained(folder, clips, labels, **changes):
    data = Dataset.from_arrays(clips, labels, np.arange(len(clips)) // 2, sample_rate=RATE)
    config = small_config("", **{"train__epochs": 10} | changes)
    train_and_evaluate(config, folder, data=data)
    return RunDir(folder)


def most_salient_hz(run, saliency_map):
    bins = axes.of_bins(build(**run.config()["frontend"]), "FBank", len(saliency_map))
    return bins.centres[np.abs(saliency_map.sum(1)).argmax()]


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    """Every seventh clip has the label of the other class."""
    heard = np.arange(140) // 2 % 2
    labels = np.array(list(TONES_HZ))[heard ^ (np.arange(140) % 7 == 0)]
    return trained(tmp_path_factory.mktemp("errors"), tones(np.eye(2)[heard]), labels)


def test_the_surest_errors_are_kept_and_their_maps_find_the_planted_tones(mislabelled):
    errors = mislabelled.arrays("errors", Errors)
    table = pd.DataFrame(mislabelled.predictions("test")).query("label != predicted")
    surest = table.filter(like="p_").astype(float).max(axis=1).nlargest(4)
    assert list(errors.sources) == list(table["source"][surest.index])
    np.testing.assert_allclose(errors.scores, surest, atol=1e-6)
    assert len(errors.saliency) == len(errors.sources) > 1
    for own in errors.saliency:
        # The one tone's presence is as telling as the other's absence.
        found = most_salient_hz(mislabelled, own)
        assert min(abs(found / hz - 1) for hz in TONES_HZ.values()) < 0.2
        assert own.sum(1).max() == np.abs(own.sum(1)).max()


def test_the_page_plays_the_clips_and_gives_the_interval_that_a_comparison_does(
    mislabelled, tmp_path
):
    page, errors = mislabelled.report.read_text(), mislabelled.arrays("errors", Errors)
    sounds = re.findall('src="data:audio/flac;base64,([^"]*)', page)
    heard = [loudest_hz(soundfile.read(io.BytesIO(base64.b64decode(own)))[0]) for own in sounds]
    assert heard == pytest.approx([TONES_HZ[name] for name in errors.predicted], abs=2)
    [row] = summarise(mislabelled.path, tmp_path, latency=False).rows
    assert "<b>{accuracy:.3f}</b> (95% interval {accuracy_low:.3f} to".format(**row) in page
    assert b"/Type3" not in (tmp_path / "errors-1.pdf").read_bytes()
    assert "audio/" not in (tmp_path / "report.html").read_text()


def test_a_run_with_several_labels_is_reported_by_average_precision(tmp_path):
    present = np.random.default_rng(1).random((120, 2)) < 0.5
    labels = [";".join(np.array(list(TONES_HZ))[row]) or "quiet" for row in present]
    run = trained(tmp_path, tones(present), labels)
    page, errors = run.report.read_text(), run.arrays("errors", Errors)
    assert f"mean average precision <b>{run.result()['test']['mean_ap']:.3f}</b> (95%" in page
    assert "Confusion" not in page
    table = pd.DataFrame(run.predictions("test"))
    truth = table["label"].str.get_dummies(";")
    gaps = (table.filter(like="p_").astype(float).to_numpy() - truth).abs()
    assert errors.at_issue[0] == gaps.max().idxmax()
    assert errors.sources[0] == table["source"][gaps.max(axis=1).idxmax()]
    assert errors.saliency.shape == errors.features.shape[:3]


def test_a_run_can_be_told_to_keep_no_sound(tmp_path):
    heard = np.arange(40) // 2 % 2
    run = trained(tmp_path, tones(np.eye(2)[heard]), heard, test__worst_errors=0, train__epochs=1)
    assert not run.has_arrays("errors")
    assert "<audio" not in run.report.read_text()


@pytest.mark.parametrize(
    ("shape", "is_image", "cue"),
    [
        ((60, 90, 3), True, np.s_[10:20, 60:75]),
        ((128, 200, 1), False, np.s_[80:85, :]),
        ((128, 200, 1), False, np.s_[:, 50:75]),
        ((192,), False, np.s_[30:36]),
    ],
)
def test_a_map_peaks_on_the_only_cells_that_a_linear_model_reads(shape, is_image, cue):
    weights = np.zeros(shape[:2])
    weights[cue] = 1
    families = saliency._families(shape, is_image)
    falls = np.array([weights[mask].sum() for mask in np.concatenate(families)])
    found = saliency._map(families, falls)
    assert found[cue].mean() > 0.8 * found.max()
    assert found[cue].mean() > 5 * np.abs(found[weights == 0]).mean()
