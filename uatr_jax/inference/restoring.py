"""A run's classifier as pure functions of its arrays, from waveforms or images to scores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from uatr_jax import frontends, losses, models
from uatr_jax.components.recipe import model_settings
from uatr_jax.confidence import detail, novelty
from uatr_jax.confidence.band import Band
from uatr_jax.confidence.blank import is_blank
from uatr_jax.confidence.calibration import Calibration
from uatr_jax.config import Settings
from uatr_jax.inference.card import Card
from uatr_jax.inference.scoring import Scoring
from uatr_jax.models.classifier import Classifier
from uatr_jax.ops.precision import for_prediction
from uatr_jax.runs import RunDir
from uatr_jax.types import Outputs

# What a silent clip or a blank image is given.
BLANK_NOVELTY = 1000.0


def untrained(run: RunDir) -> tuple[Settings, frontends.FrontEnd, models.Network]:
    """A run's parts, without their weights."""
    settings = model_settings(run)
    frontend = frontends.build(**settings.frontend)
    shape = frontend.output_shape(tuple(run.manifest()["input_shape"]))
    classes = len(run.finished()["classes"])
    network = models.build(input_shape=shape, num_classes=classes, **settings.model)
    return settings, frontend, network


def _card(run: RunDir, settings: Settings, frontend: frontends.FrontEnd) -> Card:
    manifest, band = run.manifest(), None
    if manifest["medium"] == "audio":
        band = [np.asarray(part).tolist() for part in run.arrays("confidence", Band, "band")]
    return Card(
        classes=run.finished()["classes"],
        medium=manifest["medium"],
        input_shape=manifest["input_shape"],
        reading=frontend.reading,
        channel=settings.data.channel,
        simulated=manifest["simulated"],
        calibrated=run.is_calibrated(),
        band=band,
        multi_label=run.finished()["multi_label"],
    )


class Restored:
    """Its methods take `arrays` as an argument, so that a compiled program holds no weights."""

    def __init__(self, run: RunDir, precision: str | None = None) -> None:
        settings, self._frontend, self._network = untrained(run)
        self.card = _card(run, settings, self._frontend)
        network = nnx.clone(self._network)
        if settings.train.frozen:
            network.freeze()
        unfitted = np.zeros(self._frontend.scaling_shape(tuple(self.card.input_shape)), np.float32)
        if precision is None:
            precision = for_prediction(settings.train.precision, run.manifest()["precision"])
        model = Classifier(network, unfitted, unfitted, precision, self._frontend.resize)
        even = (1,) * len(self.card.classes)
        loss = losses.build(class_counts=even, multi_label=self.card.multi_label, **settings.loss)
        self._scoring = Scoring(model, loss, settings.augment)

        params, stats = nnx.state(model, nnx.Param, ...)
        best = run.best_weights({"params": params, "stats": stats})
        stored = {
            "weights": (best["params"], best["stats"]),
            "calibration": run.arrays("confidence", Calibration, "calibration"),
            "inputs": run.arrays("confidence", novelty.Neighbourhood, "inputs"),
            "embeddings": run.arrays("confidence", novelty.Neighbourhood, "embeddings"),
            "detail": run.arrays("confidence", detail.Detail, "detail"),
        }
        self.arrays, self._structure = jax.tree.flatten(stored)

    def score(self, arrays: list[Any], inputs: Array) -> tuple[Array, Array, Array]:
        """The calibrated scores, the novelty (above 1 means unknown) and the embedding."""
        stored = jax.tree.unflatten(self._structure, arrays)
        features = self._frontend.compact(inputs)
        logits, embedding = self._scoring.outputs(stored["weights"], features)
        strangeness = jnp.where(is_blank(inputs, self.card.medium), BLANK_NOVELTY, 0.0)
        summary = novelty.summarise(features, self._frontend.domain)
        strangeness = jnp.maximum(strangeness, stored["inputs"](summary))
        strangeness = jnp.maximum(strangeness, stored["embeddings"](embedding))
        measured = detail.measure(features, self._frontend.domain)
        strangeness = jnp.maximum(strangeness, stored["detail"](measured))
        return self._scoring.scores(logits, stored["calibration"]), strangeness, embedding

    def outputs(self, arrays: list[Any], inputs: Array) -> Outputs:
        """With the logits calibrated."""
        stored = jax.tree.unflatten(self._structure, arrays)
        logits, embedding = self._scoring.outputs(stored["weights"], self._frontend.compact(inputs))
        return Outputs(stored["calibration"](logits), embedding)

    def features(self, arrays: list[Any], inputs: Array) -> Array:
        """What the network itself is given."""
        model = self._scoring.model(jax.tree.unflatten(self._structure, arrays)["weights"])
        return model.prepare(self._frontend.compact(inputs))

    def network(self) -> models.Network:
        """A copy of the trained network, in evaluation mode. None of it is frozen."""
        # Arrays of its own too, since a train step may donate them.
        arrays = jax.device_put(self.arrays, may_alias=False)
        weights = jax.tree.unflatten(self._structure, arrays)["weights"]
        trained = nnx.state(self._scoring.model(weights).network)
        network = nnx.clone(self._network)
        nnx.update(network, nnx.to_pure_dict(trained))
        network.eval()
        return network
