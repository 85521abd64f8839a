"""The settings of a run that fits either detector."""

import math
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from uatr_jax.config.augment import Flip
from uatr_jax.config.classifier import NetworkSettings
from uatr_jax.config.fields import Cue, Fraction, Text, Tile, several, square
from uatr_jax.config.registry import Section
from uatr_jax.config.tasks import RunSettings

Backbone = Literal["dinov2", "resnet18", "resnet34", "resnet50", "small_cnn"]
# The stride of each backbone's coarsest map, and that of the map that the head is given.
BACKBONE_STRIDES = dict.fromkeys(get_args(Backbone), (32, 16)) | {
    "dinov2": (14, 14),
    "small_cnn": (8, 8),
}
# Every cell's box is compared with every other's.
MOST_CELLS = 2304


class SceneSettings(Section):
    name: Literal["image"] = "image"
    image_size: Annotated[
        tuple[Annotated[int, Field(ge=32, le=1024, multiple_of=2)], ...],
        Field(min_length=2, max_length=2),
        BeforeValidator(square),
    ] = (192, 192)
    tile: Tile = "auto"
    """The side of a scene in the images' own pixels. Larger images are cut into such tiles."""

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.image_size
        return height, width


class FusionSettings(Section):
    name: Literal["pso_detector"]
    cues: Annotated[tuple[Cue, ...], Field(min_length=1), BeforeValidator(several)] = get_args(Cue)
    weights: Literal["swarm", "equal"] = "swarm"
    most_boxes: Annotated[int, Field(ge=1, le=100)] = 8
    classifier: Text = ""
    compare: bool = True


class SwarmSettings(Section):
    """An epoch is one iteration of the swarm, and the batch is the most scenes that it sees."""

    epochs: PositiveInt = 100
    batch_size: PositiveInt = 600
    particles: Annotated[int, Field(ge=2, le=4096)] = 32
    neighbours: NonNegativeInt = 0
    inertia: tuple[NonNegativeFloat, NonNegativeFloat] = (0.9, 0.4)


class PsoSettings(RunSettings):
    frontend: SceneSettings = SceneSettings()
    model: FusionSettings
    train: SwarmSettings = SwarmSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(side % 4 for side in self.frontend.image_size):
            raise ValueError(
                "each side of frontend.image_size must be a multiple of 4 "
                f"(got {self.frontend.image_size})."
            )
        return self


class LearnedSceneSettings(SceneSettings):
    grey: bool = True
    """A palette tells the sonar's maker, not the target."""


class ViewSettings(Section):
    """The fixed views of each training scene."""

    views: Annotated[int, Field(ge=1, le=256)] = 8
    """The first is the scene as it is. The others are flipped, moved and zoomed."""
    flip: Flip = "all"
    zoom: Annotated[float, Field(ge=1, le=2)] = 1.6
    """The most that a view is zoomed out. It is zoomed in by up to the root of that."""


class HeadSettings(Section):
    name: Literal["robust_detector"]
    backbone: Backbone = "dinov2"
    width: Annotated[int, Field(ge=8, le=1024)] = 64
    depth: Annotated[int, Field(ge=1, le=12)] = 3
    """How many 3x3 convolutions the head has."""
    dropout: Fraction = 0.3
    """The share of the backbone's channels that a training step hides from the head."""


class LearnedSettings(NetworkSettings):
    frontend: LearnedSceneSettings = LearnedSceneSettings()
    augment: ViewSettings = ViewSettings()
    model: HeadSettings

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.train.refit_at:
            raise ValueError("train.refit_at would have no effect on a detector. Remove it.")
        size, (multiple, cell) = self.frontend.size, BACKBONE_STRIDES[self.model.backbone]
        if any(side % multiple for side in size) or math.prod(size) > MOST_CELLS * cell**2:
            raise ValueError(
                f"for {self.model.backbone}, each side of frontend.image_size must be a multiple "
                f"of {multiple}, and it may hold {MOST_CELLS * cell**2:,} pixels (got {size}). "
                "Larger images are cut into tiles."
            )
        return self
