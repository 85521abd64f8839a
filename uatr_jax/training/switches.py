"""Keys that an ablation leaves idle, by switching off what they describe.

They are named and not refused, so that one flag can ablate a network that a file has sized.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from uatr_jax.components.recipe import MODEL_REGISTRIES
from uatr_jax.config import Settings


class Switch(NamedTuple):
    key: str
    governs: tuple[str, ...]
    is_on: Callable[[Any], bool] = bool


SWITCHES = {
    "bahtnet": (
        Switch("cbcarm", ("cbm", "cpca", "width", "groups")),
        Switch("xcat", ("xca", "lpi", "xcat_width", "xcat_depth", "heads")),
        Switch("xca", ("heads",)),
        Switch("head", ("kan_penalty",), lambda head: head == "kan"),
    ),
    "cnn_lstm": (Switch("lstm", ("activation",)),),
    "mobilevit": (Switch("res2net", ("gate_shortcut",)),),
    "lmf": (Switch("alpha", ("max_margin", "scale")), Switch("beta", ("gamma",))),
    "taylor_mce": (
        Switch("terms", ("alpha",), lambda terms: {1, 2} <= set(terms)),
        Switch("terms", ("c",), lambda terms: 2 in terms),
        Switch("terms", ("beta",), lambda terms: 3 in terms),
    ),
}


def idle_keys(settings: Settings) -> list[str]:
    """A sentence for each key that is away from its default, and switched off."""
    idle = []
    for registry in MODEL_REGISTRIES:
        section, options = registry.section, getattr(settings, registry.section)
        for switch in SWITCHES.get(options["name"], ()):
            if options["name"] in registry.shipped and not switch.is_on(options[switch.key]):
                defaults = registry.complete(options["name"])
                idle += [
                    f"{section}.{key} has no effect while {section}.{switch.key} is "
                    f"{options[switch.key]}."
                    for key in switch.governs
                    if options[key] != defaults[key]
                ]
    if settings.augment.average_views and settings.augment.flip == "none":
        idle.append("augment.average_views has no effect while augment.flip is none.")
    return idle
