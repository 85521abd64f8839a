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
    """The front end for images: `[height, width, 3]` from 0 to 1, to what a network takes.

    For an image front end of your own, subclass it and replace `transform`.

    Args:
        image_size: the `(height, width)` to which each image is resized when it is read.
        keep_aspect: whether it is padded to that size instead of stretched.
        margin: the share of a box's width, and of its height, that its crop takes in on each side.
        grey: whether to drop the palette, which says more about a sonar's maker than its target.
        band_pass: the widths, in pixels, of two blurs whose difference is kept. That drops the
            shading by which a network would remember each image.
        standardise: whether each image is given a mean of 0 and a deviation of 1, which drops the
            sonar's gain.

    Example:
        >>> frontend = uatr_jax.frontends.Image(image_size=(32, 32), grey=True, standardise=True)
        >>> features = frontend(np.random.default_rng(0).random((2, 32, 32, 3)))
        >>> features.shape, round(float(features[0].std()), 2)
        ((2, 32, 32, 1), 1.0)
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
