"""Every key that a part accepts changes what the part computes.

Front ends and networks are traced and not compiled. What no output needs is pruned from a trace,
so a key that only reaches an unused value does not count. An outcome is given in stages, the
cheapest first.
"""

import functools
import hashlib

import jax
import numpy as np
import pytest
from flax import nnx
from jax.interpreters.partial_eval import dce_jaxpr

from uatr_jax import UatrError, frontends, load_config, losses, models, optimizers
from uatr_jax.components.recipe import resolve
from uatr_jax.config import DataSettings, OptimizerSettings
from uatr_jax.ops import platform
from uatr_jax.optimizers import schedules
from uatr_jax.training.switches import SWITCHES, idle_keys
from uatr_jax.types import Outputs

# Other values for the keys that are neither flags nor can be doubled.
OTHER = {
    "image_size": (32, 32),
    "fmin": 500.0,
    "mel_fmin": 20.0,
    "fmax": 3000.0,
    "band_hz": (500.0, 3000.0),
    "band_pass": (1.0, 3.0),
    "margin": 0.25,
    "head": "mlp",
    "activation": "tanh",
    "cafm_after": 1,
    "size": {"mobilevit": "xs", "vit": "small"},
    "terms": (1, 3),
    "beta": 0.5,
    "start": 0.9,
    "momentum": 0.5,
    "schedule": "constant",
    "warmup": 0.5,
    "weight_decay": 0.5,
    "epsilon": 0.5,
}
SMALL = {
    **{name: {"n_bins": 12, "fmin": 1000.0} for name in ("cqt", "cm3f", "fefm")},
    "bahtnet": {"width": 4, "groups": 2, "xcat_width": 8, "xcat_depth": 1, "heads": 2},
    "mobilevit": {"size": "xxs", "skips": False},
    "vit": {"size": "tiny", "depth": 1},
}


def changed(name, options, key):
    other = OTHER.get(key)
    if other is None:
        other = not options[key] if isinstance(options[key], bool) else 2 * options[key]
    return options | {key: other[name] if isinstance(other, dict) else other}


def program(function, *arguments):
    """The operations and constants on which the outputs depend."""
    with platform.portable():
        traced = jax.make_jaxpr(function)(*arguments)
    whole = traced.jaxpr.replace(constvars=[], invars=traced.jaxpr.constvars + traced.jaxpr.invars)
    pruned, used = dce_jaxpr(whole, [True] * len(whole.outvars))
    digest = hashlib.sha256(str(pruned).encode())
    for constant, needed in zip(traced.consts, used, strict=False):
        digest.update(np.asarray(constant).tobytes() * needed)
    return digest.hexdigest()


def frontend_outcome(name, options):
    frontend = frontends.build(name, **options)
    inputs = jax.ShapeDtypeStruct(frontend.input_shape(DataSettings(clip_s=0.5)), "float32")

    def features(example):
        return frontend.resize(frontend.transform(frontend._prepared(example))[None])

    yield frontend.reading
    yield program(features, inputs)


def network_outcome(name, options):
    kind = models.NETWORKS.choices[name]
    shape = (32, 32, 1) if kind.input_rank == 3 else (40,)
    graph, state = nnx.split(models.build(name, shape, 3, **options))
    yield [array.shape for array in jax.tree.leaves(state)]

    def in_training(state, x, keys):
        network = nnx.merge(graph, state)
        return network(x, keys).logits, network.penalty()

    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 2))
    yield program(in_training, state, np.zeros((2, *shape), np.float32), keys)


def loss_outcome(name, options):
    logits = np.float32([[0.1, -0.2, 0.3], [0.2, 0.1, 0]])
    loss = losses.build(name, (60, 30, 10), **options)
    yield loss.in_training(Outputs(logits, logits), np.array([0, 2]), 0.8).tolist()


def same(usual, outcome):
    return all(first == second for first, second in zip(usual, outcome, strict=True))


PARTS = [
    pytest.param(registry, outcome, name, id=name)
    for registry, outcome in (
        (frontends.FRONTENDS, frontend_outcome),
        (models.NETWORKS, network_outcome),
        (losses.LOSSES, loss_outcome),
    )
    for name in registry.choices
    # The keys of identity choose between two front ends, and clap_mel refuses another rate.
    if registry.options(name) and name not in ("identity", "clap_mel")
]


@pytest.mark.parametrize(("registry", "outcome", "name"), PARTS)
def test_every_key_of_a_part_changes_its_output(registry, outcome, name):
    options = registry.complete(name, **SMALL.get(name, {}))
    usual = list(outcome(name, options))
    assert same(usual, outcome(name, options))
    assert not [key for key in options if same(usual, outcome(name, changed(name, options, key)))]


def test_a_key_that_reaches_no_output_would_be_found():
    def wasteful(unused, used, x):
        jax.numpy.sin(x * np.full(3, unused))
        return x * np.full(3, used)

    first, *others = (
        program(functools.partial(wasteful, *keys), np.ones(3)) for keys in ((1, 1), (2, 1), (1, 2))
    )
    assert [other == first for other in others] == [True, False]


@pytest.mark.parametrize("name", ["lion", "adam", "adamw", "sgd"])
def test_every_key_of_an_optimiser_changes_its_steps_or_is_refused(name):
    def outcome(options):
        overrides = {f"optimizer.{key}": value for key, value in options.items()}
        try:
            settings = resolve(load_config("configs/bahtnet.py", overrides)).optimizer
        except UatrError:
            return "refused"
        optimizer, weights = optimizers.build(settings), {"bias": np.ones(2, np.float32)}

        def step(state, weights, rate):
            return optimizer.at(rate, 1.0).update(weights, state, weights)

        rates = schedules.build(settings, 4)(np.arange(4)).tolist()
        return rates, program(step, optimizer.init(weights), weights, 0.1)

    given = dict(name=name, momentum=0.9, weight_decay=0.1, clip_norm=1.0)
    options = OptimizerSettings(**given).model_dump(exclude={"schedule_options"})
    usual = outcome(options)
    outcomes = {key: outcome(changed(name, options, key)) for key in options if key != "name"}
    assert usual == outcome(options)
    assert usual not in outcomes.values()
    refused = [key for key, outcome in outcomes.items() if outcome == "refused"]
    assert refused == (["epsilon"] if name in ("lion", "sgd") else [])


@pytest.mark.parametrize(
    ("name", "ablation"),
    [
        ("bahtnet", {"cbcarm": False}),
        ("cnn_lstm", {"lstm": False}),
        ("lmf", {"alpha": 0.0}),
        ("lmf", {"beta": 0.0}),
        ("taylor_mce", {"terms": (1,)}),
        ("taylor_mce", {"terms": (2, 3)}),
    ],
)
def test_the_keys_that_an_ablation_leaves_idle_are_the_ones_named(name, ablation):
    [(registry, outcome)] = [part.values[:2] for part in PARTS if part.id == name]
    options = registry.complete(name, **SMALL.get(name, {}) | ablation)
    usual, settings = list(outcome(name, options)), resolve(load_config("configs/bahtnet.py"))
    for key in {key for switch in SWITCHES[name] for key in switch.governs}:
        other = changed(name, options, key)
        said = idle_keys(settings.model_copy(update={registry.section: {"name": name, **other}}))
        named = any(line.startswith(f"{registry.section}.{key} ") for line in said)
        assert named == same(usual, outcome(name, other)), key
