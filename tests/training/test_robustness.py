"""Scores through other responses, and the features that a sweep's runs share for them."""

import types

import numpy as np
import pytest

from uatr_jax import frontends
from uatr_jax.data.features import Features, layout_of
from uatr_jax.training import parallel, robustness

WAVES = np.random.default_rng(0).standard_normal((6, 4000), np.float32)
FRONTEND = frontends.build("fbank", sample_rate=8000, n_bins=16, n_fft=256, hop_length=256)


def trained_to_call_a_falling_spectrum_dull():
    """It notes the rows that it reads, and the features that it scores."""
    read_rows, scored = [], []

    def read(rows):
        read_rows.extend(rows)
        return WAVES[rows]

    def evaluate(features, rows, labels):
        scored.append(features.take(rows))
        levels_db = scored[-1].mean((2, 3))
        return types.SimpleNamespace(logits=levels_db[:, 1] - levels_db[:, -2])

    dataset = types.SimpleNamespace(read=read, labels=np.zeros(6, int), classes=["white", "dull"])
    layout = layout_of(FRONTEND, (4000,), "float32", parallel.by_example())
    features = Features(WAVES.__getitem__, 6, FRONTEND, layout)
    trained = types.SimpleNamespace(
        dataset=dataset, frontend=FRONTEND, features=features, evaluate=evaluate
    )
    return (
        robustness.Robustness(trained, lambda fall_db: np.int32(fall_db > 6), False),
        read_rows,
        scored,
    )


def test_each_response_reaches_the_features_that_are_scored():
    run, _, _ = trained_to_call_a_falling_spectrum_dull()
    rows = run.to_responses(np.arange(4), np.zeros(4, int))
    # Those bands are about three octaves apart, so the falling tilt parts them by over 6 dB.
    assert [row["changed"] for row in rows] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "score",
    [
        lambda run, rows: run.to_responses(rows, np.zeros(len(rows), int)),
        lambda run, rows: [run.in_noise(snr_db, {"test": rows}) for snr_db in (0.0, 10.0)],
    ],
    ids=["responses", "noise"],
)
def test_a_later_run_reads_only_new_clips_and_scores_what_it_would_alone(score, monkeypatch):
    run, read_rows, scored = trained_to_call_a_falling_spectrum_dull()
    score(run, np.array([0, 2, 3]))
    read_rows.clear()
    scored.clear()
    score(run, later := np.array([1, 2, 3, 5]))
    assert set(read_rows) == {1, 5}
    monkeypatch.setattr(robustness, "MOST_SHARED_BYTES", 0)
    alone, read_alone, scored_alone = trained_to_call_a_falling_spectrum_dull()
    score(alone, later)
    assert set(read_alone) == set(later)
    np.testing.assert_allclose(scored, scored_alone, atol=1e-3)  # dB
