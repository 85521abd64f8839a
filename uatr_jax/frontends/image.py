"""The front end for sonar images."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from uatr_jax.config import DataSettings, Size
from uatr_jax.frontends.base import FrontEnd

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Image(FrontEnd):
    """`[height, width, 3]` from 0 to 1, resized when it was read, to what a network takes.

    A sonar's palette and gain say more about its maker than its target: `grey` drops the one, and
    `standardise` gives each image a mean of 0 and a deviation of 1.
    """

    image_size: Size = (224, 224)
    keep_aspect: bool = False
    grey: bool = False
    standardise: bool = False

    medium = "image"
    scaled_over = (0, 1)

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("grey",) if self.grey else ("red", "green", "blue")

    @property
    def reading(self) -> dict[str, Any]:
        return {"image_size": self.image_size, "keep_aspect": self.keep_aspect}

    def input_shape(self, data: DataSettings) -> tuple[int, ...]:
        return (*self.image_size, 3)

    def transform(self, example: Float[Array, "h w 3"]) -> Float[Array, "h w channels"]:
        x = (example * LUMA).sum(-1, keepdims=True) if self.grey else example
        return (x - x.mean()) / (x.std() + 1e-4) if self.standardise else x
