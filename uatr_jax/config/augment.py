"""The `augment.*` keys."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
)

from uatr_jax.config.fields import Fraction
from uatr_jax.config.registry import Section


class AugmentSettings(Section):
    """The most that an example is turned, in degrees, and the most of each side that is cut off."""

    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    crop: Fraction = 0.0
    flip: Literal["none", "horizontal", "both", "all"] = "none"
    """`all` also swaps rows and columns, which makes every quarter turn."""
    mixup: NonNegativeFloat = 0.0
    """The parameter of the beta distribution from which two examples' shares are drawn."""
    mask: Fraction = 0.0
    """The most of a map's height, and of its width, that a blank stripe hides."""
    channel_db: NonNegativeFloat = 0.0
    """The deviation of a random gain, and of a smooth random response over frequency."""
    noise_snr_db: tuple[float, float] | None = None
    """The range of levels at which a clip stands above an added background."""
    average_views: bool = False
    """Whether the finished model averages its logits over the flips that it was trained with."""

    @property
    def warps(self) -> bool:
        return bool(self.rotation or self.crop) or self.flip != "none"
