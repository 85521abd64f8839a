"""The config that asks today for what a config of format 1 gave.

Those runs heard each clip at its absolute level and took their files at face value, and their
configs spell out keys that did nothing. Keys that were added since need no entry here, unless
their default, or their value in a shipped config, is not what format 1 did.
"""

from collections.abc import Mapping
from typing import Any

Config = Mapping[str, Any]

_UNUSED_EPSILON = 1e-8
# What robust_sonar.py asks for now. Any other margin is the user's, and asks for another run.
_RECIPES_MARGIN = 0.25
_RECIPES_TILT_DB = 4.0  # Likewise, in robust_audio.py.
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
    """Empty if it is none, since neither config has been checked yet."""
    return dict(section) if isinstance(section := config.get(name), Mapping) else {}


def _lacks_level(stored: Config) -> bool:
    frontend = _section(stored, "frontend")
    return "sample_rate" in frontend and "absolute_level" not in frontend


def _has_recipes_margin(config: Config) -> bool:
    frontend = _section(config, "frontend")
    return frontend.get("name") == "image" and frontend.get("margin") == _RECIPES_MARGIN


def _has_recipes_tilt(config: Config) -> bool:
    return _section(config, "augment").get("tilt_db") == _RECIPES_TILT_DB


def _starts_from_a_run(train: Config) -> bool:
    origin = str(train.get("start_from", ""))
    published = (
        origin == "pretrained" or origin.startswith("hf:") or origin.endswith(".safetensors")
    )
    return bool(origin) and not published


def _frontend(asked: Config, stored: Config) -> dict[str, Any]:
    name = str(asked.get("name"))
    ignored = _IGNORED.get(name, set())
    # Mel maps heed fmin now, so another value than the run's own asks for another run.
    if asked.get("fmin") != stored.get("fmin"):
        ignored = ignored - {"fmin"}
    heeded = {key: value for key, value in asked.items() if key not in ignored}
    return {"absolute_level": True, **_MEL_SPAN.get(name, {}), **heeded}


def as_begun(config: Config, stored: Config, manifest: Config) -> dict[str, Any]:
    """`config` as it was understood when the run with the `stored` config began."""
    config = dict(config)
    config["data"] = _section(config, "data") | {"literal": manifest.get("literal", True)}
    frontend, optimizer = _section(config, "frontend"), _section(config, "optimizer")
    if _lacks_level(stored) and frontend.get("name") != "image":
        config["frontend"] = _frontend(frontend, stored["frontend"])
    if _has_recipes_margin(config):
        config["frontend"] = frontend | {"margin": 0.0}
    if _has_recipes_tilt(config):
        config["augment"] = _section(config, "augment") | {"tilt_db": None}
    model = _section(config, "model")
    if model.get("name") == "mobilevit":
        config["model"] = {"gate_shortcut": False, **model}
    if "epsilon" in optimizer and optimizer.get("name", "lion") == "lion":
        config["optimizer"] = optimizer | {"epsilon": _UNUSED_EPSILON}
    train = _section(config, "train")
    if _starts_from_a_run(train) and train.get("keep_head", "auto") == "auto":
        config["train"] = train | {"keep_head": False}  # The head was always new.
    return config


def kept_defaults(config: Config, stored: Config) -> list[str]:
    """Says so if `as_begun` gives `config` a margin, tilt or level that it did not ask for."""
    notes = []
    if _has_recipes_margin(config):
        notes.append(
            "was begun before crops had a margin, and keeps frontend.margin=0. "
            "Train in another --workdir for crops that have one."
        )
    if _lacks_level(stored) and "absolute_level" not in _section(config, "frontend"):
        notes.append(
            "was begun before clips were brought to one level. It keeps "
            "frontend.absolute_level=True, so its scores can change with a recording's gain. "
            "Train in another --workdir for scores that do not."
        )
    if _has_recipes_tilt(config):
        notes.append(
            "was begun before clips were tilted in training, and goes on without. "
            "Train in another --workdir for a model that holds on other hydrophones."
        )
    return notes
