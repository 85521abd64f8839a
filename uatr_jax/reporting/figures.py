"""The pictures in a run's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uatr_jax.process import side_effects
from uatr_jax.runs import Metrics, RunDir, Samples

with side_effects.undone():
    from sklearn.manifold import TSNE

FEWEST_FOR_TSNE = 4
# Of ready-made features, which can have hundreds.
MOST_CHANNELS = 8


def of_classifier(run: RunDir, result: Mapping[str, Any]) -> dict[str, Figure | None]:
    samples, classes = run.arrays("samples", Samples), result["classes"]
    draw = crops if run.manifest()["medium"] == "image" else features
    return {
        "curves": curves(run.metrics(), result["best_epoch"]),
        "tsne": tsne(samples, classes),
        "features": draw(samples, classes),
    }


def _figure(width: float, height: float, right: float = 0.98) -> Figure:
    """With fixed margins: fitting them takes longer than drawing."""
    figure = Figure((width, height), layout="none")  # type: ignore[arg-type]
    figure.subplots_adjust(left=0.08, bottom=0.15, right=right, top=0.9)
    return figure


def curves(history: Sequence[Metrics], best_epoch: int) -> Figure:
    figure = _figure(9, 3)
    epochs = [row["epoch"] for row in history]
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for part in ("train", "validation"):
            # An objective of the user's own need not give an accuracy.
            values = [row.get(f"{part}_{metric}", np.nan) for row in history]
            axes.plot(epochs, values, marker="." if len(epochs) < 50 else "", label=part)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="chosen")
        axes.set(xlabel="epoch", ylabel=metric)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(handles=axes.lines, loc="upper center", ncols=3, frameon=False)
    return figure


def tsne(samples: Samples, classes: Sequence[str]) -> Figure | None:
    """None where there are too few distinct embeddings to lay out."""
    if len(np.unique(samples.embeddings, axis=0)) < FEWEST_FOR_TSNE:
        return None
    examples, width = samples.embeddings.shape
    layout = TSNE(
        perplexity=min(30, (examples - 1) / 3),
        init="pca" if width > 1 else "random",
        early_exaggeration=4,
        # Ends each of its two phases at the first check, after 50 steps. From the principal
        # components, that keeps neighbours as well as 400 steps do from a random start.
        min_grad_norm=1e30,
        angle=0.8,
        random_state=0,
    )
    x, y = layout.fit_transform(samples.embeddings).T
    figure = _figure(7.5, 4, right=0.75)
    axes = figure.subplots()
    present = np.unique(samples.embedding_labels)
    marks = [
        axes.scatter(
            x[samples.embedding_labels == label],
            y[samples.embedding_labels == label],
            s=14,
            marker="o^sD"[label // 10 % 4],
        )
        for label in present
    ]
    axes.set(xticks=[], yticks=[])
    figure.legend(marks, [classes[label] for label in present], loc="upper right", frameon=False)
    return figure


def features(samples: Samples, classes: Sequence[str]) -> Figure:
    """Vectors and sequences as lines, and anything else as maps."""
    values = samples.features
    if values.ndim == 3:
        values = values[..., 0] if values.shape[2] <= MOST_CHANNELS else values[..., None]
    if values.ndim == 2:
        return _vectors(samples._replace(features=values), classes)
    maps = values.reshape(*values.shape[:3], -1)[..., :MOST_CHANNELS]
    return _maps(samples._replace(features=maps), classes)


def _vectors(samples: Samples, classes: Sequence[str]) -> Figure:
    figure = _figure(9, 3, right=0.79)
    axes = figure.subplots()
    lines = axes.plot(samples.features.T, linewidth=1)
    axes.set_yscale("symlog")  # Decibels lie beside values below 1.
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="position in the vector", title=", ".join(samples.channel_names))
    names = [classes[label] for label in samples.feature_labels]
    figure.legend(lines, names, loc="upper right", frameon=False)
    return figure


def _maps(samples: Samples, classes: Sequence[str]) -> Figure:
    examples, *_, channels = samples.features.shape
    figure = Figure((3 * channels, 1.7 * examples + 0.3))
    grid = figure.subplots(examples, channels, squeeze=False, sharex=True, sharey=True)
    for row, maps, label in zip(grid, samples.features, samples.feature_labels, strict=True):
        row[0].set_ylabel(classes[label])
        for axes, values in zip(row, np.moveaxis(maps, -1, 0), strict=True):
            low, high = np.percentile(values, [2, 99.5])  # The first MFCC would drown the others.
            axes.imshow(values, "magma", vmin=low, vmax=high, origin="lower", aspect="auto")
    for top, bottom, name in zip(grid[0], grid[-1], samples.channel_names, strict=False):
        top.set_title(name)
        bottom.set_xlabel("frame")
    return figure


def crops(samples: Samples, classes: Sequence[str]) -> Figure:
    figure = Figure((1.6 * len(samples.features), 1.9))
    row = figure.subplots(1, len(samples.features), squeeze=False)[0]
    for axes, crop, label in zip(row, samples.features, samples.feature_labels, strict=True):
        axes.imshow((crop - crop.min()) / (np.ptp(crop) + 1e-9), "grey")
        axes.set_title(classes[label])
        axes.set_axis_off()
    return figure
