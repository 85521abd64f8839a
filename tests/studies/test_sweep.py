import json
import sys
from pathlib import Path

import jax
import pandas as pd
import pytest
from flax import nnx

from tests.support import assert_same_run, small_overrides, snapshot
from uatr_jax import (
    UatrError,
    frontends,
    load_config,
    models,
    run_sweep,
    summarise,
    sweep,
    train_and_evaluate,
)
from uatr_jax.components.recipe import resolve
from uatr_jax.config import Settings
from uatr_jax.data.features import Features
from uatr_jax.ops import platform
from uatr_jax.reporting import run_report
from uatr_jax.studies.sweep.planning import plan
from uatr_jax.sweeps import load_sweeps

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.py"))
FILE = """
import os

import uatr_jax
from uatr_jax.sweeps import Variant


class Aborting(uatr_jax.models.Network):
    def __init__(self, *_, rngs):
        os.kill(os.getpid(), 9)


def get_config():
    uatr_jax.register("aborting", Aborting)
    return uatr_jax.load_config("configs/bahtnet.py")


def get_sweeps():
    good = [Variant("plain"), Variant("half the labels", {"data.train_share": 0.5})]
    bad = [Variant("killed", {"model": dict(name="aborting")}), Variant("slip", {"model.dept": 1})]
    return {"good": good, "bad": [*bad, good[0]]}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(FILE)
    return tmp_path / "mine.py"


@pytest.fixture(autouse=True)
def without_run_reports(monkeypatch):
    """Drawing one takes longer than these runs train."""
    monkeypatch.setattr(run_report, "render", lambda *_: "")


@pytest.fixture(scope="module")
def built():
    return set()


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_variant_of_every_sweep_builds(config, built):
    name = "sctd" if "sonar" in config.stem or "detector" in config.stem else "deepship"
    for table in load_sweeps(config):
        jobs = plan(config, table, Path("unused"), {"data.name": name}, repeats=1)
        resolved = [resolve(job.config) for job in jobs]
        assert len({one.model_dump_json() for one in resolved}) == len(jobs), table
        for settings in resolved:
            if not isinstance(settings, Settings):
                continue
            frontend = frontends.build(**settings.frontend)
            shape = frontend.output_shape(frontend.input_shape(settings.data))
            # The conformance test builds every network at its defaults.
            usual = (
                models.NETWORKS.complete(settings.model["name"]).items() <= settings.model.items()
            )
            if not usual and (key := json.dumps(settings.model)) not in built:
                built.add(key)
                network = models.build(input_shape=shape, num_classes=4, **settings.model)
                with platform.portable():
                    x = jax.ShapeDtypeStruct((2, *shape), "float32")
                    assert nnx.eval_shape(lambda own, x: own(x), network, x).logits.shape == (2, 4)


def test_repeats_draw_new_splits_or_go_through_the_folds():
    def places(overrides, repeats):
        jobs = plan("configs/bahtnet.py", "xcat", Path("unused"), overrides, repeats)
        data = [
            (job.config["seed"], job.config["data"]["split_seed"], job.config["data"]["fold"])
            for job in jobs
        ]
        assert data == data[: len(data) // 3] * 3
        return data[: len(data) // 3]

    assert places({"seed": "7"}, 2) == [(7, 0, 0), (8, 1, 0)]
    assert places({"data.folds": "2"}, None) == [(0, 0, 0), (1, 0, 1)]
    assert places({"data.folds": "2"}, 3) == [(0, 0, 0), (1, 0, 1), (2, 1, 0)]


def test_shards_share_features_equal_lone_runs_and_are_not_trained_twice(
    audio_run, file, tmp_path, monkeypatch
):
    overrides, computed = small_overrides(audio_run.parent / "data"), []
    compute = Features.__init__

    def counting(features, read, examples, *rest):
        computed.extend([examples] * (examples == 60))  # The whole dataset, not an altered part.
        compute(features, read, examples, *rest)

    monkeypatch.setattr(Features, "__init__", counting)
    for shard, finished in (((1, 3), 2), ((1, 1), 4)):
        assert not run_sweep(file, "good", tmp_path, overrides, repeats=2, shard=shard)
        assert len(list(tmp_path.glob("good/*/*/result.json"))) == finished
    before = snapshot(tmp_path / "good")
    run_sweep(file, "good", tmp_path, overrides, repeats=2)
    assert len(computed) == 2
    with pytest.raises(UatrError, match="another config"):
        run_sweep(file, "good", tmp_path, overrides | {"train.epochs": "5"})
    assert snapshot(tmp_path / "good") == before

    def tested(run):
        return (
            pd.read_csv(tmp_path / "good" / run / "split.csv")
            .query("part == 'test'")["source"]
            .tolist()
        )

    assert tested("plain/1") == tested("half-the-labels/1") != tested("plain/0")
    second = overrides | {"seed": "1", "data.split_seed": "1", "data.train_share": "0.5"}
    train_and_evaluate(load_config(file, second), tmp_path / "alone")
    assert_same_run(tmp_path / "alone", tmp_path / "good/half-the-labels/1")


def test_the_command_outlives_a_killed_variant_and_a_mistaken_one(
    audio_run, file, tmp_path, monkeypatch, capsys
):
    def command(*options):
        monkeypatch.setattr(sys, "argv", ["sweep", f"--config={file}", *options])
        sweep.main()

    command("--list")
    assert "plain; half the labels" in capsys.readouterr().out
    overrides = small_overrides(audio_run.parent / "data")
    flags = [f"--config.{key}={text}" for key, text in overrides.items()]
    with pytest.raises(UatrError, match="2 runs failed") as failure:
        command("--sweep=bad", "--repeats=1", "--workers=2", f"--workdir={tmp_path}", *flags)
    assert "Traceback" not in str(failure.value)
    assert "| plain " in capsys.readouterr().out
    for cause in ("SIGKILL", "Did you mean &#39;depth&#39;"):
        assert cause in (tmp_path / "bad/report/report.html").read_text()


def test_accuracy_falls_to_chance_as_noise_rises_and_the_report_shows_it(audio_run, tmp_path):
    data = audio_run.parent / "data"
    config = load_config(
        "configs/bahtnet.py", small_overrides(data, train__epochs=12, test__snr_db="40,-30")
    )
    train_and_evaluate(config, tmp_path)
    [row] = summarise(tmp_path, latency=False).rows
    assert row["accuracy"] == row["accuracy at 40 dB"] == 1
    assert row["accuracy at -30 dB"] < 0.8
