import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import uatr_jax
from tests.support import small_config
from uatr_jax import UatrError, load_config, optimizers
from uatr_jax.components.recipe import resolve
from uatr_jax.config import OptimizerSettings
from uatr_jax.optimizers import schedules
from uatr_jax.training import bundling

RATE, LOSS = 0.1, 0.7
SHAPES = {
    "conv": {"kernel": (3, 3, 2, 4), "bias": (4,)},
    "norm": {"scale": (4,)},
    "attention": {"kernel": (150, 140), "bias": (2, 3)},  # Too large to be joined, and factored.
}
KERNELS = {layer: {name: name == "kernel" for name in own} for layer, own in SHAPES.items()}


def random_tree(seed):
    rng = np.random.default_rng(seed)
    return {
        layer: {name: rng.standard_normal(shape, np.float32) for name, shape in own.items()}
        for layer, own in SHAPES.items()
    }


def settings_of(**keys):
    config = load_config("configs/cnn_lstm.py")
    config.optimizer = {"learning_rate": RATE, **keys}
    return resolve(config).optimizer


@pytest.fixture
def joined(monkeypatch):
    """Has small parameters joined whatever the processor, and lists how many were each time."""
    counts = []

    def join(arrays):
        counts.append(len(arrays))
        return jnp.concatenate([array.ravel() for array in arrays])

    def split(shapes, whole):
        parts = jnp.split(whole, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    for name, function in {"pays": lambda _: True, "join": join, "split": split}.items():
        monkeypatch.setattr(bundling.joining, name, function)
    return counts


def after_three_steps(step, state):
    params = random_tree(0)
    step = jax.jit(step, compiler_options={"xla_backend_optimization_level": 0})
    for seed in (1, 2, 3):
        params, state = step(random_tree(seed), state, params, np.float32(RATE))
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])


def ours(settings):
    optimizer = optimizers.build(settings)

    def step(gradients, state, params, rate):
        return bundling.update(optimizer.at(rate, LOSS), gradients, state, params, optimizer.joins)

    # As a checkpoint gives it back.
    return after_three_steps(step, jax.tree.map(np.asarray, optimizer.init(random_tree(0))))


def plain(optimizer):
    def step(gradients, state, params, _):
        extended = optax.with_extra_args_support(optimizer)
        updates, state = extended.update(gradients, state, params, value=LOSS)
        return optax.apply_updates(params, updates), state

    return after_three_steps(step, jax.jit(optimizer.init)(random_tree(0)))


SPARED = dict(weight_decay=0.5, decay_biases_and_norms=False)
CASES = [
    (dict(name="lion", weight_decay=0.5), optax.lion(RATE, weight_decay=0.5), 4),
    (
        dict(name="sgd", momentum=0.8, nesterov=True, clip_norm=2.0),
        optax.chain(optax.clip_by_global_norm(2.0), optax.sgd(RATE, 0.8, nesterov=True)),
        4,
    ),
    (
        dict(name="adamw", b2=0.9, **SPARED),
        optax.adamw(RATE, b2=0.9, weight_decay=0.5, mask=KERNELS),
        2,
    ),
    (
        dict(name="adam", **SPARED),
        optax.chain(optax.add_decayed_weights(0.5, KERNELS), optax.adam(RATE)),
        2,
    ),
    (dict(name="lamb", **SPARED), optax.lamb(RATE, weight_decay=0.5, mask=KERNELS), 0),
    (dict(name="adafactor"), optax.adafactor(RATE), 0),
    (dict(name="adagrad", initial_accumulator_value=3), optax.adagrad(RATE, 3.0), 0),
    (dict(name="muon"), optax.contrib.muon(RATE), 0),
    (dict(name="noisy_sgd", key=3), optax.noisy_sgd(RATE, key=3), 0),
    (dict(name="polyak_sgd"), optax.polyak_sgd(RATE), 0),
]


@pytest.mark.parametrize(
    ("keys", "expected", "small"), CASES, ids=[keys["name"] for keys, *_ in CASES]
)
def test_three_steps_are_those_of_plain_optax(keys, expected, small, joined):
    np.testing.assert_allclose(ours(settings_of(**keys)), plain(expected), atol=1e-5)
    assert max(joined, default=0) == small


def test_joining_would_have_changed_lamb(joined):
    lamb = optax.lamb(RATE)

    def step(gradients, state, params, _):
        return bundling.update(lamb, gradients, state, params, joins=lambda _: True)

    assert np.abs(after_three_steps(step, lamb.init(random_tree(0))) - plain(lamb)).max() > 0.01


@pytest.mark.filterwarnings("ignore")  # Optax deprecates some.
def test_each_optimiser_that_optax_has_can_take_a_step():
    assert {"sgd", "lamb", "muon", "nadamw", "rmsprop", "prodigy"} < optimizers.OPTIMIZERS.shipped
    for name in optimizers.OPTIMIZERS.shipped:
        keys = {"key": 0} if name == "noisy_sgd" else {}
        assert settings_of(name=name, schedule="constant", **keys).name == name


def test_a_registered_optimiser_may_scale_the_rate_and_has_checked_keys():
    def two_rates(learning_rate, *, conv_share: float = 0.1):
        rates = {"conv": conv_share * learning_rate, "norm": learning_rate, "attention": 0.0}
        layers = {name: name for name in rates}
        return optax.partition({name: optax.sgd(rates[name]) for name in rates}, layers)

    uatr_jax.register("two_rates", two_rates)
    settings = settings_of(name="two_rates", conv_share="0.5")
    np.testing.assert_allclose(ours(settings), plain(two_rates(RATE, conv_share=0.5)), atol=1e-6)
    assert settings_of(name="two_rates").own_options == {"conv_share": 0.1}
    with pytest.raises(UatrError, match=r"optimizer\.conv_share: .*number"):
        settings_of(name="two_rates", conv_share="half")


def test_the_rate_warms_up_then_follows_a_cosine():
    rates = schedules.build(OptimizerSettings(learning_rate=1, warmup=0.2), total_steps=20)
    np.testing.assert_allclose(rates(np.array([0, 2, 4, 12, 20])), [0.2, 0.6, 1, 0.5, 0], atol=1e-6)
    constant = schedules.build(OptimizerSettings(schedule="constant"), 20)
    np.testing.assert_allclose(constant(np.array([0, 19])), 4e-4)


@pytest.mark.parametrize(
    ("name", "warmup", "options", "expected"),
    [
        ("cosine_onecycle_schedule", 0, {}, optax.cosine_onecycle_schedule(40, RATE)),
        (
            "exponential_decay",
            0,
            {"decay_rate": 0.5, "transition_steps": 10, "staircase": True},
            optax.exponential_decay(RATE, 10, 0.5, staircase=True),
        ),
        (
            "warmup_cosine_decay_schedule",
            0.25,
            {"end_value": 0.01},
            optax.warmup_cosine_decay_schedule(0, RATE, 10, 40, 0.01),
        ),
        ("halving", 0, {"times": 2}, lambda steps: RATE * 0.5 ** (steps // 20)),
    ],
)
def test_a_schedule_gets_the_peak_and_the_length_of_the_run(name, warmup, options, expected):
    def halving(peak_value, total_steps, *, times: int = 3):
        return lambda step: peak_value * 0.5 ** (step * times // total_steps)

    uatr_jax.register("halving", halving)
    settings = settings_of(schedule=name, warmup=warmup, schedule_options=options)
    steps = np.arange(40)
    actual = schedules.build(settings, 40)(steps)
    np.testing.assert_allclose(actual, jax.jit(jax.vmap(expected))(steps), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(name="lam"), "Did you mean 'lamb'"),
        (dict(name="lbfgs"), "searches along a line"),
        (dict(name="sgd", b2=0.9), "b2 would have no effect on sgd"),
        (dict(name="adagrad", momentum=0.9), "momentum would have no effect on adagrad"),
        (dict(name="adam", b1=0.5), r"is called optimizer\.momentum"),
        (dict(learning_rat=1), "Did you mean 'learning_rate'"),
        (dict(name="sgd", nesterov="maybe"), r"optimizer\.nesterov: .*boolean"),
        (dict(name="adam", mu_dtype="wide"), "adam cannot take a step"),
        (dict(name="novograd", **SPARED), "which novograd lacks"),
        (dict(name="rprop"), "keeps the learning rate that it began with"),
        (dict(schedule="cosin"), r"Unknown optimizer\.schedule 'cosin'. Did you mean 'cosine'"),
        (dict(schedule="exponential_decay"), r"schedule_options\.decay_rate: Field required"),
        (dict(schedule_options={"alpha": 0.1}), "Unknown key 'alpha'"),
        (dict(clip_norm=0), "greater than 0"),
    ],
)
def test_a_mistake_is_refused_before_any_data_are_read(keys, message):
    with pytest.raises(UatrError, match=message):
        settings_of(**keys)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda lr: optax.inject_hyperparams(optax.sgd)(lr), "keeps the learning rate"),
        (lambda learning_rate: None, "returns NoneType, not a GradientTransformation"),
    ],
)
def test_a_faulty_optimiser_is_refused_before_its_run_begins(audio_run, tmp_path, factory, message):
    uatr_jax.register("faulty", factory)
    config = small_config(audio_run.parent / "data", optimizer__name="faulty")
    with pytest.raises(UatrError, match=message):
        uatr_jax.train_and_evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_schedule_that_goes_below_zero_is_refused():
    settings = settings_of(schedule="linear_schedule", schedule_options={"end_value": -RATE})
    with pytest.raises(UatrError, match="its rate at step 6 is -"):
        schedules.build(settings, 10)
