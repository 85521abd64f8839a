"""The `optimizer.*` keys."""

from typing import Literal

from pydantic import (
    NonNegativeFloat,
    PositiveFloat,
    field_validator,
)

from uatr_jax.config.fields import Fraction
from uatr_jax.config.registry import Section


class OptimizerSettings(Section):
    name: Literal["lion", "adam", "adamw"] = "lion"
    learning_rate: PositiveFloat = 4e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: Fraction = 0.0
    momentum: Fraction = 0.9
    weight_decay: NonNegativeFloat = 0.0
    epsilon: PositiveFloat = 1e-8
    """Adam's and AdamW's. Lion has none."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _none_leaves_it_out(cls, epsilon: object) -> object:
        return cls.model_fields["epsilon"].default if epsilon is None else epsilon
