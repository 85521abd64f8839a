"""A run's `report.html`: one file, with no scripts and nothing to fetch."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2

from uatr_jax.reporting import figures
from uatr_jax.runs import RunDir

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("uatr_jax.reporting", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def render(run: RunDir, result: Mapping[str, Any]) -> str:
    """`result` is passed in because `result.json` is written after the report."""
    samples, classes, config = run.samples(), result["classes"], run.config()
    with figures.style():
        drawn = {
            "curves": figures.curves(run.metrics(), result["best_epoch"]),
            "tsne": figures.tsne(samples, classes),
            "features": figures.features(samples, classes),
        }
        pictures = {name: figure and figures.data_uri(figure) for name, figure in drawn.items()}
    return _TEMPLATES.get_template("run_report.html").render(
        result=result,
        test=result["test"],
        config=config,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        manifest=run.manifest(),
        pictures=pictures,
    )
