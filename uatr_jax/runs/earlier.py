"""How the configs of runs from before `frontend.absolute_level` are read.

Those runs heard each clip at its absolute level, and their configs spell out keys that did nothing.
A stored config is never rewritten, because fingerprints and folder names are made from it.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uatr_jax.config import OptimizerSettings
from uatr_jax.console import say
from uatr_jax.errors import UatrError

if TYPE_CHECKING:
    from uatr_jax.runs.folder import RunDir

Config = Mapping[str, Any]

_OPTIMIZER = OptimizerSettings().model_dump()
_MEL_MAPS = ("fbank", "mfcc", "mfcc3d", "delta_mfcc", "delta2_mfcc")
_VECTORS = ("fused_vector", "mel_vector", "mfcc_vector")
_IGNORED = {
    "cqt": {"n_fft"},
    "fused_vector": {"image_size"},
    "mel_vector": {"image_size"},
    "mfcc_vector": {"image_size", "mel_db"},
    **{name: {"fmin", "bins_per_octave"} for name in _MEL_MAPS},
}
# Mel bands always spanned the whole spectrum.
_MEL_SPAN = {
    **{name: {"fmin": 0.0, "fmax": None} for name in (*_MEL_MAPS, *_VECTORS)},
    **{name: {"mel_fmin": 0.0, "fmax": None} for name in ("cm3f", "fefm")},
}


def _section(config: Config, name: str) -> dict[str, Any]:
    """Empty if it is none: a folder may hold another program's `config.json`."""
    return dict(section) if isinstance(section := config.get(name), Mapping) else {}


def _lacks_level(stored: Config) -> bool:
    frontend = _section(stored, "frontend")
    return "sample_rate" in frontend and "absolute_level" not in frontend


def _gives_lion_an_epsilon(config: Config) -> bool:
    optimizer = _OPTIMIZER | _section(config, "optimizer")
    return optimizer["name"] == "lion" and optimizer["epsilon"] != _OPTIMIZER["epsilon"]


def _is_earlier(stored: Config) -> bool:
    return _lacks_level(stored) or _gives_lion_an_epsilon(stored)


def config_in(run: "RunDir") -> dict[str, Any]:
    """The config of such a run, or else an empty one. `RunDir.check` reports any damage."""
    with contextlib.suppress(OSError, UatrError):
        if isinstance(stored := run.config(), dict) and _is_earlier(stored):
            return stored
    return {}


def as_begun(config: Config, stored: Config) -> dict[str, Any]:
    """`config` as it was understood when the run that stores `stored` began."""
    config, frontend = dict(config), _section(config, "frontend")
    if _is_earlier(stored) and _gives_lion_an_epsilon(config):
        config["optimizer"] = config["optimizer"] | {"epsilon": _OPTIMIZER["epsilon"]}
    if _lacks_level(stored) and (name := str(frontend.get("name"))) != "image":
        ignored = _IGNORED.get(name, set())
        # Mel maps heed fmin now, so another value than the run's own asks for another run.
        if frontend.get("fmin") != stored["frontend"].get("fmin"):
            ignored = ignored - {"fmin"}
        heeded = {key: value for key, value in frontend.items() if key not in ignored}
        config["frontend"] = {"absolute_level": True, **_MEL_SPAN.get(name, {}), **heeded}
    return config


def current(stored: Config) -> dict[str, Any]:
    """The config that asks today for what a stored one gave. A recent one comes back as it is."""
    return as_begun(stored, stored)


def mention_level(folder: Path, config: Config, stored: Config) -> None:
    """Says so if `as_begun` gives `config` a level that it did not ask for."""
    if _lacks_level(stored) and "absolute_level" not in _section(config, "frontend"):
        say(
            f"{folder} was begun before clips were brought to one level. It keeps "
            "frontend.absolute_level=True, so its scores can change with a recording's gain. "
            "Train in another --workdir for scores that do not."
        )
