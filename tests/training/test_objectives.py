import json
import runpy
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import uatr_jax
from tests.support import assert_same_run, small_config, small_overrides, stored_arrays
from tests.training.stepping import Stepping, batch_of, interrupt, spoil_epoch
from uatr_jax import UatrError, load_config, models, objectives, train_and_evaluate
from uatr_jax.components.recipe import resolve
from uatr_jax.models.classifier import Classifier
from uatr_jax.objectives import OBJECTIVES, Objective, Stateless
from uatr_jax.training import loop
from uatr_jax.training.experiment import run_experiment
from uatr_jax.training.reuse import Reuse
from uatr_jax.types import Outputs

EXAMPLES = Path(__file__).parents[2] / "examples"


def example_config(name, run, **changes):
    return load_config(EXAMPLES / f"{name}.py", small_overrides(run.parent / "data", **changes))


def metrics_of(run):
    return pd.read_json(run / "metrics.jsonl", lines=True)


class Linear(models.Network):
    def __init__(self, rate=0.0):
        rngs, self.rate = nnx.Rngs(0), rate
        self.first, self.head = nnx.Linear(6, 4, rngs=rngs), nnx.Linear(4, 2, rngs=rngs)

    def __call__(self, x, keys=None):
        embedding = self.first(x)
        if self.rate and keys is not None:
            embedding *= jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, (4,)))(keys)
        return Outputs(self.head(embedding), embedding)


def stepping_of(objective, dropout=0.0):
    model = Classifier(Linear(dropout), np.float32(0), np.float32(1), "float32")
    return Stepping(model, objective=objective)


@pytest.mark.parametrize("name", ["distillation", "adversarial_vessel"])
def test_an_example_is_under_forty_lines(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


def test_a_student_learns_from_its_teacher_and_predicts_without_it(audio_run, tmp_path):
    def misleading(logits, labels):
        return optax.softmax_cross_entropy_with_integer_labels(logits, 1 - labels)

    uatr_jax.register("misleading", misleading)  # So the student can be right only as taught.
    changes = dict(loss__name="misleading", objective__weight=0.9, train__epochs=8)
    config = example_config("distillation", audio_run, objective__teacher=audio_run, **changes)
    result = train_and_evaluate(config, run := tmp_path / "run")
    metrics = metrics_of(run)
    assert metrics["train_agreement"].iloc[-1] == 1
    assert metrics["train_divergence"].iloc[-1] < metrics["train_divergence"].iloc[0] / 4
    assert result["test"]["accuracy"] == 1

    table = stored_arrays(run)["state/weights.stats.objective.teacher_logits"]
    np.testing.assert_array_equal(table.any(1), pd.read_csv(run / "split.csv")["part"] == "train")
    assert not [name for name in stored_arrays(run) if name.startswith("best/") and "obj" in name]
    del OBJECTIVES.choices["distillation"]
    assert uatr_jax.load(run).evaluate()["test"]["confusion"] == result["test"]["confusion"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data__split_seed": 5}, "was trained on .* of this run's test set"),
        ({"data__rename__high": "shrill"}, r"has the classes \['high', 'low'\]"),
        ({"data__clip_s": 0.25}, "Give both the same data.clip_s"),
        ({"objective__teacher": "nowhere"}, "is not a run folder"),
        ({"objective__temperatur": 2}, "Did you mean 'temperature'"),
        ({"augment__mixup": 0.4}, "mixup would have no effect"),
    ],
)
def test_a_teacher_that_leaks_or_does_not_fit_is_refused(audio_run, tmp_path, changes, message):
    config = example_config(
        "distillation", audio_run, **{"objective__teacher": audio_run} | changes
    )
    with pytest.raises(UatrError, match=message):
        train_and_evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_adversary_takes_the_vessel_out_of_the_embedding_and_leaves_the_class():
    adversary = runpy.run_path(str(EXAMPLES / "adversarial_vessel.py"))["VesselAdversary"]
    rng = np.random.default_rng(0)
    vessels = rng.integers(0, 4, (600, 32), np.int32)
    labels, inputs = vessels // 2, rng.standard_normal((*vessels.shape, 6), np.float32)
    inputs[..., 0] += 6 * labels - 3
    inputs[..., 1] += 4 * (vessels % 2) - 2  # Tells the two vessels of a class apart.

    def trained(strength):
        context = types.SimpleNamespace(
            multi_label=False, classes="ab", groups="wxyz", embedding_size=4
        )
        context.rngs = nnx.Rngs(1)
        stepping = stepping_of(adversary(context, strength=strength))
        batches = batch_of(inputs, labels)._replace(groups=vessels)
        state, _ = stepping.run(stepping.first_state(), batches)
        logits, embedding = stepping.outputs(state.weights, inputs.reshape(-1, 6))
        # How far the embedding moves with the vessel, beside how far it moves with the class.
        means = pd.DataFrame(np.asarray(embedding)).groupby(vessels.ravel()).mean().to_numpy()
        share = np.linalg.norm(means[1] - means[0]) / np.linalg.norm(means[2] - means[0])
        return np.mean(np.argmax(logits, 1) == labels.ravel()), share

    (_, left_alone), (accuracy, opposed) = trained(0.0), trained(1.0)
    assert opposed < left_alone / 4
    assert accuracy > 0.98


def test_an_objectives_head_is_trained_resumed_and_shared_by_a_sweeps_runs(
    audio_run, tmp_path, monkeypatch, capsys
):
    config, reuse = example_config("adversarial_vessel", audio_run), Reuse()
    config.optimizer = dict(name="adagrad", learning_rate=0.05, clip_norm=5.0)
    run_experiment(config, tmp_path / "unbroken", reuse)
    arrays = stored_arrays(tmp_path / "unbroken")
    assert arrays["state/weights.params.objective.head.kernel"].shape == (64 + 2, 6)
    assert arrays["state/weights.params.objective.head.bias"].all()  # It began at zero.
    assert metrics_of(tmp_path / "unbroken")["train_vessel_accuracy"].between(0.01, 1).all()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "MID_EPOCH_CHECKPOINT_S", 0)
        spoil_epoch(patch, 2, interrupt)
        run_experiment(config, tmp_path / "broken", reuse)
    run_experiment(config, tmp_path / "broken", reuse)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    assert capsys.readouterr().err.count("Compiling the train step") == 1
    manifest = json.loads((tmp_path / "broken/manifest.json").read_text())
    assert (manifest["own_parts"], list(manifest["own_code"])) == (
        [],
        ["objective:vessel_adversary"],
    )


class Counting(Objective):
    def __init__(self):
        self.visits = nnx.Variable(jnp.zeros(12))

    def __call__(self, model, batch, key, progress):
        self.visits[...] = self.visits[...].at[batch.indices].add(1 + batch.groups)
        first, second = model(batch.inputs), model(batch.inputs)
        metrics = {
            "progress": progress,
            "draw": jax.random.uniform(key),
            "same_dropout": (first.embedding == second.embedding).all(),
        }
        return model.loss(first, batch.labels), metrics


def test_state_is_carried_and_each_step_and_pass_draws_anew():
    stepping = stepping_of(Counting(), dropout=0.5)
    batches = batch_of(np.ones((3, 4, 6)), np.zeros((3, 4)))
    state, first = stepping.run(stepping.first_state(), batches)
    state, second = stepping.run(state, batches)
    visits = state.weights.of_objective.stats["visits"].get_value()
    np.testing.assert_array_equal(visits, [2, 4] * 6)
    assert first["progress"] == pytest.approx((0.5 + 1.5 + 2.5) / 9)
    assert first["draw"] != second["draw"]
    assert first["same_dropout"] == 0


def test_the_step_maps_over_stacked_runs_and_takes_any_targets():
    def regression(model, batch, key, progress):
        return optax.l2_loss(model(batch.inputs).logits, batch.labels["boxes"]).mean(), {}

    stepping, rng = stepping_of(Stateless(regression)), np.random.default_rng(0)
    batch = jax.tree.map(lambda x: x[0], batch_of(rng.random((1, 4, 6)), np.zeros((1, 4))))
    batch = batch._replace(labels={"boxes": rng.random((4, 2), np.float32)})

    def kernel_after(rate):
        state, _ = stepping.step(stepping.first_state(), batch, rate, stepping.constants)
        return state.weights.params["network"]["first"]["kernel"].get_value()

    still, once, twice = jax.jit(jax.vmap(kernel_after))(np.float32([0, 0.1, 0.2]))
    assert np.abs(once - still).max() > 1e-3
    np.testing.assert_allclose(twice - still, 2 * (once - still), atol=1e-6)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda loss: loss, r"must return \(loss, metrics\)"),
        (lambda loss: (loss, 0.5), r"must return \(loss, metrics\)"),
        (lambda loss: (loss, {"loss": loss}), "any names but 'loss'"),
    ],
)
def test_a_result_of_another_form_is_explained(result, message):
    stepping = stepping_of(Stateless(lambda model, batch, *_: result(batch.inputs.sum())))
    with pytest.raises(UatrError, match=message):
        stepping.trace(batch_of(np.ones((1, 4, 6)), np.zeros((1, 4))))


def test_an_objective_with_a_mixup_argument_is_given_that_key():
    def mine(model, batch, key, progress, *, mixup, weight: float = 1.0):
        return objectives.supervised(model, batch, key, progress, mixup=mixup)

    uatr_jax.register("mine", mine)
    config = small_config("", objective__name="mine", augment__mixup=0.4)
    settings = resolve(config)
    built = objectives.build(settings.objective, None, settings.augment.mixup)
    assert dict(built.options) == {"mixup": 0.4, "weight": 1.0}
