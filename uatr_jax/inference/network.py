"""A run's classifier as one pure function, from waveforms or images to scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from uatr_jax import frontends, losses, models
from uatr_jax.confidence import band, calibration, novelty
from uatr_jax.config import Settings
from uatr_jax.data.augment import over_views
from uatr_jax.errors import UatrError
from uatr_jax.inference.card import Card
from uatr_jax.media import DIGITAL_SILENCE_DB
from uatr_jax.models.classifier import Classifier
from uatr_jax.ops.precision import for_prediction
from uatr_jax.recipe import REGISTRIES, refuse_edited_parts, resolve
from uatr_jax.runs import RunDir, earlier

# What a silent clip or a blank image is given.
BLANK_NOVELTY = 1000.0
# Digital silence takes fewer values than the first, among as many samples as the second.
SILENT_VALUES, SAMPLES_LOOKED_AT = 32, 1024


class Restored(NamedTuple):
    card: Card
    arrays: list[np.ndarray]
    score: Callable[[list[Any], Array], tuple[Array, Array]]
    """`(arrays, inputs) -> (scores, novelty)`. Novelty above 1 means unknown."""


def _is_digital_silence(waves: Array) -> Array:
    """Faint, and with only a few values. Sound that is merely faint has many.

    A constant has one, and a resampler's rounding makes about ten of it.
    """
    faint = jnp.square(waves).mean(1) < 10 ** (DIGITAL_SILENCE_DB / 10)
    some = waves[:, :: max(waves.shape[1] // SAMPLES_LOOKED_AT, 1)]
    steps = jnp.abs(some[:, 1:] - some[:, :-1])
    smallest = jnp.where(steps > 0, steps, 1.0).min(1)
    return faint & (some.max(1) - some.min(1) < SILENT_VALUES * smallest)


def _is_blank(inputs: Array, medium: str) -> Array:
    if medium == "audio":
        return _is_digital_silence(inputs)
    return (inputs.max((1, 2)) - inputs.min((1, 2))).max(1) < 1e-4


def untrained(run: RunDir) -> tuple[Settings, frontends.FrontEnd, models.Network]:
    """A run's parts, without their weights."""
    for name in run.manifest().get("own_parts", ()):
        if not any(name in registry.choices for registry in REGISTRIES.values()):
            raise UatrError(
                f"{run.path} uses {name!r}, which is not part of uatr-jax, and a run holds no "
                "code. Give the config file that registers it: --config=FILE."
            )
    refuse_edited_parts(run)
    settings, classes = resolve(earlier.current(run.config())), run.finished()["classes"]
    if not isinstance(settings, Settings):
        raise UatrError(f"{run.path} holds a detector, where a classifier is needed.")
    frontend = frontends.build(**settings.frontend)
    shape = frontend.output_shape(frontend.input_shape(settings.data))
    return (
        settings,
        frontend,
        models.build(input_shape=shape, num_classes=len(classes), **settings.model),
    )


def restore(run: RunDir, precision: str | None = None) -> Restored:
    (settings, frontend, network), classes = untrained(run), run.finished()["classes"]
    shape = frontend.input_shape(settings.data)
    if settings.train.frozen:
        network.freeze()
    scaling = np.zeros(frontend.scaling_shape(shape), np.float32)
    precision = precision or for_prediction(settings.train.precision, run.manifest()["precision"])
    model = Classifier(network, scaling, scaling, precision, frontend.resize)
    model.eval()
    graph, (params, stats) = nnx.graphdef(model), nnx.state(model, nnx.Param, ...)
    weights = run.best_weights({"params": params, "stats": stats})
    loss = losses.build(class_counts=(1,) * len(classes), **settings.loss)

    stored = run.has_arrays("confidence")
    calibrated = (
        run.arrays("confidence", calibration.Calibration, "calibration")
        if stored
        else calibration.Calibration()
    )
    around = [
        run.arrays("confidence", novelty.Neighbourhood, name)
        for name in ("inputs", "embeddings")
        if stored
    ]
    arrays, structure = jax.tree.flatten((weights, calibrated, around))

    def score(arrays: list[Any], inputs: Array) -> tuple[Array, Array]:
        weights, calibrated, around = jax.tree.unflatten(structure, arrays)
        features = frontend.compact(inputs)
        model = nnx.merge(graph, weights["params"], weights["stats"])
        logits, embedding = over_views(settings.augment, model, features)
        strangeness = jnp.where(_is_blank(inputs, frontend.medium), BLANK_NOVELTY, 0.0)
        for near, points in zip(
            around, (novelty.summarise(features, frontend.medium), embedding), strict=False
        ):
            strangeness = jnp.maximum(strangeness, near(points))
        return loss.scores(calibrated(logits)), strangeness

    heard = None
    if isinstance(frontend, frontends.AudioFrontEnd):
        heard = (
            run.arrays("confidence", band.Band, "band")
            if stored
            else band.Band(np.asarray(frontend.top_hz))
        )
    card = Card(
        classes=classes,
        medium=frontend.medium,
        input_shape=list(shape),
        reading=frontend.reading,
        channel=settings.data.channel,
        simulated=settings.data.name == "simulated",
        calibrated=stored,
        band=heard and [np.asarray(part).tolist() for part in heard],
    )
    return Restored(card, arrays, score)
