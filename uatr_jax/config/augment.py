"""The `augment.*` keys."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from ml_collections import ConfigDict
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from uatr_jax.config.fields import Fraction, several
from uatr_jax.config.registry import Section

Degrees = Annotated[float, Field(ge=0, le=180)]
Flip = Literal["none", "horizontal", "both", "all"]
Decibels = Annotated[float, Field(ge=-100, le=100)]


def _as_range(value: object) -> object:
    return (value, value) if isinstance(value, int | float) else several(value)


SnrRange = Annotated[tuple[Decibels, Decibels], BeforeValidator(_as_range)]
"""The two ends of a range of signal-to-noise ratios, or a single ratio."""


def _as_item(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"name": item}
    if isinstance(item, Mapping | ConfigDict) and isinstance(item.get("name"), str):
        return dict(item.items())
    raise ValueError(
        "each of transforms must be a name, or a dict with a name and its options, such as "
        f"dict(name='tilt', max_db_per_octave=2) (got {item!r})."
    )


def _as_items(listed: Any) -> list[dict[str, Any]]:
    listed = several(listed or ())
    return [_as_item(item) for item in (listed if isinstance(listed, Sequence) else [listed])]


class AugmentSettings(Section):
    """Random changes to the training examples, and test-time augmentation."""

    transforms: tuple[dict[str, Any], ...] = ()
    """Each one's `name` and options. `augment.NAME.OPTION` sets an option of a listed one."""
    rotation: Degrees = 0.0
    """The most that an example is turned."""
    crop: Fraction = 0.0
    """The most of each side that is cut off."""
    flip: Flip = "none"
    """`all` also swaps rows and columns, which makes every quarter turn."""
    mixup: NonNegativeFloat = 0.0
    """The parameter of the beta distribution from which two examples' shares are drawn."""
    mask: Fraction = 0.0
    """SpecAugment: the most of a map's height, and of its width, that a blank stripe hides."""
    channel_db: NonNegativeFloat = 0.0
    """The deviation of a random gain, and of a smooth random response over frequency."""
    tilt_db: Annotated[float, Field(gt=0, le=6)] | None = None
    """The most decibels an octave by which a waveform's spectrum is tilted, either way."""
    noise_snr_db: tuple[float, float] | None = None
    """The range of levels at which a clip stands above a synthetic noise."""
    average_views: bool = False
    """Test-time augmentation: the finished model averages its logits over the training flips."""

    @property
    def warps(self) -> bool:
        return bool(self.rotation or self.crop) or self.flip != "none"

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, values: Any) -> Any:
        """Moves each `augment.NAME.OPTION` into the list, which a dotted key cannot reach."""
        if not isinstance(values, Mapping):
            return values
        items, others = _as_items(values.get("transforms")), {}
        for key, value in values.items():
            if key in cls.model_fields or not isinstance(value, Mapping):
                others[key] = value
            elif value:
                named = [item for item in items if item["name"] == key]
                if not named:
                    names = ",".join([*(item["name"] for item in items), key])
                    raise ValueError(
                        f"{key}.{next(iter(value))} would have no effect, since {key} is not "
                        f"among the transforms. Set augment.transforms={names}, or remove it."
                    )
                for item in named:
                    item.update(value, name=key)
        return others | {"transforms": items}


def without_paths(transforms: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A run is the same wherever its background recordings lie; a fingerprint guards them."""
    return [
        {key: value for key, value in item.items() if (item["name"], key) != ("background", "path")}
        for item in transforms
    ]
