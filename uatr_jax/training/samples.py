"""The test examples that a run keeps for its report's pictures."""

import numpy as np

from uatr_jax.data.features import spread_sample
from uatr_jax.runs import Samples
from uatr_jax.training.evaluating import Evaluation, Trained

EMBEDDINGS_KEPT, PICTURED_CLASSES = 1000, 8


def of_test_part(trained: Trained, rows: np.ndarray, evaluation: Evaluation[np.ndarray]) -> Samples:
    labels = trained.dataset.class_counts[rows].argmax(1)
    pictured = np.unique(labels, return_index=True)[1][:PICTURED_CLASSES]
    return Samples(
        embeddings=spread_sample(evaluation.embedding, EMBEDDINGS_KEPT),
        embedding_labels=spread_sample(labels, EMBEDDINGS_KEPT),
        features=trained.features.take(rows[pictured]),
        feature_labels=labels[pictured],
        channel_names=np.array(trained.frontend.channel_names, str),
    )
