import html
import json
import re
import shutil

import filelock
import jax
import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.metrics import confusion_matrix

from tests.support import (
    assert_same_run,
    small_config,
    snapshot,
    stored_arrays,
    write_noise,
    write_tones,
)
from tests.training.stepping import interrupt, spoil_epoch
from uatr_jax import UatrError, train_and_evaluate
from uatr_jax.data import placement
from uatr_jax.training import loop
from uatr_jax.training.evaluating import Evaluator

CLASSES = ("<b>$x^$ & 船", "=low()")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tones(tmp_path_factory.mktemp("data"), CLASSES)


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    train_and_evaluate(small_config(data), workdir)
    return workdir


def read_json(path):
    return json.loads(path.read_text())


def test_it_learns_and_counts_every_test_example_once(finished):
    result, split = read_json(finished / "result.json"), pd.read_csv(finished / "split.csv")
    predictions = pd.read_csv(finished / "predictions.csv")
    assert list(split) == ["source", "start_s", "label", "group", "part"]
    test = split[split["part"] == "test"]
    assert len(test) % 8  # The last batch is not full.
    assert (
        predictions[["source", "start_s"]].values.tolist()
        == test[["source", "start_s"]].values.tolist()
    )
    confusion = confusion_matrix(
        predictions["label"], predictions["predicted"], labels=[CLASSES[0], "'=low()"]
    )
    assert result["test"]["confusion"] == confusion.tolist()
    assert result["test"]["accuracy"] == confusion.trace() / len(test) > 0.9
    assert (result["dataset"], result["simulated"], result["split"]) == ("folder", False, "group")
    assert result["classes"] == list(CLASSES)
    assert result["num_params"] == (9 * 8 + 16) + (9 * 8 * 16 + 32) + (4 * 16 * 2 + 2)


def test_the_run_folder_is_complete_and_its_result_is_written_last(finished):
    manifest = read_json(finished / "manifest.json")
    assert (manifest["format_version"], manifest["versions"]["jax"]) == (2, jax.__version__)
    assert read_json(finished / "config.json")["model"] == {
        "name": "small_cnn",
        "width": 8,
        "depth": 2,
    }
    metrics = pd.read_json(finished / "metrics.jsonl", lines=True)
    assert metrics["epoch"].tolist() == [1, 2, 3, 4]
    assert (metrics["examples_per_s"] > 0).all()
    assert metrics["train_loss"].iloc[-1] < metrics["train_loss"].iloc[0]
    [events] = (finished / "tensorboard").iterdir()
    assert events.read_bytes().count(b"train_loss") == 4
    newest = max(path.stat().st_mtime_ns for path in snapshot(finished))
    assert (finished / "result.json").stat().st_mtime_ns == newest


def test_the_report_gives_what_another_hydrophone_would_cost(finished):
    result, page = read_json(finished / "result.json"), (finished / "report.html").read_text()
    as_recorded, *others = result["responses"]
    assert (as_recorded["accuracy"], as_recorded["changed"]) == (
        result["validation"]["accuracy"],
        0,
    )
    assert len(others) == 3
    for row in others:
        assert abs(row["accuracy"] - as_recorded["accuracy"]) <= row["changed"] + 1e-9
        assert f"<th>{row['response']}</th><td>{row['accuracy']:.3f}</td>" in page


def test_the_report_stands_alone_names_the_protocol_first_and_keeps_names_as_text(finished):
    page = (finished / "report.html").read_text()
    assert "small_cnn on folder" in page
    assert page.index("Split by subfolder") < page.index("Test accuracy")
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert CLASSES[0] not in page
    assert html.escape(CLASSES[0]) in page


@pytest.mark.parametrize("change", [{"train__feature_memory_gb": 0}, {"train__steps_per_call": 3}])
def test_how_batches_are_fed_does_not_change_the_weights(data, finished, tmp_path, change):
    train_and_evaluate(small_config(data, **change), tmp_path)
    expected = stored_arrays(finished)
    for name, array in stored_arrays(tmp_path).items():
        np.testing.assert_allclose(array, expected[name], atol=1e-5, err_msg=name)


def test_the_code_for_accelerators_computes_what_the_code_for_cpus_does(
    data, finished, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    # Room for the 0.06 MB of features, but not beside the step.
    limit = (placement.SPARE_BYTES + 1e6) / (1 - placement.SPARE_SHARE)
    monkeypatch.setattr(placement, "device_limit", lambda: limit)
    result = train_and_evaluate(small_config(data, train__steps_per_call=None), tmp_path)
    assert "features are kept in the host's memory" in capsys.readouterr().err
    assert result["test"] == read_json(finished / "result.json")["test"]
    losses = [
        pd.read_json(run / "metrics.jsonl", lines=True)["train_loss"]
        for run in (tmp_path, finished)
    ]
    np.testing.assert_allclose(*losses, rtol=0.01)


def test_the_test_part_has_no_say_in_the_weights_or_their_choice(data, finished, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    split = pd.read_csv(finished / "split.csv")
    for source in split.loc[split["part"] == "test", "source"].str.lstrip("'").unique():
        sound, rate = soundfile.read(copy / source)
        soundfile.write(copy / source, 5 * np.random.default_rng(0).permutation(sound), rate)
    result = train_and_evaluate(small_config(copy), tmp_path / "run")
    np.testing.assert_equal(stored_arrays(tmp_path / "run"), stored_arrays(finished))
    assert result["test"] != read_json(finished / "result.json")["test"]


def test_the_best_epoch_on_validation_is_the_one_kept_and_tested(data, tmp_path, monkeypatch):
    evaluate, seen = Evaluator.__call__, []

    def worse_after_two_epochs(self, weights, *arguments, **options):
        seen.append(jax.tree.map(np.array, weights))
        result = evaluate(self, weights, *arguments, **options)
        return result._replace(logits=-result.logits) if len(seen) in (3, 4) else result

    monkeypatch.setattr(Evaluator, "__call__", worse_after_two_epochs)
    assert train_and_evaluate(small_config(data), tmp_path)["best_epoch"] == 2
    kernels = [weights.params["network"]["head"]["kernel"].get_value() for weights in seen]
    np.testing.assert_array_equal(kernels[-1], kernels[1])
    np.testing.assert_array_equal(
        stored_arrays(tmp_path)["best/params.network.head.kernel"], kernels[1]
    )
    assert not np.array_equal(kernels[3], kernels[1])


def test_ctrl_c_within_an_epoch_resumes_there_and_ends_the_same(
    data, finished, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setattr(loop, "MID_EPOCH_CHECKPOINT_S", 0)
        spoil_epoch(patch, 2, interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_and_evaluate(small_config(data), tmp_path)
    assert not (tmp_path / "result.json").exists()
    train_and_evaluate(small_config(data), tmp_path)
    assert "Resuming after 2 epochs and 2 steps" in capsys.readouterr().err
    assert_same_run(tmp_path, finished)


def test_a_nan_loss_stops_the_run_and_keeps_the_best_checkpoint(data, tmp_path, monkeypatch):
    spoil_epoch(monkeypatch, 2, lambda totals: totals | {"loss": np.float32("nan")})
    with pytest.raises(
        UatrError, match=r"became nan in epoch 3.*best checkpoint, of epoch 2, is kept"
    ):
        train_and_evaluate(small_config(data), tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["10"]
    assert all(np.isfinite(array).all() for array in stored_arrays(tmp_path).values())
    assert not (tmp_path / "result.json").exists()


def test_real_divergence_is_caught(data, tmp_path):
    with pytest.raises(UatrError, match=r"became (nan|inf) in epoch 1.*learning_rate"):
        train_and_evaluate(small_config(data, optimizer__learning_rate=1e30), tmp_path)


def test_a_finished_run_is_returned_untouched_even_if_its_data_have_moved(data, finished, tmp_path):
    before = snapshot(finished)
    result = train_and_evaluate(small_config(shutil.copytree(data, tmp_path / "moved")), finished)
    assert result == read_json(finished / "result.json")
    assert snapshot(finished) == before


def test_a_workdir_that_is_not_this_runs_is_refused_and_untouched(data, finished, tmp_path):
    before = snapshot(finished)
    with pytest.raises(UatrError, match=r"train\.epochs is 4 there and 5 here"):
        train_and_evaluate(small_config(data, train__epochs=5), finished)
    grown = shutil.copytree(data, tmp_path / "grown")
    write_noise(grown / CLASSES[0] / "ship0/new.wav")
    with pytest.raises(UatrError, match="whose data differed"):
        train_and_evaluate(small_config(grown), finished)
    with filelock.FileLock(finished / ".lock"), pytest.raises(UatrError, match="in use"):
        train_and_evaluate(small_config(data), finished)
    assert snapshot(finished) == before

    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(UatrError, match=r"not a run folder, yet holds result\.json"):
        train_and_evaluate(small_config(data), tmp_path)


def test_a_damaged_checkpoint_is_reported_and_not_trained_over(data, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "result.json").unlink()
    for chunk in run.glob("checkpoints/*/state/**/d/*"):
        chunk.write_bytes(b"")
    with pytest.raises(UatrError, match=r"checkpoint .* is damaged"):
        train_and_evaluate(small_config(data), run)


def test_bahtnet_runs_in_bfloat16_on_simulated_data_with_grid_updates(tmp_path, capsys):
    config = small_config("", data__name="simulated", loss__name="lmf", train__precision="bfloat16")
    config.data.fleet = {"vessels": 3, "passes": 2, "seconds": 1}
    config.model = {"name": "bahtnet", "cbcarm": False, "xcat_width": 8, "xcat_depth": 1}
    config.train.refit_at = (0.5,)
    assert train_and_evaluate(config, tmp_path)["simulated"]
    arrays = stored_arrays(tmp_path)
    assert {array.dtype.name for array in arrays.values()} == {"float32", "int32"}
    assert arrays["state/weights.stats.network.head.layers.0.knots"].std(axis=0).min() > 0
    assert "SIMULATED" in capsys.readouterr().err.partition("Test accuracy")[2]
    assert "bahtnet on simulated data" in (tmp_path / "report.html").read_text()


def test_pictures_are_cached_small_and_scored_by_sigmoids(data, tmp_path, capsys):
    # The maps take 0.06 MB and the pictures would take 0.9 MB.
    changes = {"frontend__image_size": "(48, 80)", "train__feature_memory_gb": 0.0002}
    config = small_config(data, loss__name="taylor_mce", **changes)
    train_and_evaluate(config, tmp_path)
    assert "features are kept in memory" in capsys.readouterr().err
    assert stored_arrays(tmp_path)["best/params.network.head.kernel"].shape == (48 // 4 * 16, 2)
    sums = pd.read_csv(tmp_path / "predictions.csv").iloc[:, -2:].sum(axis=1)
    assert (np.abs(sums - 1) > 0.001).any()


def test_the_cnn_lstm_resumes_with_the_same_dropout(data, tmp_path, monkeypatch):
    config = small_config(data)
    config.frontend, config.model = (
        {"name": "mfcc_vector", "sample_rate": 8000},
        {"name": "cnn_lstm"},
    )
    train_and_evaluate(config, tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spoil_epoch(patch, 2, interrupt)
        train_and_evaluate(config, tmp_path / "broken")
    train_and_evaluate(config, tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_a_kill_while_an_old_checkpoint_is_being_deleted_does_no_harm(data, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "result.json").unlink()
    (run / "checkpoints/5/state").mkdir(parents=True)
    train_and_evaluate(small_config(data), run)
    shutil.rmtree(run / "checkpoints/5", ignore_errors=True)
    assert_same_run(run, finished)
