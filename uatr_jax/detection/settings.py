"""The settings of a run that fits the PSO detector."""

from typing import Annotated, Literal, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from uatr_jax.config.fields import Cue, Text, several, square
from uatr_jax.config.registry import Section
from uatr_jax.config.tasks import RunSettings


class SceneSettings(Section):
    name: Literal["image"] = "image"
    image_size: Annotated[
        tuple[Annotated[int, Field(ge=32, le=1024, multiple_of=4)], ...],
        Field(min_length=2, max_length=2),
        BeforeValidator(square),
    ] = (192, 192)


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


class DetectorSettings(RunSettings):
    frontend: SceneSettings = SceneSettings()
    model: FusionSettings
    train: SwarmSettings = SwarmSettings()
