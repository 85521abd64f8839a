"""The pictures in a detector's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from uatr_jax.detection import scoring
from uatr_jax.detection.samples import CueSamples, SceneSamples
from uatr_jax.reporting import plots, ranking
from uatr_jax.reporting.style import PAGE
from uatr_jax.runs import Metrics, RunDir

STYLES: dict[str, dict[str, Any]] = {
    "target": {"edgecolor": "white", "linestyle": "--"},
    "missed target": {"edgecolor": "magenta", "linestyle": "--"},
    "right box": {"edgecolor": "lime"},
    "false box": {"edgecolor": "deepskyblue"},
}


def of_detector(run: RunDir, result: Mapping[str, Any], is_pso: bool) -> dict[str, Figure | None]:
    samples = run.arrays("samples", SceneSamples)
    return {
        "fitting": fitting(run.metrics(), is_pso),
        "precision-recall": precision_recall(samples, result["test"]),
        "boxes": boxes(samples),
        "cues": cues(samples.scenes[0], run.arrays("samples", CueSamples)) if is_pso else None,
    }


def fitting(history: Sequence[Metrics], is_pso: bool) -> Figure:
    if is_pso:
        loss = {"Training scenes": plots.by_epoch([history], "train_loss")}
        return plots.bands(loss, "Iteration", "1 - softened F1")
    scores = {
        name: plots.by_epoch([history], f"validation_{name.lower()}") for name in ("F1", "AP50")
    }
    return plots.bands(scores, "Epoch", "Score on validation scenes", ylim=(0, 1.02))


def precision_recall(samples: SceneSamples, test: Mapping[str, Any]) -> Figure:
    curve = scoring.curve(samples.scores, samples.correct, test["targets"])
    precision = ranking.precision_on_grid(curve.recall, curve.precision)
    figure = plots.precision_recall({"Targets of any class": precision[None]})
    figure.axes[0].plot(test["recall"], test["precision"], "o", color="C1", markersize=4)
    return figure


def boxes(samples: SceneSamples) -> Figure:
    rows = -(-len(samples.scenes) // 4)
    figure = Figure((PAGE, 1.75 * rows + 0.3))
    for place, (scene, aspect, *padded) in enumerate(
        zip(samples.scenes, samples.aspects, samples.truth, samples.found, strict=True), 1
    ):
        axes = figure.add_subplot(rows, 4, place)
        axes.imshow(scene, extent=(0, 1, 1, 0), aspect=aspect)
        axes.set_axis_off()
        truth, found = (own[own[:, 2] > 0] for own in padded)
        taken = scoring.match(found, truth)
        kinds = ["target" if index in taken else "missed target" for index in range(len(truth))]
        kinds += ["right box" if index >= 0 else "false box" for index in taken]
        for box, kind in zip(np.vstack([truth, found]), kinds, strict=True):
            axes.add_patch(
                Rectangle(box[:2], *box[2:] - box[:2], fill=False, linewidth=1.5, **STYLES[kind])
            )
    keys = [Rectangle((0, 0), 1, 1, fill=False, **style) for style in STYLES.values()]
    figure.legend(
        keys, list(STYLES), loc="outside lower center", ncols=4, frameon=True, facecolor="grey"
    )
    return figure


def cues(scene: np.ndarray, samples: CueSamples) -> Figure:
    titles = [
        f"{name}\n{', '.join(f'{weight:+.2f}' for weight in weights)}"
        for name, weights in zip(samples.cue_names, samples.cue_weights, strict=True)
    ]
    maps = [scene, *np.moveaxis(samples.cue_maps, -1, 0), samples.fused]
    figure = Figure((PAGE, 3.3))
    for place, (title, values) in enumerate(zip(["scene", *titles, "fused"], maps, strict=True), 1):
        axes = figure.add_subplot(2, -(-len(maps) // 2), place)
        axes.imshow(values, "magma")
        axes.set_title(title, fontsize=7)
        axes.set_axis_off()
    return figure
