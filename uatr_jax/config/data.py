"""The `data.*` keys."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from uatr_jax.config.fields import Seed, Text
from uatr_jax.config.registry import Section


class FleetSettings(Section):
    """The simulated fleet: vessels a class, passes a vessel, and seconds a pass."""

    vessels: Annotated[int, Field(ge=1, le=1000)] = 36
    passes: Annotated[int, Field(ge=1, le=100)] = 2
    seconds: Annotated[float, Field(ge=1, le=600)] = 10.0
    seed: Seed = 0


class SeabedSettings(Section):
    """The simulated sonar scenes."""

    scenes: Annotated[int, Field(ge=1, le=99_999)] = 360
    seed: Seed = 0


DEFAULT_DATASET = "simulated"
# The keys of `data` that divide the examples and do not change them.
SPLIT_KEYS = {
    *("split", "split_seed", "fractions", "folds", "fold"),
    *("train_share", "train_per_class"),
}


class DataSettings(Section):
    name: str = DEFAULT_DATASET
    path: Text = ""
    download: bool | Literal["earlier"] = False
    """Without a path. `earlier` takes what was downloaded before, and fetches nothing."""
    split: Text = "group"
    split_seed: Seed = 0
    fractions: tuple[float, float, float] = (0.8, 0.1, 0.1)
    folds: NonNegativeInt = 0
    fold: NonNegativeInt = 0
    clip_s: Annotated[float, Field(ge=0.1, le=60)] = 5.0
    channel: NonNegativeInt | None = None
    skip_unreadable: bool = False
    silence_db: PositiveFloat | None = None
    selection: Literal["all", "cnn_lstm", "shared_dates"] = "all"
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    train_per_class: PositiveInt | None = None
    rename: dict[str, Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]] = Field(
        default={}
    )
    fleet: FleetSettings = FleetSettings()
    seabed: SeabedSettings = SeabedSettings()
    literal: bool = Field(default=False, exclude=True)
    """Takes headers, tables, boxes and pixels at face value. A run's manifest decides this."""

    def clip_samples(self, sample_rate: int) -> int:
        return round(self.clip_s * sample_rate)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if min(self.fractions) <= 0 or not math.isclose(sum(self.fractions), 1, abs_tol=0.011):
            raise ValueError(
                "fractions are the shares of train, validation and test, so must be above 0 and "
                f"add up to 1 (got {self.fractions}). For 80:20, use 0.72,0.08,0.2."
            )
        if self.folds == 1 or self.fold >= max(self.folds, 1):
            raise ValueError(
                "cross-validation needs folds of 2 or more, and a fold from 0 to folds - 1 "
                f"(got folds={self.folds}, fold={self.fold})."
            )
        needed = {"cnn_lstm": "shipsear", "shared_dates": "deepship"}.get(self.selection, self.name)
        if self.name != needed:
            raise ValueError(f"selection={self.selection} needs name={needed}.")
        return self
