import functools
import linecache
import runpy

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from tests.support import small_config, small_overrides
from uatr_jax import (
    UatrError,
    frontends,
    load,
    load_config,
    losses,
    objectives,
    optimizers,
    register,
    train_and_evaluate,
)
from uatr_jax.components import own_code
from uatr_jax.components.kinds import kind_of
from uatr_jax.data import transforms

FILE = '''
from flax import nnx

import uatr_jax

SLOPE = 0.1


def activate(x):
    return nnx.leaky_relu(x, SLOPE)


class Block(nnx.Module):
    def __call__(self, x):
        return 2 * activate(x)


class Mine(uatr_jax.models.Network):
    def __init__(self, input_shape, num_classes, *, rngs):
        self.block, self.head = Block(), nnx.Linear(input_shape[0], num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        """One layer."""
        embedding = self.block(x).mean((2, 3))  # Over time.
        return uatr_jax.models.Outputs(self.head(embedding), embedding)


def get_config():
    uatr_jax.register("mine", Mine)
    config = uatr_jax.load_config("configs/bahtnet.py")
    config.model = {"name": "mine"}
    return config
'''


def fingerprint_of(text, file):
    file.write_text(text)
    linecache.clearcache()
    return own_code.fingerprint(runpy.run_path(str(file))["Mine"])


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (".mean(", ".max(", True),
        ("2 * act", "3 * act", True),
        ("leaky_relu", "elu", True),
        ("0.1", "0.2", True),
        ("Over time", "Over the frames", False),
        ("One layer", "A single layer", False),
        ("SLOPE = ", "\n\nmean = 3\nSLOPE   =   ", False),
        ("bahtnet", "mgfgnet", False),
    ],
)
def test_only_edits_to_what_the_network_runs_count(tmp_path, old, new, counts):
    before = fingerprint_of(FILE, tmp_path / "before.py")
    assert (fingerprint_of(FILE.replace(old, new), tmp_path / "after.py") != before) == counts


def descent(learning_rate, *, decay: float = 0.9):
    return optax.chain(optax.trace(decay), optax.scale(-learning_rate))


def smoothed(logits, labels, *, share: float = 0.2):
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), share)
    return optax.softmax_cross_entropy(logits, targets)


@pytest.mark.parametrize(
    ("thing", "noun"),
    [
        (descent, "optimiser"),
        (functools.partial(optax.lamb, b2=0.9), "optimiser"),
        (optax.cosine_decay_schedule, "schedule"),
        (lambda learning_rate, total_steps: None, "schedule"),
        (smoothed, "loss"),
        (type("Mine", (losses.Focal,), {}), "loss"),
        (lambda net, examples, rng, done: None, "objective"),
        (type("Mine", (objectives.Objective,), {}), "objective"),
        (nnx.Linear, "network"),
        (type("Mine", (frontends.AudioFrontEnd,), {}), "front end"),
        (transforms.on_features(lambda key, features: features), "transform"),
    ],
)
def test_a_part_is_told_by_its_base_class_or_its_arguments(thing, noun):
    assert kind_of(thing).noun == noun


@pytest.mark.parametrize(
    ("name", "thing", "message"),
    [
        ("mine", dict, "(?s)what kind of component dict is.*optimiser: a function"),
        ("mine", optax.sgd(0.1), "Register the class or function itself"),
        ("mine", lambda a, b: a, "Cannot tell what kind"),
        ("mine", lambda key, wave: wave, "mark it @on_waveforms or @on_features"),
        ("mine", nnx.Dropout, "A network is built as"),
        ("mine", type("Mine", (objectives.Objective,), {"__init__": lambda self: None}), "context"),
        ("sgd", descent, "'sgd' is taken"),
        (descent, "mine", "takes a name, and then the component"),
    ],
)
def test_what_cannot_be_registered_is_explained(name, thing, message):
    with pytest.raises(UatrError, match=message):
        register(name, thing)


def test_annotations_may_be_text_and_name_what_is_not_imported():
    def mine(model: "Absent", batch, key, progress, *, weight: "float" = 1.0):
        pass

    register("mine", mine)
    register("bare", type("Bare", (objectives.Objective,), {}))
    assert objectives.OBJECTIVES.complete("mine", weight="2") == {"weight": 2.0}
    assert objectives.OBJECTIVES.complete("bare") == {}


def test_a_plain_function_is_a_loss_with_keys():
    register("smoothed", smoothed)
    loss = losses.build("smoothed", (1, 1), share="0.5")
    logits = np.log(np.float32([[0.8, 0.2]]))
    expected = -0.75 * np.log(0.8) - 0.25 * np.log(0.2)
    np.testing.assert_allclose(loss(logits, np.array([0])), [expected], rtol=1e-6)


def test_a_run_resumes_only_with_its_own_optimiser_and_predicts_without_it(audio_run, tmp_path):
    register("descent", descent)
    config = small_config(audio_run.parent / "data", optimizer__name="descent", train__epochs=1)
    result = train_and_evaluate(config, tmp_path)
    register("descent", lambda learning_rate, *, decay=0.9: optax.sgd(learning_rate, decay))
    with pytest.raises(UatrError, match="code of 'optimiser:descent' has changed"):
        train_and_evaluate(config, tmp_path)
    assert load(tmp_path).classes == result["classes"]
    del optimizers.OPTIMIZERS.choices["descent"]
    assert load(tmp_path).evaluate()["test"]["confusion"] == result["test"]["confusion"]


def test_an_edited_network_is_refused_unless_its_run_has_no_weights_yet(audio_run, tmp_path):
    def config_of(text):
        (file := tmp_path / "mine.py").write_text(text)
        linecache.clearcache()
        overrides = small_overrides(audio_run.parent / "data", train__epochs=1)
        return load_config(file, {key: overrides[key] for key in overrides if "model." not in key})

    with pytest.raises(ZeroDivisionError):
        train_and_evaluate(config_of(FILE.replace("2 * act", "2 / 0 * act")), tmp_path / "run")
    result = train_and_evaluate(config_of(FILE), tmp_path / "run")
    assert train_and_evaluate(config_of(FILE + "# A note."), tmp_path / "run") == result
    edited = config_of(FILE.replace("2 * act", "3 * act"))
    with pytest.raises(UatrError, match="code of 'mine' has changed"):
        train_and_evaluate(edited, tmp_path / "run")
    with pytest.raises(UatrError, match="code of 'mine' has changed"):
        load(tmp_path / "run").predict(audio_run.parent / "data")
