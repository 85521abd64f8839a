"""A run's `report.html`: one file, with no scripts and nothing to fetch."""

import json
from collections.abc import Mapping
from typing import Any

from uatr_jax.reporting.style import TEMPLATES, data_uri, style
from uatr_jax.runs import RunDir
from uatr_jax.task import Task


def render(task: Task, run: RunDir, result: Mapping[str, Any]) -> str:
    """`result` is passed in because `result.json` is written after the report."""
    config = run.config()
    with style():
        drawn = task.figures(run, result)
        pictures = {name: figure and data_uri(figure) for name, figure in drawn.items()}
    return TEMPLATES.get_template(f"{task.name}_report.html").render(
        example=result["example"],
        result=result,
        test=result["test"],
        config=config,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        manifest=run.manifest(),
        pictures=pictures,
    )
