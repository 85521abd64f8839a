"""The keys that a manifest or a result of format 1 lacks. Those that it has are kept."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uatr_jax.errors import UatrError
from uatr_jax.runs.reading import read_json

Record = Mapping[str, Any]

_CAVEATS = re.compile("are not known|is unknown|still resemble|share a (scene|look-alike set)")


def is_format_one(manifest: Path) -> bool:
    with contextlib.suppress(OSError, UatrError):
        return read_json(manifest).get("format_version") == 1
    return False


def _inputs(config: Record) -> dict[str, Any]:
    frontend = config["frontend"]
    if "sample_rate" in frontend:
        samples = round(config["data"]["clip_s"] * frontend["sample_rate"])
        return {"medium": "audio", "input_shape": [samples]}
    return {"medium": "image", "input_shape": [*frontend["image_size"], 3]}


def manifest(stored: Record, config: Record) -> dict[str, Any]:
    implied = {
        "task": "detection" if config["model"]["name"] == "pso_detector" else "classification",
        **_inputs(config),
        "contents_fingerprint": stored["data_fingerprint"],
        "given_fingerprint": None,
        "background_fingerprint": None,
        "own_parts": [],
        "own_code": {},
        "earlier_attempts": [],
    }
    return implied | {key: value for key, value in stored.items() if key != "literal"}


def _leaks(stored: Record, manifest: Record) -> bool | None:
    """What could not be verified was stored as False, beside a caveat."""
    if stored["leaks"] or "near_twins" in stored:
        return stored["leaks"]
    doubted = _CAVEATS.search(" ".join([stored["protocol"], *manifest["data_summary"]]))
    return None if doubted and not stored["simulated"] else False


def result(stored: Record, manifest: Record) -> dict[str, Any]:
    implied = {"example": "clip", "near_twins": None, "multi_label": False}
    return {**implied, **stored, "leaks": _leaks(stored, manifest)}


def as_one_scene(test: Record) -> dict[str, str]:
    """Without counts by scene, the whole test set is one group, which has no interval."""
    counts = {key: str(test[key]) for key in ("targets", "boxes", "found")}
    return {"source": "", "group": "", **counts}
