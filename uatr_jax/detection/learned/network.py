"""The learned detector's network: for each cell of a backbone's map, a box, a score and a class."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax import frontends, models
from uatr_jax.detection.settings import LearnedSettings
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import BatchNorm, ConvSiLU, Dense, dropout
from uatr_jax.models.layers.initialisers import uniform
from uatr_jax.models.network import Frozen
from uatr_jax.ops.precision import full_float32, products_in
from uatr_jax.types import Keys

Maps = Float[Array, "b rows columns channels"]

# What an untrained head gives: few cells hold a target, and a box is a quarter of the scene wide.
FIRST_SCORE, FIRST_REACH = 0.01, 1 / 8


class Cells(NamedTuple):
    """Row by row. Boxes are shares of the scene's sides."""

    boxes: Float[Array, "b cells 4"]
    objectness: Float[Array, "b cells"]
    """The logit of the overlap that the box is expected to have with a target."""
    logits: Float[Array, "b cells classes"]
    centres: Float[np.ndarray, "cells 2"]


def cell_centres(rows: int, columns: int) -> Float[np.ndarray, "cells 2"]:
    y, x = np.mgrid[:rows, :columns] + 0.5
    return np.stack([x.ravel() / columns, y.ravel() / rows], 1, dtype=np.float32)


class Head(nnx.Module):
    """Anchor-free, after FCOS (Tian et al. 2019). Dilation lets it see a scene-wide wreck whole."""

    def __init__(
        self, channels: int, classes: int, settings: LearnedSettings, rngs: nnx.Rngs
    ) -> None:
        width, self.rate = settings.model.width, settings.model.dropout
        self.norm = BatchNorm(channels, rngs=rngs)
        self.narrow = ConvSiLU(channels, width, 1, rngs=rngs)
        self.blocks = nnx.List(
            [
                ConvSiLU(width, width, 3, dilation=2 ** (index % 3), rngs=rngs)
                for index in range(settings.model.depth)
            ]
        )
        self.predict = Dense(width, 5 + classes, kernel_init=uniform(0.01), rngs=rngs)

    def __call__(self, maps: Maps, keys: Keys = None) -> Cells:
        batch, rows, columns, _ = maps.shape
        x = self.norm(maps.astype(jnp.float32))
        x = self.narrow(x * dropout(jnp.ones_like(x[:, :1, :1]), self.rate, keys, salt=0))
        for block in self.blocks:
            x = x + block(x)
        values = self.predict(x).reshape(batch, rows * columns, -1)
        centres = cell_centres(rows, columns)
        # A box has a centre of its own, so that one smaller than a cell can lie anywhere in it.
        middles = centres + values[..., :2] / np.array([columns, rows], np.float32)
        reach = FIRST_REACH * jnp.exp(values[..., 2:4].clip(-6, 3))
        boxes = jnp.concatenate([middles - reach, middles + reach], axis=-1)
        objectness = values[..., 4] + math.log(FIRST_SCORE / (1 - FIRST_SCORE))
        return Cells(boxes, objectness, values[..., 5:], centres)


class Backbone(nnx.Module):
    """A classifier up to its last map."""

    def __init__(self, classifier: Any) -> None:
        classifier.head = None
        self.classifier = classifier

    def __call__(self, x: Maps) -> Maps:
        return self.classifier.feature_map(x)


class DetectionNetwork(models.Network):
    """Its two halves are called apart, since a frozen backbone's maps are kept."""

    def __init__(self, shape: tuple[int, ...], classes: int, settings: LearnedSettings) -> None:
        rngs = nnx.Rngs(settings.seed)
        classifier: Any = models.build(settings.model.backbone, shape, 1, rngs)
        self.map_shape: tuple[int, ...] = classifier.map_shape
        self.backbone = Backbone(classifier)
        self.head = Head(self.map_shape[-1], classes, settings, rngs)

    def size(self) -> int:
        """Its parameters, frozen or not."""
        return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(self, (nnx.Param, Frozen))))


class BoxModel(Classifier):
    """The network in its precision. Each scene is standardised alone, so it needs no scaling."""

    def __init__(self, network: DetectionNetwork, precision: str) -> None:
        super().__init__(network, np.zeros((), np.float32), np.ones((), np.float32), precision)
        self.takes_maps = False
        """Whether it is given what `maps` gave, and runs only the head."""

    def maps(self, features: Maps) -> Maps:
        network: Any = self.network
        with products_in(self.precision):
            return network.backbone(self.prepare(features))

    def __call__(self, inputs: Maps, keys: Keys = None) -> Any:
        network: Any = self.network
        with full_float32():
            return network.head(inputs if self.takes_maps else self.maps(inputs), keys)


def frontend_of(settings: LearnedSettings) -> frontends.Image:
    scenes = settings.frontend
    return frontends.Image(image_size=scenes.size, grey=scenes.grey, standardise=True)


def build(settings: LearnedSettings, classes: int, precision: str) -> BoxModel:
    """With random weights."""
    shape = (*settings.frontend.size, 1 if settings.frontend.grey else 3)
    network = DetectionNetwork(shape, classes, settings)
    if settings.train.frozen:
        network.freeze()
    return BoxModel(network, precision)
