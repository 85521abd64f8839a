"""The one way from a front end's features to a classifier's outputs and scores.

Training validates and tests through it, and `predict`, `evaluate` and `export` score through it.
"""

from collections.abc import Sequence
from typing import Any

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.confidence.calibration import Calibration
from uatr_jax.config import AugmentSettings
from uatr_jax.data.transforms import average_over_views
from uatr_jax.losses import Loss
from uatr_jax.models.classifier import Classifier, graph_at_rest
from uatr_jax.types import Outputs


class Scoring:
    """Pure functions of a classifier's weights: its `nnx.state(model, nnx.Param, ...)`."""

    def __init__(self, model: Classifier, loss: Loss, augment: AugmentSettings) -> None:
        self._graph = graph_at_rest(model)
        self._loss = loss
        self._augment = augment

    def model(self, weights: Sequence[nnx.State]) -> Classifier:
        """A classifier in evaluation mode. Changing it leaves `weights` as they are."""
        return nnx.merge(self._graph, *weights, copy=True)

    def outputs(
        self,
        weights: Sequence[nnx.State],
        features: Float[Array, "b *shape"],
        average_views: bool = True,
    ) -> Outputs:
        """With test-time augmentation if the run has it, unless `average_views` is False."""
        model = self.model(weights)
        if average_views:
            return average_over_views(self._augment, model, features)
        return model(features)

    def scores(self, logits: Any, calibration: Calibration | None = None) -> Float[Array, "b c"]:
        """Each class's score from 0 to 1."""
        return self._loss.scores(calibration(logits) if calibration else logits)
