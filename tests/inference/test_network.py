"""The trained model inside JAX: `model(batch)`, `model.features` and `model.network`."""

import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import soundfile
from flax import nnx

import uatr_jax
from tests.support import RATE, texture, write_noise
from uatr_jax import UatrError


@pytest.fixture(scope="module")
def clips(audio_run):
    paths = [audio_run.parent / f"data/{label}/ship0/a.wav" for label in ("high", "low")]
    return np.concatenate([soundfile.read(path, dtype="float32")[0] for path in paths]).reshape(
        6, -1
    )


def test_the_call_gives_predicts_scores_even_if_first_made_under_jit(model, audio_run, clips):
    expected = model.predict(clips, sample_rate=RATE).filter(like="p_")
    fresh = uatr_jax.load(audio_run)
    jitted = jax.jit(fresh)(clips + 0.1)
    for outputs in (jitted, fresh(clips)):
        np.testing.assert_allclose(jax.nn.softmax(outputs.logits), expected, atol=1e-4)


def test_the_call_takes_grey_bytes_as_predict_does_with_its_views_averaged(crop_model):
    crops = np.stack([texture(seed, crop_model.input_shape[:2]) for seed in range(2)])
    expected = crop_model.predict(list(crops)).filter(like="p_")
    np.testing.assert_allclose(jax.nn.softmax(crop_model(crops).logits), expected, atol=1e-4)


def test_the_gradient_is_that_of_finite_differences_and_is_finite_in_silence(model, clips):
    def margin(clips):
        return model(clips).logits @ np.float32([1, -1]) @ np.ones(len(clips), np.float32)

    batch = np.concatenate([clips[:5], 0 * clips[:1]])
    gradient = np.asarray(jax.grad(margin)(batch))
    assert np.isfinite(gradient).all()
    step = np.concatenate([gradient[:5], 0 * clips[:1]])
    step *= 0.01 / np.linalg.norm(step)
    rise = (margin(batch + step) - margin(batch - step)) / 2
    assert rise == pytest.approx(np.vdot(gradient, step), rel=0.05)


def test_the_network_is_the_trained_one_and_trains_on_in_a_loop_of_ones_own(audio_run, clips):
    model = uatr_jax.load(audio_run)
    network, features, before = model.network, model.features(clips), model(clips)
    assert network is model.network
    np.testing.assert_allclose(
        nnx.jit(type(network).__call__)(network, features[:1]).embedding,
        before.embedding[:1],
        atol=1e-4,
    )

    optimizer = nnx.Optimizer(network, optax.sgd(0.05), wrt=nnx.Param)
    swapped = np.repeat([1, 0], 3)

    @nnx.jit
    def step(network, optimizer):
        def loss(network):
            logits = network(features).logits
            return optax.softmax_cross_entropy_with_integer_labels(logits, swapped).mean()

        value, gradients = nnx.value_and_grad(loss)(network)
        optimizer.update(network, gradients)
        return value

    network.train()
    losses = [step(network, optimizer) for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    np.testing.assert_array_equal(model(clips).logits, before.logits)


def test_the_examples_in_the_manual_run(model, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", Path("docs/prediction.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uatr_jax, "load", lambda run: model)  # It is compiled already.
    write_noise(tmp_path / "recordings/ship.wav", 3, tone_hz=630)
    names = {}
    exec("\n".join(block for block in blocks if "onnxruntime" not in block), names)
    assert names["saliency"].shape == names["clips"].shape
    assert list(names["by_file"]) == ["recordings/ship.wav"]
    assert names["optimizer"].step[...] == 1


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.ones(4000), r"8000 Hz, of shape \[batch, 4000\], not \[4000\]"),
        (np.ones((2, 5000)), r"not \[2, 5000\]"),
        (np.ones((2, 4000), int), "floats or int16"),
        ("a.wav", "not type str"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(model, batch, message):
    with pytest.raises(UatrError, match=message):
        model(batch)
