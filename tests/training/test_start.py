"""Starting from other weights, averaging weights, and parts of the user's own."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import uatr_jax
from tests.support import small_config, small_overrides, stored_arrays, write_tones
from uatr_jax import UatrError, train_and_evaluate


def test_a_run_starts_from_anothers_weights_with_a_new_head_and_remembers_its_data(
    audio_run, tmp_path
):
    data = write_tones(tmp_path / "data", classes=("shrill", "middle", "deep"))
    still = {"optimizer__learning_rate": 1e-9, "train__epochs": 1}
    train_and_evaluate(small_config(data, train__start_from=audio_run, **still), tmp_path / "run")
    ours, theirs = stored_arrays(tmp_path / "run"), stored_arrays(audio_run)
    trunk = [name for name in theirs if name.startswith("best/params.network.stages")]
    assert len(trunk) == 6
    for name in trunk:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)
    assert ours["best/params.network.head.bias"].shape == (3,)
    model = uatr_jax.load(tmp_path / "run")
    overlap = model.evaluate(path=audio_run.parent / "data", rename={"high": "shrill"})["overlap"]
    assert overlap["the same file"] == 48


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data__split_seed": 5}, "was trained on .* of this run's test set"),
        ({"model__width": 4}, "does not fit this network, at stages.0"),
        ({"train__start_from": "pretrained"}, "is for these networks: .*resnet18"),
        ({"train__start_from": "no/such/run"}, "not a run folder, a safetensors file"),
    ],
)
def test_a_leak_or_a_misfit_is_refused_before_anything_is_written(
    audio_run, tmp_path, changes, message
):
    config = small_config(audio_run.parent / "data", **{"train__start_from": audio_run} | changes)
    with pytest.raises(UatrError, match=message):
        train_and_evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_frozen_run_changes_only_its_head_and_predicts(audio_run, tmp_path):
    data = audio_run.parent / "data"
    config = small_config(
        data, train__start_from=audio_run, train__frozen=True, optimizer__weight_decay=0.1
    )
    result = train_and_evaluate(config, tmp_path)
    ours, theirs = (
        {
            name.partition(".")[2]: array
            for name, array in stored_arrays(run).items()
            if name.startswith("best/")
        }
        for run in (tmp_path, audio_run)
    )
    changed = {name for name in theirs if not np.array_equal(ours[name], theirs[name])}
    assert changed == {"network.head.kernel", "network.head.bias"}
    assert uatr_jax.load(tmp_path).evaluate()["test"]["confusion"] == result["test"]["confusion"]


def test_averaged_weights_are_the_mean_of_the_last_epochs(audio_run, tmp_path):
    def train(epochs, **changes):
        config = small_config(
            audio_run.parent / "data",
            train__epochs=epochs,
            optimizer__schedule="constant",
            **changes,
        )
        train_and_evaluate(config, run := tmp_path / str(epochs))
        return stored_arrays(run)

    runs, name = (
        [train(2), train(3), train(4, train__choose="average", train__choose_after=0.25)],
        "params.network.head.kernel",
    )
    expected = np.mean([run[f"state/weights.{name}"] for run in runs], axis=0)
    np.testing.assert_allclose(runs[-1][f"best/{name}"], expected, atol=1e-6)


OWN = """
from __future__ import annotations

import dataclasses

import optax
from flax import nnx

import uatr_jax
from uatr_jax.losses import Loss
from uatr_jax.models import Network, Outputs


class Mine(Network):
    def __init__(self, input_shape, num_classes, *, width: int = 8, rate=0.2, rngs):
        self.conv = nnx.Conv(input_shape[-1], width, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.5, rngs=rngs)
        self.drop = nnx.Dropout(rate, rngs=rngs)
        self.head = nnx.Linear(input_shape[0] * width, num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        embedding = nnx.relu(self.norm(self.conv(x))).mean(2).reshape(len(x), -1)
        return Outputs(self.head(self.drop(embedding)), embedding)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Smoothed(Loss):
    smoothing: float = 0.1

    def __call__(self, logits, labels):
        targets = optax.smooth_labels(nnx.one_hot(labels, logits.shape[-1]), self.smoothing)
        return optax.softmax_cross_entropy(logits, targets)


def get_config():
    uatr_jax.register("mine", Mine)
    uatr_jax.register("smoothed", Smoothed)
    config = uatr_jax.load_config("configs/bahtnet.py")
    config.model, config.loss = dict(name="mine"), dict(name="smoothed")
    return config
"""


def test_a_network_and_a_loss_from_the_users_file_train_and_predict_only_with_that_file(
    audio_run, tmp_path
):
    (file := tmp_path / "mine.py").write_text(OWN)
    data, run = audio_run.parent / "data", tmp_path / "run"
    overrides = small_overrides(
        data, model__name="mine", loss__name="smoothed", model__width=4, train__epochs=12
    )
    del overrides["model.depth"]
    result = train_and_evaluate(uatr_jax.load_config(file, overrides), run)
    assert result["test"]["accuracy"] == 1
    assert json.loads((run / "config.json").read_text())["model"] == {
        "name": "mine",
        "width": 4,
        "rate": 0.2,
    }
    assert (
        pd.read_json(run / "metrics.jsonl", lines=True)["train_loss"].min() > 0.19
    )  # Smoothing's floor.

    command = [
        sys.executable,
        "-m",
        "uatr_jax.predict",
        f"--run={run}",
        f"--output={tmp_path}/out.csv",
        data / "low",
    ]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert "Give the config file that registers it" in refused.stderr
    subprocess.run([*command, f"--config={file}", "--no-unknown"], check=True)
    assert set(pd.read_csv(tmp_path / "out.csv")["label"]) == {"low"}

    class Longer(uatr_jax.models.NETWORKS.choices["mine"]):
        def __init__(self, input_shape, num_classes, *, rngs):
            super().__init__(input_shape, num_classes, width=4, rngs=rngs)
            self.added = nnx.LayerNorm(4, rngs=rngs)

    uatr_jax.register("longer", Longer)
    longer = uatr_jax.build_network("longer", (16, 16, 1), 2, start_from=run, keep_head=True)
    stored = stored_arrays(run)
    for name in ("conv", "head"):
        expected = stored[f"best/params.network.{name}.kernel"]
        np.testing.assert_array_equal(getattr(longer, name).kernel[...], expected)
    np.testing.assert_array_equal(longer.norm.var[...], stored["best/stats.network.norm.var"])


def test_a_shipped_name_and_a_class_of_another_kind_cannot_be_registered():
    with pytest.raises(UatrError, match="is taken"):
        uatr_jax.register("resnet18", uatr_jax.models.Network)
    with pytest.raises(UatrError, match="Cannot tell what kind"):
        uatr_jax.register("other", dict)
