"""How the configs of runs from before `frontend.absolute_level` are read.

Those runs heard each clip at its absolute level, and their configs spell out keys that did nothing.
A stored config is never rewritten, because fingerprints and folder names are made from it.
"""

from collections.abc import Mapping
from typing import Any

from uatr_jax.config import OptimizerSettings

_MEL_MAPS = ("fbank", "mfcc", "mfcc3d", "delta_mfcc", "delta2_mfcc")
_IGNORED = {
    "cqt": {"n_fft"},
    "fused_vector": {"image_size"},
    "mel_vector": {"image_size"},
    "mfcc_vector": {"image_size", "mel_db"},
    **{name: {"fmin", "bins_per_octave"} for name in _MEL_MAPS},
}


def lacks_level(stored: Mapping[str, Any]) -> bool:
    """Whether it is the config of such a run on sound."""
    frontend = stored.get("frontend", {})
    return "sample_rate" in frontend and "absolute_level" not in frontend


def as_begun(config: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """`config` as it was understood when a run that stores `stored` began."""
    config = dict(config)
    if stored.get("optimizer", {}).get("name") == "lion" and "optimizer" in config:
        usual = OptimizerSettings().epsilon
        if stored["optimizer"].get("epsilon", usual) != usual:
            config["optimizer"] = config["optimizer"] | {"epsilon": usual}
    if lacks_level(stored) and config["frontend"].get("name") == stored["frontend"]["name"]:
        given = config["frontend"]
        ignored = _IGNORED.get(given["name"], set())
        # Mel maps heed fmin now, so another value than the run's own asks for another run.
        if given.get("fmin") != stored["frontend"].get("fmin"):
            ignored = ignored - {"fmin"}
        heeded = {key: value for key, value in given.items() if key not in ignored}
        config["frontend"] = {"absolute_level": True} | heeded
    return config


def current(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The config that asks today for what a stored one gave. A recent one is returned as it is."""
    return as_begun(stored, stored)


def is_earlier(stored: Mapping[str, Any]) -> bool:
    return current(stored) != stored
