import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from uatr_jax.metrics import classification_scores


@pytest.mark.filterwarnings("ignore:A single label")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_scores_match_scikit_learn(pairs):
    labels, predictions = np.array(pairs).T
    scores = classification_scores(labels, predictions, list("abcd"))
    every = {"labels": range(4)}
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predictions))
    assert scores["macro_f1"] == pytest.approx(
        metrics.f1_score(labels, predictions, labels=np.unique(labels), average="macro")
    )
    assert scores["confusion"] == metrics.confusion_matrix(labels, predictions, **every).tolist()
    expected = metrics.precision_recall_fscore_support(
        labels, predictions, average=None, zero_division=0, **every
    )
    actual = [list(figures.values()) for figures in scores["per_class"].values()]
    np.testing.assert_allclose(actual, np.transpose(expected))


def test_auc_is_the_share_of_pairs_in_order_and_skips_an_absent_class():
    scores = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.5, 0.5, 0], [0.2, 0.8, 0]])
    result = classification_scores(np.array([0, 0, 1, 1]), scores.argmax(1), "abc", scores)
    assert [own["auc"] for own in result["per_class"].values()] == [0.75, 0.75, None]
    assert result["auc"] == 0.75
