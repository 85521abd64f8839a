import json
import shutil
import types

import jax
import numpy as np
import pytest
from flax import nnx

import uatr_jax
from tests.support import assert_same_run, small_config
from tests.training.stepping import Stepping, batch_of, interrupt, spoil_epoch
from uatr_jax import UatrError, losses, models, train_and_evaluate
from uatr_jax.models.classifier import Classifier, runs_in
from uatr_jax.ops import attention, compiler, platform, precision
from uatr_jax.training import classification, parallel
from uatr_jax.training.batches import Batches
from uatr_jax.training.stack import Job, Stack
from uatr_jax.training.state import loss_scale
from uatr_jax.types import Outputs

SHAPE = (8, 8, 1)
X = np.random.default_rng(0).standard_normal((1, 4, *SHAPE), np.float32)


class PlainFlax(models.Network):
    def __init__(self, input_shape, num_classes, *, rngs):
        self.first, self.norm = nnx.Conv(1, 8, (3, 3), rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.second = nnx.Conv(8, 8, (3, 3), rngs=rngs)
        self.head = nnx.Linear(8, num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        embedding = self.second(nnx.relu(self.norm(self.first(x)))).mean((1, 2))
        return Outputs(self.head(embedding), embedding)


class BareWeights(models.Network):
    def __init__(self, input_shape, num_classes, *, rngs):
        self.weights = nnx.Param(rngs.normal((np.prod(input_shape), num_classes)) / 100)

    def __call__(self, x, keys=None):
        flat = x.reshape(len(x), -1)
        return Outputs(flat @ self.weights[...], flat)


class Faint(losses.CrossEntropy):
    """Its gradients inside the network are below float16's least number."""

    def __call__(self, logits, labels):
        return 1e-6 * super().__call__(logits, labels)


def steps_of(kind, loss=losses.CrossEntropy, rate=0.1, frozen=False):
    network = PlainFlax(SHAPE, 2, rngs=nnx.Rngs(0))
    if frozen:
        network.freeze()
    model = Classifier(network, np.float32(0), np.float32(1), kind)
    return Stepping(model, loss((1, 1)), rate=rate)


def batches():
    return batch_of(X, [[0, 1, 1, 1]])


def one_step(steps, state):
    before = jax.tree.map(np.array, state.weights)
    after, _ = steps.run(state, batches())
    return jax.tree.map(np.subtract, jax.device_get(after.weights), before), after


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("gpu", "6.0", "float32"),
        ("gpu", "7.5", "float16"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("gpu", "gfx90a", "float32"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_is_what_the_devices_matrix_units_take(platform, capability, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    assert precision.native(device) == expected


def test_a_t4_predicts_in_float16_only_with_weights_that_were_trained_in_it(monkeypatch):
    monkeypatch.setattr(precision, "native", lambda _: "float16")
    chosen = [precision.for_prediction("auto", own) for own in ("float32", "bfloat16", "float16")]
    assert chosen == ["float32", "float32", "float16"]


def test_gpus_autotune_unless_asked_to_repeat_and_the_users_flags_win(monkeypatch):
    untimed, graphs = "xla_gpu_exclude_nondeterministic_ops", "xla_gpu_enable_command_buffer"
    assert untimed not in compiler.options("gpu")
    assert compiler.options("gpu", deterministic=True)[untimed]
    assert "CONVOLUTION" in compiler.options("gpu")[graphs]
    monkeypatch.setenv("XLA_FLAGS", f"--{graphs}=")
    assert graphs not in compiler.options("gpu")


def test_flaxs_own_layers_compute_in_the_named_precision_and_the_head_in_float32():
    with platform.portable():
        traced = steps_of("bfloat16").trace(batches())
    work = precision.multiply_adds(traced.jaxpr.jaxpr)
    assert work["float32"] == 3 * 4 * 8 * 2  # The head, and its two gradients.
    assert work["bfloat16"] == 4 * 64 * 9 * (2 * 8 + 3 * 64)


def test_float32_is_not_rounded_on_an_accelerator_in_either_direction():
    with platform.tracing_for("tpu"):
        text = steps_of("float32").trace(batches()).lower().as_text()
    products = [line for line in text.splitlines() if ".convolution" in line or ".dot_" in line]
    assert len(products) == 8
    assert all("HIGHEST" in line for line in products)


def test_a_run_too_short_for_flaxs_batch_norm_is_told_so():
    own, ours = PlainFlax(SHAPE, 2, rngs=nnx.Rngs(0)), models.build("small_cnn", SHAPE, 2)
    assert "still holds 37% of its initial" in classification._advice_on_batch_norm(own, 100)
    assert not classification._advice_on_batch_norm(own, 400)
    assert not classification._advice_on_batch_norm(ours, 1)


def test_a_network_that_promotes_its_input_is_recorded_as_float32(audio_run, tmp_path):
    assert runs_in(PlainFlax(SHAPE, 2, rngs=nnx.Rngs(0)), SHAPE, "bfloat16")
    uatr_jax.register("bare", BareWeights)
    config = small_config(audio_run.parent / "data", train__precision="bfloat16", train__epochs=1)
    config.model = {"name": "bare"}
    train_and_evaluate(config, tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["precision"] == "float32"


def test_loss_scaling_saves_faint_gradients_and_skips_a_step_that_overflows():
    exact, half = (steps_of(kind, Faint, rate=1e5) for kind in ("float32", "float16"))

    def change(steps, scale=None):
        state = steps.first_state()
        if scale:
            state = state._replace(loss_scale=parallel.replicate(loss_scale(scale)))
        moved, after = one_step(steps, state)
        return moved.params["network"]["first"]["kernel"].get_value(), after

    expected = change(exact)[0]
    assert np.abs(change(half)[0] - expected).max() < 0.02 * np.abs(expected).max()
    assert np.abs(change(half, 1.0)[0] - expected).max() > 0.5 * np.abs(expected).max()
    moved, after = change(half, 2.0**60)
    assert not moved.any()
    assert (after.loss_scale.scale, after.step) == (2.0**59, 1)


def test_frozen_statistics_of_flaxs_batch_norm_stay_as_they_are():
    for frozen in (False, True):
        steps = steps_of("float32", frozen=frozen)
        moved, _ = one_step(steps, steps.first_state())
        assert moved.stats["network"]["norm"]["mean"].get_value().any() != frozen


def test_float16_learns_and_resumes_with_its_loss_scale_or_in_another_precision(
    audio_run, tmp_path, monkeypatch
):
    config = small_config(audio_run.parent / "data")
    with monkeypatch.context() as t4:
        t4.setattr(precision, "native", lambda _: "float16")
        t4.setattr("uatr_jax.training.state.STEPS_TO_DOUBLE_LOSS_SCALE", 3)
        assert train_and_evaluate(config, tmp_path / "unbroken")["test"]["accuracy"] > 0.9
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            spoil_epoch(patch, 2, interrupt)
            train_and_evaluate(config, tmp_path / "broken")
        shutil.copytree(tmp_path / "broken", tmp_path / "moved")
        train_and_evaluate(config, tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    train_and_evaluate(config, tmp_path / "moved")
    manifest = json.loads((tmp_path / "moved/manifest.json").read_text())
    [earlier] = manifest["earlier_attempts"]
    assert (manifest["precision"], earlier["precision"]) == ("float32", "float16")
    assert earlier["until_step"] == 10


def test_divergence_in_float16_names_float32(audio_run, tmp_path):
    changes = {"train__precision": "float16", "optimizer__learning_rate": 1e30}
    with pytest.raises(UatrError, match="precision=float32"):
        train_and_evaluate(small_config(audio_run.parent / "data", **changes), tmp_path)


def test_attention_in_turns_gives_what_it_gives_at_once(monkeypatch):
    query, key, value = np.random.default_rng(0).standard_normal((3, 3, 100, 8), np.float32)

    def gradient():
        with platform.tracing_for("gpu"):
            slope = jax.grad(lambda key: (attention.attend(2, query, key, value) ** 2).sum())
            return str(jax.make_jaxpr(slope)(key)), jax.jit(slope)(key)

    program, at_once = gradient()
    assert "scan" not in program
    monkeypatch.setattr(attention, "MOST_WEIGHTS", 50_000)
    program, in_turns = gradient()
    assert "length=3" in program
    np.testing.assert_allclose(in_turns, at_once, atol=1e-5)


def test_the_step_that_was_compiled_to_measure_its_memory_is_the_one_that_runs(caplog):
    def compiled(kind):
        steps, rows = steps_of(kind), np.arange(4, dtype=np.int32)
        job = Job(steps.constants, Batches(rows, rows, rows, SHAPE, 4), rates=None)
        Stack(steps.step, [job]).compile(steps.initial())
        return steps

    steps = compiled("float16")
    state = steps.first_state()
    with jax.log_compiles():
        one_step(steps, one_step(steps, state)[1])
    assert "train_steps" not in caplog.text
    with jax.log_compiles():
        compiled("float32")
    assert "train_steps" in caplog.text
