"""A run's `report.html`: one file, with no scripts and nothing to fetch."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from uatr_jax.reporting import bootstrap, ranking, tallies
from uatr_jax.reporting.examples import Examples
from uatr_jax.reporting.style import TEMPLATES, style
from uatr_jax.runs import RunDir
from uatr_jax.task import CLASSIFICATION, DETECTION, Task


def _intervals(groups: pd.DataFrame, *figures: str) -> dict[str, tuple[float, float]]:
    if not tallies.has_enough_groups([groups]):
        return {}
    return {name: bootstrap.interval(tallies.resampled([groups], name)) for name in figures}


def _of_classifier(run: RunDir, result: Mapping[str, Any]) -> dict[str, Any]:
    table, classes = pd.DataFrame(run.predictions("test")), result["classes"]
    multi_label = result.get("multi_label", False)
    groups = tallies.tally(table, classes, multi_label)
    intervals = _intervals(groups, "f1") if multi_label else _intervals(groups, "f1", "accuracy")
    if multi_label and intervals and result["test"]["mean_ap"] is not None:
        resamples = ranking.resampled([ranking.Ranking(table, classes, multi_label)])
        intervals["mean_ap"] = bootstrap.interval(resamples[:, -1])
    examples = Examples(run, result)
    return {
        "intervals": intervals,
        "multi_label": multi_label,
        "of_each_class": examples.of_each_class(),
        "worst": examples.worst(),
    }


def _of_detector(run: RunDir, _: Mapping[str, Any]) -> dict[str, Any]:
    return {"intervals": _intervals(tallies.of_scenes(run.scenes()), "f1")}


_DETAILS = {CLASSIFICATION: _of_classifier, DETECTION: _of_detector}


@style()
def render(task: Task, run: RunDir, result: Mapping[str, Any]) -> str:
    """`result` is passed in because `result.json` is written after the report."""
    config = run.config()
    return TEMPLATES.get_template(f"{task.name}_report.html").render(
        example=result["example"],
        result=result,
        test=result["test"],
        config=config,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        manifest=run.manifest(),
        pictures=task.figures(run, result),
        **_DETAILS[task.name](run, result),
    )
