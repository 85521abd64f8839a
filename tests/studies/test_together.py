"""Runs that are trained as one program."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import small_overrides, stored_arrays
from tests.training.stepping import interrupt, spoil_epoch
from uatr_jax import UatrError, run_sweep
from uatr_jax.config import check
from uatr_jax.data import placement
from uatr_jax.reporting import run_report
from uatr_jax.studies.sweep import planning, running, stacking
from uatr_jax.training import loop, together

FILE = Path(__file__).with_name("stacked_config.py")
ON_FOUR_DEVICES = """
import json, sys, jax, uatr_jax
from uatr_jax.reporting import run_report
run_report.render = lambda *_: ""
assert jax.device_count() == 4
file, workdir, overrides = sys.argv[1:]
assert not uatr_jax.run_sweep(file, "both", workdir, json.loads(overrides), repeats=2, together=4)
"""


@pytest.fixture(scope="module", autouse=True)
def without_run_reports():
    """Drawing one takes longer than these runs train."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_report, "render", lambda *_: "")
        yield


@pytest.fixture(scope="module")
def overrides(audio_run):
    return small_overrides(
        audio_run.parent / "data",
        data__folds=3,
        data__fold=1,
        loss__name="focal",
        optimizer__name="sgd",
        optimizer__learning_rate=0.01,
    )


@pytest.fixture(scope="module")
def alone(overrides, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    assert not run_sweep(FILE, "both", workdir, overrides, repeats=2)
    return workdir / "both"


def assert_as_alone(folder, alone, runs):
    found = sorted(path.parent.relative_to(folder) for path in folder.glob("*/*/result.json"))
    assert len(found) == runs
    for name in found:
        ours, theirs = folder / name, alone / name
        expected = stored_arrays(theirs)
        for key, array in stored_arrays(ours).items():
            np.testing.assert_allclose(array, expected[key], rtol=1e-3, atol=1e-4, err_msg=key)
        logs = [pd.read_json(run / "metrics.jsonl", lines=True) for run in (ours, theirs)]
        pd.testing.assert_frame_equal(
            *(log.drop(columns="examples_per_s") for log in logs), atol=1e-4
        )
        results = [json.loads((run / "result.json").read_text()) for run in (ours, theirs)]
        assert len({(one["best_epoch"], str(one["test"]["confusion"])) for one in results}) == 1


def test_stacked_runs_give_what_they_give_alone(overrides, alone, tmp_path, capsys):
    assert not run_sweep(FILE, "both", tmp_path, overrides, repeats=2, together=8)
    said = capsys.readouterr().err
    assert said.count("Training 4 runs as one program") == 2
    assert "one by one" not in said
    assert_as_alone(tmp_path / "both", alone, runs=8)
    results = {
        name: json.loads((alone / name / "result.json").read_text())
        for name in ("plain/0", "plain/1", "lstm-stalled/0")
    }
    sizes = [results[name]["parts"]["train"]["examples"] for name in ("plain/0", "plain/1")]
    assert abs(sizes[0] - sizes[1]) > 8  # More than a batch.
    assert results["lstm-stalled/0"]["epochs_trained"] == 2


def test_they_do_on_four_devices_too(overrides, alone, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", ON_FOUR_DEVICES, FILE, tmp_path, json.dumps(overrides)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert done.stderr.count("Training 4 runs as one program") == 2, done.stderr
    assert "one by one" not in done.stderr
    assert_as_alone(tmp_path / "both", alone, runs=8)


def test_a_nan_in_one_run_leaves_the_others(overrides, alone, tmp_path, capsys):
    failures = run_sweep(FILE, "diverging", tmp_path, overrides, repeats=1, together=2)
    assert list(failures) == ["other, repeat 0"]
    assert "became nan in epoch 1" in failures["other, repeat 0"]
    assert "one by one" not in capsys.readouterr().err
    assert_as_alone(tmp_path / "diverging", alone, runs=1)


def test_a_stopped_stack_resumes_in_stacks_of_another_size(
    overrides, alone, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "MID_EPOCH_CHECKPOINT_S", 0)
        spoil_epoch(patch, 1, interrupt)
        run_sweep(FILE, "small_cnn", tmp_path, overrides, repeats=1, together=2)
    # Two runs that have begun, and two that have not.
    assert not run_sweep(FILE, "small_cnn", tmp_path, overrides, repeats=2, together=4)
    said = capsys.readouterr().err
    assert said.count("/0: Resuming after 1 epoch and 2 steps") == 2
    assert "one by one" not in said
    assert_as_alone(tmp_path / "small_cnn", alone, runs=4)


def nan_in_every_run(sums):
    return sums | {"loss": np.nan * sums["loss"]}


def out_of_memory(_):
    raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")


@pytest.mark.parametrize(
    ("fault", "message"),
    [(nan_in_every_run, "2 of them have failed"), (out_of_memory, "EXHAUSTED")],
)
def test_runs_that_fail_together_go_on_alone(
    overrides, alone, tmp_path, monkeypatch, capsys, fault, message
):
    spoil_epoch(monkeypatch, 1, lambda sums: fault(sums) if sums["loss"].ndim else sums)
    assert not run_sweep(FILE, "small_cnn", tmp_path, overrides, repeats=1, together=2)
    said = capsys.readouterr().err
    assert message in said
    assert said.count("Resuming after 1 epoch and 0 steps") == 2
    assert_as_alone(tmp_path / "small_cnn", alone, runs=2)


def test_an_accelerator_takes_as_many_runs_as_fit_beside_the_features(
    overrides, tmp_path, monkeypatch
):
    needs, sizes = [], []

    def record(runs):
        stack = together.stack_of(runs[:1])
        needs.append(stack.device_bytes(stack.compile(runs[0].first_state())))
        sizes.append(len(runs))
        raise KeyboardInterrupt

    def first_stack(room):
        limit = (placement.SPARE_BYTES + room) / (1 - placement.SPARE_SHARE)
        monkeypatch.setattr(placement, "device_limit", lambda: limit)
        with pytest.raises(KeyboardInterrupt):
            run_sweep(FILE, "small_cnn", tmp_path, overrides, repeats=3)
        return sizes[-1]

    monkeypatch.setattr(running, "_usual_together", lambda _: stacking.MOST_BY_DEFAULT)
    monkeypatch.setattr("uatr_jax.studies.sweep.training.fit_together", record)
    assert first_stack(room=1e9) == 6
    # Room for five at the most, so two stacks of three.
    assert first_stack(room=5.5 * together.STACKED_MEMORY_RATIO * needs[0]) == 3


@pytest.fixture(scope="module")
def planned():
    jobs = planning.plan("configs/cnn_lstm.py", "baselines", Path("unused"), {}, repeats=12)
    return jobs, [check(job.config) for job in jobs]


@given(most=st.integers(1, 20), workers=st.integers(1, 8), finished=st.sets(st.integers(0, 35)))
def test_every_job_is_in_one_share_and_the_shares_go_round(planned, most, workers, finished):
    jobs, settings = planned
    settings = [None if number in finished else own for number, own in enumerate(settings)]
    shares = stacking.share_out(jobs, settings, most, workers)
    numbers = [[jobs.index(job) for job in share] for share in shares]
    assert sorted(np.concatenate(numbers)) == list(range(len(jobs)))
    waiting = len(jobs) - len(finished)
    for share in numbers:
        assert len({jobs[number].place["variant"] for number in share}) == 1
        assert len(share) == 1 or not finished.intersection(share)
        assert len(share) <= min(most, max(-(-waiting // workers), 1))


def test_thirty_repeats_are_spread_evenly_over_four_devices():
    jobs = planning.plan("configs/cnn_lstm.py", "repeats", Path("unused"), {})
    shares = stacking.share_out(jobs, [check(job.config) for job in jobs], most=32, workers=4)
    assert [len(share) for share in shares] == [8, 8, 7, 7]


@pytest.mark.parametrize("number", [0, -1, 65])
def test_a_stack_of_no_runs_or_too_many_is_refused(number, tmp_path):
    with pytest.raises(UatrError, match="--together must be from 1 to 64"):
        run_sweep(FILE, "both", tmp_path, together=number)
