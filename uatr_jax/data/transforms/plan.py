"""Which transforms a config asks for, in which order, and whether they suit its front end."""

import itertools
from collections.abc import Mapping
from typing import Any

import pydantic

from uatr_jax.config import AugmentSettings
from uatr_jax.config.registry import Registry, Section, validate
from uatr_jax.data.transforms import maps, waveforms
from uatr_jax.data.transforms.marks import takes_waveforms
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.frontends import FrontEnd

TRANSFORMS = Registry[Any](
    "augment",
    {
        "background": waveforms.background,
        "frequency_response": maps.frequency_response,
        "gain": waveforms.gain,
        "spec_augment": maps.spec_augment,
        "synthetic_noise": maps.synthetic_noise,
        "tilt": waveforms.tilt,
        "time_shift": waveforms.time_shift,
        "warp": maps.warp,
    },
    supplied=("sample_rate",),
)


def default_list(settings: AugmentSettings) -> list[dict[str, Any]]:
    """The transforms that `augment`'s other keys stand for."""
    items: list[dict[str, Any]] = []
    if settings.tilt_db:
        items.append({"name": "tilt", "max_db_per_octave": settings.tilt_db})
    if settings.warps:
        items.append({"name": "warp", **settings.model_dump(include={"rotation", "crop", "flip"})})
    if settings.noise_snr_db:
        items.append({"name": "synthetic_noise", "snr_db": settings.noise_snr_db})
    if settings.channel_db:
        items.append({"name": "frequency_response", "deviation_db": settings.channel_db})
    if settings.mask:
        items.append({"name": "spec_augment", "max_share": settings.mask})
    return items


def options_of(item: Mapping[str, Any]) -> dict[str, Any]:
    """An item's options without its name, checked, and with every default."""
    options = dict(item)
    if (name := options.pop("name")) not in TRANSFORMS.choices:
        if name in AugmentSettings.model_fields:
            raise UatrError(f"{name} is not listed in augment.transforms. Set augment.{name}.")
        raise UatrError(unknown_choice("transform", name, TRANSFORMS.choices))
    schema = pydantic.create_model(name, __base__=Section, **TRANSFORMS.options(name))
    return dict(validate(schema, options, f"config.augment.{name}"))


def on_sound(item: Mapping[str, Any]) -> bool:
    return takes_waveforms(TRANSFORMS.choices[item["name"]])


def gain_needs_the_front_end(settings: AugmentSettings) -> bool:
    """Whether a gain is listed, with no user's transform after it that might heed the level."""
    names = [item["name"] for item in settings.transforms if on_sound(item)]
    return "gain" in names and TRANSFORMS.shipped.issuperset(names[names.index("gain") :])


def _check_item(item: Mapping[str, Any], frontend: FrontEnd) -> None:
    name = item["name"]
    if on_sound(item) and frontend.medium != "audio":
        raise UatrError(f"The transform {name} changes waveforms, and this front end takes none.")
    if name in ("warp", "spec_augment") and frontend.rank != 3:
        raise UatrError(
            "The transforms warp and spec_augment, and so augment.rotation, crop, flip and mask, "
            "need a map or an image, not a vector."
        )
    if name in ("frequency_response", "synthetic_noise") and not frontend.in_decibels:
        raise UatrError(
            "The transforms frequency_response and synthetic_noise, and so augment.channel_db and "
            "noise_snr_db, need a map of sound levels: frontend.name=fbank or cqt, without colour. "
            "On any sound, tilt and background do the like. With frontend.name=identity, set "
            "frontend.decibels=True if the features are such a map."
        )
    if name == "warp" and options_of(item) == options_of({"name": "warp"}):
        raise UatrError("The transform warp needs augment.warp.rotation, crop or flip.")
    if name == "background" and not item["path"]:
        raise UatrError(
            "The transform background needs recordings to mix in: "
            "--config.augment.background.path=FOLDER."
        )


def resolve(settings: AugmentSettings, frontend: FrontEnd) -> AugmentSettings:
    """Refuses what `frontend` rules out, and spells out every default. It reads no file."""
    listed = tuple({"name": item["name"], **options_of(item)} for item in settings.transforms)
    for item in (*default_list(settings), *listed):
        _check_item(item, frontend)
    for earlier, later in itertools.pairwise(listed):
        if on_sound(later) and not on_sound(earlier):
            raise UatrError(
                f"augment.transforms must list {later['name']} before {earlier['name']}: "
                "waveforms are changed before the front end, and features after it."
            )
    if gain_needs_the_front_end(settings) and not getattr(frontend, "absolute_level", True):
        raise UatrError(
            "The transform gain would have no effect, since the front end brings every clip to "
            "one level. Remove it, or keep the levels with --config.frontend.absolute_level=True."
        )
    return settings.model_copy(update={"transforms": listed})
