"""A run's `report.html`: one file, with no scripts and nothing to fetch."""

import json
from collections.abc import Mapping
from typing import Any

from uatr_jax.reporting import detector_figures, figures
from uatr_jax.reporting.style import TEMPLATES, data_uri, style
from uatr_jax.runs import DetectorSamples, RunDir, Samples


def _draw_classifier(run: RunDir, result: Mapping[str, Any]) -> dict[str, Any]:
    samples, classes = run.arrays("samples", Samples), result["classes"]
    draw = figures.crops if result["example"] == "crop" else figures.features
    return {
        "curves": figures.curves(run.metrics(), result["best_epoch"]),
        "tsne": figures.tsne(samples, classes),
        "features": draw(samples, classes),
    }


def _draw_detector(run: RunDir, result: Mapping[str, Any]) -> dict[str, Any]:
    samples = run.arrays("samples", DetectorSamples)
    return {
        "curves": detector_figures.curves(run.metrics(), samples, result["test"]),
        "boxes": detector_figures.boxes(samples),
        "cues": detector_figures.cues(samples),
    }


def render(run: RunDir, result: Mapping[str, Any]) -> str:
    """`result` is passed in because `result.json` is written after the report."""
    config, detector = run.config(), "f1" in result["test"]
    with style():
        drawn = (_draw_detector if detector else _draw_classifier)(run, result)
        pictures = {name: figure and data_uri(figure) for name, figure in drawn.items()}
    return TEMPLATES.get_template(f"{'detector' if detector else 'classifier'}_report.html").render(
        example=result["example"],
        result=result,
        test=result["test"],
        config=config,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        manifest=run.manifest(),
        pictures=pictures,
    )
