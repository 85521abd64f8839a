import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tests.support import source_of
from uatr_jax.config import DataSettings
from uatr_jax.data import sampling, splits
from uatr_jax.data.noise import with_noise

TRAIN = pd.DataFrame(
    {"label": list("a" * 100 + "b" * 20), "group": list("p" * 90 + "q" * 10 + "r" * 20)}
)


def drawn(by_class, by_group):
    weights = sampling.weights(TRAIN, by_class, by_group)
    return (
        TRAIN["group"][sampling.epoch_order(np.arange(120), weights, 0, 3)].value_counts().to_dict()
    )


def test_balance_evens_out_classes_and_the_groups_within_a_class():
    assert drawn(0, 0) == {"p": 90, "q": 10, "r": 20}
    assert drawn(0, 1)["r"] in range(16, 25)
    assert abs(drawn(0, 1)["q"] - 50) <= 5
    assert abs(drawn(1, 1)["q"] - 30) <= 5
    assert abs(drawn(1, 0)["r"] - 60) <= 5


@given(seed=st.integers(0, 1000), share=st.floats(0.001, 0.9), most=st.integers(1, 30))
def test_fewer_labels_thin_only_training_keep_every_class_and_nest(seed, share, most):
    source = source_of((label, f"{label}{n}", 4) for label in "ab" for n in range(10))
    whole, half, fewer, capped = (
        splits.make(source, DataSettings(split_seed=seed, **options))
        for options in (
            {},
            {"train_share": share},
            {"train_share": share / 2},
            {"train_per_class": most},
        )
    )
    assert set(fewer.rows("train")) <= set(half.rows("train")) <= set(whole.rows("train"))
    assert len(half.rows("train")) == 2 * max(round(32 * share), 1)
    assert np.bincount(source.labels[capped.rows("train")]).tolist() == [most, most]
    for part in ("validation", "test"):
        np.testing.assert_array_equal(fewer.rows(part), whole.rows(part))


def test_added_noise_has_the_ratio_asked_and_does_not_depend_on_the_batch():
    waves = np.sin(np.arange(3 * 20_000.0)).reshape(3, -1) * [[1], [0.01], [5]]
    noisy = with_noise(waves.__getitem__, 7)
    noise = noisy(np.arange(3)) - waves
    np.testing.assert_allclose(10 * np.log10(waves.var(1) / noise.var(1)), 7, atol=0.15)
    np.testing.assert_array_equal(noisy(np.array([2]))[0], noisy(np.arange(3))[2])
