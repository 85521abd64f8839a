"""Early stopping, callbacks, and more epochs for a finished run."""

import json
import shutil

import numpy as np
import pytest

from tests.support import assert_same_run, small_config, stored_arrays
from uatr_jax import UatrError, train_and_evaluate
from uatr_jax.config import TrainSettings
from uatr_jax.training import classification
from uatr_jax.training.progress import Progress


class Pruned(Exception):
    pass


def rows_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("merits", "choose_after", "last", "best"),
    [
        ([1, 3, 2, 3, 9, 9], 0, 4, 2),  # An equal epoch is not a better one.
        ([1, 0, 2, 0, 3, 0], 0, 6, 5),
        ([9, 0, 0, 2, 1, 1], 0.5, 6, 4),  # It waits for the first epoch that may be kept.
    ],
)
def test_patience_counts_the_epochs_since_the_best(merits, choose_after, last, best):
    settings = TrainSettings(epochs=6, batch_size=1, patience=2, choose_after=choose_after)
    done = Progress()
    while not (done.is_over(settings) or done.is_out_of_patience(settings)):
        done = done.after({"merit": merits[done.epochs]}, settings, lambda row: row["merit"])
        done = Progress.from_stored(json.loads(json.dumps(done.as_stored())))
    assert (done.epochs, done.best_epoch) == (last, best)


def test_patience_is_refused_where_no_epoch_is_the_best(tmp_path):
    with pytest.raises(UatrError, match="choose=average has none"):
        train_and_evaluate(small_config(tmp_path, train__patience=2, train__choose="average"))


def test_a_pruned_run_resumes_and_runs_out_of_patience_where_an_unbroken_one_does(
    audio_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(classification, "_merit", lambda row: -abs(row["epoch"] - 2))
    config = small_config(
        audio_run.parent / "data", train__epochs=12, train__patience=2, train__refit_at="(0.25,)"
    )
    result = train_and_evaluate(config, tmp_path / "unbroken")
    assert (result["best_epoch"], result["epochs_trained"]) == (2, 4)

    def prune(row):
        if row["epoch"] == 3:
            raise Pruned

    run, rows = tmp_path / "pruned", []
    with pytest.raises(Pruned):
        train_and_evaluate(config, run, callbacks=[rows.append, prune])
    assert not (run / "result.json").exists()
    train_and_evaluate(config, run, callbacks=[rows.append, prune])
    assert rows == rows_of(run)
    assert_same_run(run, tmp_path / "unbroken")


def test_a_callback_stops_a_run_for_good_even_if_its_test_is_interrupted(
    audio_run, tmp_path, monkeypatch
):
    config, rows = small_config(audio_run.parent / "data", train__epochs=12), []
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(classification.testing, "calibrate_and_test", lambda *_: 1 / 0)
        train_and_evaluate(config, tmp_path, callbacks=[lambda row: row["epoch"] == 2, rows.append])
    assert train_and_evaluate(config, tmp_path)["epochs_trained"] == len(rows) == 2
    # The same as the first two epochs of the run that went on.
    losses = [[row["train_loss"] for row in rows_of(run)] for run in (tmp_path, audio_run)]
    assert losses[0] == losses[1][:2]


def test_more_epochs_begin_where_the_run_ended_with_its_head_and_scaling(audio_run, tmp_path):
    origin = shutil.copytree(audio_run, tmp_path / "origin")
    # Half the training set would give another scaling.
    changes = dict(train__epochs=1, optimizer__learning_rate=1e-9, data__train_share=0.5)
    config = small_config(audio_run.parent / "data", train__start_from=origin, **changes)
    train_and_evaluate(config, tmp_path / "more")
    ours, theirs = stored_arrays(tmp_path / "more"), stored_arrays(origin)
    kept = [name for name in theirs if name.startswith(("best/params", "best/stats.std"))]
    assert "best/params.network.head.kernel" in kept
    for name in (*kept, "best/stats.mean"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6, err_msg=name)
    first_losses = [rows_of(run)[0]["train_loss"] for run in (tmp_path / "more", origin)]
    assert first_losses[0] < first_losses[1] / 2

    config.train.keep_head = False
    with pytest.raises(Pruned):
        train_and_evaluate(config, tmp_path / "anew", callbacks=[raise_pruned])
    anew = stored_arrays(tmp_path / "anew")
    for name in ("best/params.network.head.kernel", "best/stats.mean"):
        assert np.abs(anew[name] - theirs[name]).max() > 0.01


def raise_pruned(_):
    raise Pruned


@pytest.mark.parametrize(
    ("origin", "message"),
    [(None, "differ in classes"), ("pretrained", "needs a run folder"), ("", "start_from")],
)
def test_a_head_that_cannot_be_kept_is_refused(audio_run, tmp_path, origin, message):
    changes = {"train__start_from": audio_run if origin is None else origin}
    config = small_config(audio_run.parent / "data", train__keep_head=True, **changes)
    config.data.rename = {"high": "shrill"}
    with pytest.raises(UatrError, match=message):
        train_and_evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
