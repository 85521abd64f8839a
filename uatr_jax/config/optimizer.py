"""The `optimizer.*` keys."""

from typing import Any

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat

from uatr_jax.config.fields import Fraction


class OptimizerSettings(pydantic.BaseModel):
    """The keys that all optimisers share. Any other is the named one's own, and it checks that."""

    model_config = pydantic.ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)

    name: str = "lion"
    learning_rate: PositiveFloat = 4e-4
    schedule: str = "cosine"
    schedule_options: dict[str, Any] = Field(default={})
    warmup: Fraction = 0.0
    momentum: Fraction | None = None
    """With None, this and `epsilon` are the optimiser's own defaults."""
    epsilon: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0
    decay_biases_and_norms: bool = True
    clip_norm: PositiveFloat | None = None
    """The most that the norm of all the gradients together may be."""

    @property
    def own_options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})
