"""The pictures in a detector's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from uatr_jax.detection import scoring
from uatr_jax.detection.samples import CueSamples, SceneSamples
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
        "curves": curves(run.metrics(), samples, result["test"], is_pso),
        "boxes": boxes(samples),
        "cues": cues(samples.scenes[0], run.arrays("samples", CueSamples)) if is_pso else None,
    }


def curves(
    history: Sequence[Metrics], samples: SceneSamples, test: Mapping[str, Any], is_pso: bool
) -> Figure:
    figure = Figure((9, 3))
    fitting, trade = figure.subplots(1, 2)
    epochs = [row["epoch"] for row in history]
    if is_pso:
        fitting.plot(epochs, [row["train_loss"] for row in history])
        fitting.set(xlabel="iteration", ylabel="1 - softened F1, on training scenes")
    else:
        for key, name in (("f1", "F1"), ("ap50", "AP50")):
            fitting.plot(epochs, [row[f"validation_{key}"] for row in history], ".-", label=name)
        fitting.set(xlabel="epoch", ylabel="on validation scenes", ylim=(0, 1.02))
        fitting.xaxis.get_major_locator().set_params(integer=True)
        fitting.legend(frameon=False, loc="lower right")
    curve = scoring.curve(samples.scores, samples.correct, test["targets"])
    trade.step(curve.recall, curve.precision, where="pre")
    trade.plot(test["recall"], test["precision"], "o", label="at the run's threshold")
    trade.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    trade.legend(frameon=False, loc="lower left")
    return figure


def boxes(samples: SceneSamples) -> Figure:
    rows = -(-len(samples.scenes) // 4)
    figure = Figure((9, 2.2 * rows + 0.4))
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
    figure.legend(keys, list(STYLES), loc="outside lower center", ncols=4, facecolor="grey")
    return figure


def cues(scene: np.ndarray, samples: CueSamples) -> Figure:
    titles = [
        f"{name}\n{', '.join(f'{weight:+.2f}' for weight in weights)}"
        for name, weights in zip(samples.cue_names, samples.cue_weights, strict=True)
    ]
    maps = [scene, *np.moveaxis(samples.cue_maps, -1, 0), samples.fused]
    figure = Figure((9, 4))
    for place, (title, values) in enumerate(zip(["scene", *titles, "fused"], maps, strict=True), 1):
        axes = figure.add_subplot(2, -(-len(maps) // 2), place)
        axes.imshow(values, "magma")
        axes.set_title(title, fontsize=8)
        axes.set_axis_off()
    return figure
