"""A learned detector as a pure function of its arrays, from scenes to boxes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from flax import nnx
from jax import Array

from uatr_jax.config import check
from uatr_jax.detection.learned import network
from uatr_jax.detection.learned.decoding import Detections, decode
from uatr_jax.detection.scale import Scale
from uatr_jax.detection.settings import LearnedSettings
from uatr_jax.inference.card import Card
from uatr_jax.inference.exporting import Exportable
from uatr_jax.models.classifier import graph_at_rest
from uatr_jax.ops import precision as precisions
from uatr_jax.runs import RunDir
from uatr_jax.training.state import Weights


def precision_of(settings: LearnedSettings) -> str:
    """A frozen backbone only runs forward, for which a CPU's bfloat16 is exact enough."""
    wanted = settings.train.precision
    return precisions.fastest() if wanted == "auto" and settings.train.frozen else wanted


@dataclasses.dataclass
class Restored:
    """`score` takes the arrays as an argument, so that a compiled program holds no weights."""

    settings: LearnedSettings
    model: network.BoxModel
    weights: Sequence[nnx.State]
    classes: list[str]
    simulated: bool

    def __post_init__(self) -> None:
        size = self.settings.frontend.size
        self.card = Card(
            classes=self.classes,
            medium="image",
            input_shape=[*size, 3],
            reading={"image_size": size},
            channel=None,
            simulated=self.simulated,
            calibrated=False,
            band=None,
        )
        self._graph = graph_at_rest(self.model)
        self.arrays, self._structure = jax.tree.flatten(tuple(self.weights))

    @classmethod
    def of_run(cls, run: RunDir, precision: str | None = None) -> Self:
        settings, manifest = check(run.config()), run.manifest()
        assert isinstance(settings, LearnedSettings)
        usual = precisions.for_prediction(precision_of(settings), manifest["precision"])
        model = network.build(settings, len(manifest["classes"]), precision or usual)
        best = run.best_weights(Weights.of(model))
        return cls(settings, model, best, manifest["classes"], manifest["simulated"])

    def score(self, arrays: list[Any], inputs: Array) -> Detections:
        model = nnx.merge(self._graph, *jax.tree.unflatten(self._structure, arrays), copy=True)
        return decode(model(network.frontend_of(self.settings).compact(inputs)))


def _gap(ours: Detections, theirs: Detections) -> float:
    """Of two cells with all but equal scores either may win, so each is paired with its nearest."""
    gaps = [0.0]
    for one, other in ((ours, theirs), (theirs, ours)):
        rows, other_rows = (np.dstack(own) for own in (one, other))
        for scene, cell in np.argwhere(np.asarray(one.scores) > 0):
            gaps.append(np.abs(other_rows[scene] - rows[scene, cell]).max(1).min())
    return float(max(*gaps, np.abs(np.asarray(ours.boxes) - theirs.boxes).max()))


def exportable(run: RunDir) -> Exportable:
    restored, scale = Restored.of_run(run, "float32"), run.arrays("scale", Scale, "scale")
    facts = {
        "threshold": run.finished()["threshold"],
        "tile": scale.tile.tolist(),
        "overlap": float(scale.overlap),
    }
    return Exportable(
        restored.card,
        restored.arrays,
        restored.score,
        Detections._fields,
        facts,
        lambda ours, theirs: _gap(Detections(*ours), Detections(*theirs)),
    )
