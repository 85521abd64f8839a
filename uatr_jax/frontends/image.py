"""The front end for sonar images."""

import dataclasses
from typing import Annotated, Any

import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, PositiveFloat

from uatr_jax.config import DataSettings
from uatr_jax.config.fields import Size
from uatr_jax.frontends.base import FrontEnd
from uatr_jax.frontends.blur import gaussian
from uatr_jax.frontends.dsp import root

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Image(FrontEnd):
    """`[height, width, 3]` from 0 to 1, resized when it was read, to what a network takes.

    A sonar's palette and gain say more about its maker than its target: `grey` drops the one, and
    `standardise` gives each image a mean of 0 and a deviation of 1. `band_pass` is a blur less a
    wider one, in pixels. It drops the shading by which a network would remember each image.
    `margin` is the share of a box's width, and of its height, that its crop takes in on each side.
    """

    image_size: Size = (224, 224)
    keep_aspect: bool = False
    margin: Annotated[float, Field(ge=0, le=10)] = 0.0
    grey: bool = False
    band_pass: tuple[PositiveFloat, PositiveFloat] | None = None
    standardise: bool = False

    medium = "image"
    scaled_over = (0, 1)

    @property
    def scales_itself(self) -> bool:
        return self.standardise

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("grey",) if self.grey else ("red", "green", "blue")

    @property
    def reading(self) -> dict[str, Any]:
        reading = {"image_size": self.image_size, "keep_aspect": self.keep_aspect}
        # Fingerprints hold the reading, and those of crops without a margin do not name it.
        return reading | {"margin": self.margin} if self.margin else reading

    def input_shape(self, data: DataSettings) -> tuple[int, ...]:
        return (*self.image_size, 3)

    def transform(self, example: Float[Array, "h w 3"]) -> Float[Array, "h w channels"]:
        x = (example * LUMA).sum(-1, keepdims=True) if self.grey else example
        if self.band_pass:
            fine, wide = (gaussian(x.transpose(2, 0, 1), sigma) for sigma in self.band_pass)
            x = (fine - wide).transpose(1, 2, 0)
        return (x - x.mean()) / (root(x.var()) + 1e-4) if self.standardise else x
