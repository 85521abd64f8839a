"""The Python examples of docs/extending.md."""

import contextlib
import json
import re
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

import uatr_jax
from tests.support import small_overrides
from uatr_jax.components.recipe import resolve

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def run_block(mark):
    [block] = [block for block in BLOCKS if mark in block]
    exec(block, names := {"__name__": "manual"})
    return names


@pytest.fixture
def replayed(audio_run, monkeypatch):
    """Training gives the epochs and the result of a finished run. Yields those."""
    rows = [json.loads(line) for line in (audio_run / "metrics.jsonl").read_text().splitlines()]
    result = json.loads((audio_run / "result.json").read_text())

    def train_and_evaluate(config, callbacks):
        resolve(config)
        assert not any(callback(row) for row in rows for callback in callbacks)
        return result

    monkeypatch.setattr(uatr_jax, "train_and_evaluate", train_and_evaluate, raising=False)
    return rows, result


def test_the_optimiser_schedule_objective_and_transforms_train_together(audio_run, tmp_path):
    overrides = small_overrides(audio_run.parent / "data", train__epochs=6)
    config = uatr_jax.load_config("configs/bahtnet.py", overrides)
    resolve(run_block("no tilt")["config"])
    config.augment = run_block("mains_hum")["config"].augment
    config.objective = run_block("consistency")["config"].objective
    config.optimizer = run_block("slow_backbone")["config"].optimizer
    config.optimizer.learning_rate, rows = 0.03, []
    result = uatr_jax.train_and_evaluate(config, tmp_path, callbacks=[rows.append])
    assert result["test"]["accuracy"] == 1
    assert all(row["train_gap"] > 0 for row in rows)


def test_every_epoch_reaches_a_stand_in_for_weights_and_biases(replayed, monkeypatch):
    logged = []
    tracked = types.SimpleNamespace(log=logged.append, summary={})
    wandb = types.SimpleNamespace(init=lambda **_: contextlib.nullcontext(tracked))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    run_block("wandb")
    assert logged == replayed[0]
    assert tracked.summary == {"test_macro_f1": replayed[1]["test"]["macro_f1"]}


def test_a_stand_in_for_optuna_gets_validation_scores_and_prunes(replayed, monkeypatch):
    optuna = types.SimpleNamespace(create_study=mock.Mock(), TrialPruned=InterruptedError)
    monkeypatch.setitem(sys.modules, "optuna", optuna)
    score = run_block("optuna")["score"]
    trial = mock.Mock(**{"suggest_float.return_value": 0.01, "should_prune.return_value": False})
    assert score(trial) == replayed[1]["validation"]["macro_f1"]
    assert trial.report.call_count == len(replayed[0])
    trial.should_prune.return_value = True
    with pytest.raises(InterruptedError):
        score(trial)
