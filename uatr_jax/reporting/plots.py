"""Plots of a journal's column width, for one run or for many. Call them under `style`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uatr_jax.reporting import ranking
from uatr_jax.reporting.style import COLUMN, PAGE, shortened

MOST_LINES = 20
# In characters: what a legend's row holds, and what each key takes beside its name.
LEGEND_WIDTH, KEY_WIDTH = 62, 8
# With more classes than these a matrix takes the page's width, and then has no room for counts.
MOST_IN_A_COLUMN, MOST_COUNTED = 10, 24

Repeats: TypeAlias = pd.DataFrame
"""A curve in each row, with the places along the horizontal axis as the columns."""


def with_legend(names: Sequence[str], height: float = 1.9) -> tuple[Figure, Axes, dict[str, Any]]:
    """Axes `height` inches tall, and the arguments of a legend of `names` for the room below.

    The margins are fixed, because fitting them takes longer than drawing.
    """
    labels = [shortened(name, LEGEND_WIDTH - KEY_WIDTH) for name in names]
    columns = max(LEGEND_WIDTH // (max(map(len, labels), default=0) + KEY_WIDTH), 1)
    if sum(len(label) + KEY_WIDTH for label in labels) <= LEGEND_WIDTH:
        columns = max(len(labels), 1)
    below = 0.42 + 0.15 * -(-len(labels) // columns)
    tall = below + height + 0.08
    figure = Figure((COLUMN, tall), layout="none")  # type: ignore[arg-type]
    axes = figure.add_axes((0.16, below / tall, 0.81, height / tall))
    axes.xaxis.set_label_coords(0.5, -0.23 / height)
    axes.yaxis.set_label_coords(-0.155, 0.5)
    legend = {"labels": labels, "ncols": columns, "loc": "lower center", "borderaxespad": 0}
    return figure, axes, legend | {"columnspacing": 1.0, "handlelength": 1.5}


def bands(curves: Mapping[str, Repeats], across: str, up: str, **limits: Any) -> Figure:
    """Each one's mean, in a band of a standard deviation on either side if it has repeats."""
    drawable = [
        (index, name, own)
        for index, (name, own) in enumerate(curves.items())
        if own.notna().any(axis=None)
    ]
    shown = drawable[:MOST_LINES]
    figure, axes, legend = with_legend([name for _, name, _ in shown])
    for index, _, own in shown:  # One that is missing keeps its colour from the others.
        ordered, colour = own.sort_index(axis=1), f"C{index}"
        mean, marker = ordered.mean(), "." if ordered.shape[1] < 30 else ""
        dashes = "--" if index // 10 % 2 else "-"
        axes.plot(mean.index, mean, color=colour, linestyle=dashes, marker=marker)
        if len(own) > 1:
            # Scores have bounds, which a band should not cross.
            spread, least, most = ordered.std(), ordered.min(axis=None), ordered.max(axis=None)
            low, high = ((mean + side * spread).clip(least, most) for side in (-1, 1))
            axes.fill_between(mean.index, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.set(xlabel=across, ylabel=up, **limits)
    if across in ("Epoch", "Iteration"):
        axes.xaxis.set_major_locator(
            MaxNLocator(6, steps=(1, 2, 5, 10), integer=True, min_n_ticks=1)
        )
    if shown:
        figure.legend(handles=list(axes.lines), **legend)
    return figure


def by_epoch(histories: Sequence[Sequence[Mapping[str, float]]], metric: str) -> Repeats:
    """An objective of the user's own need not give every metric."""
    return pd.DataFrame(
        [{row["epoch"]: row.get(metric) for row in history} for history in histories], dtype=float
    )


def training_and_validation(
    histories: Sequence[Sequence[Mapping[str, float]]], metric: str, title: str
) -> Figure:
    sets = {"Training set": "train", "Validation set": "validation"}
    curves = {name: by_epoch(histories, f"{key}_{metric}") for name, key in sets.items()}
    return bands(curves, "Epoch", title)


def _on_unit_square(curves: Mapping[str, np.ndarray], across: str, up: str) -> Figure:
    framed = {name: pd.DataFrame(own, columns=ranking.GRID) for name, own in curves.items()}
    return bands(framed, across, up, xlim=(-0.01, 1.01), ylim=(0, 1.02))


def roc(curves: Mapping[str, Float[np.ndarray, "repeats grid"]]) -> Figure:
    figure = _on_unit_square(curves, "False positive rate", "True positive rate")
    figure.axes[0].plot((0, 1), (0, 1), color="grey", linestyle=":", linewidth=0.8)
    return figure


def precision_recall(curves: Mapping[str, Float[np.ndarray, "repeats grid"]]) -> Figure:
    return _on_unit_square(curves, "Recall", "Precision")


def of_each_class(draws: Sequence[ranking.Ranking], classes: Sequence[str]) -> dict[str, Figure]:
    """The curves of each class against the rest."""
    rocs, precisions = np.array([own.curves for own in draws]).transpose(1, 2, 0, 3)
    return {
        "roc": roc(dict(zip(classes, rocs, strict=True))),
        "precision-recall": precision_recall(dict(zip(classes, precisions, strict=True))),
    }


def intervals(rows: Sequence[Mapping[str, Any]], key: str, title: str) -> Figure:
    figure = Figure((COLUMN, 0.55 + 0.2 * len(rows)))
    axes = figure.subplots()
    for place, row in enumerate(rows):
        low, high = (row.get(f"{key}_{side}", row[key]) for side in ("low", "high"))
        axes.hlines(place, low, high, "C0")
        axes.plot(row[key], place, "o", color="C0", markersize=4)
    axes.axvline(rows[0][key], color="grey", linestyle=":", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [shortened(row["variant"], 32) for row in rows])
    axes.set(xlabel=title, ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def confusion(counts: Float[np.ndarray, "true predicted"], classes: Sequence[str]) -> Figure:
    """Shaded by each cell's share of its row."""
    width = COLUMN if len(classes) <= MOST_IN_A_COLUMN else PAGE
    figure = Figure((width, width * (0.62 if len(classes) <= 3 else 0.85)), layout="compressed")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    mesh = axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(mesh, label="Share of the true class")
    if len(classes) <= MOST_COUNTED:
        size = 7 if len(classes) <= 6 else 6
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            place = column + 0.5, row + 0.5
            axes.text(*place, f"{count:.0f}", ha="center", va="center", color=colour, size=size)
    places, names = np.arange(len(classes)) + 0.5, [shortened(name, 18) for name in classes]
    slant = 40 if len(classes) <= MOST_COUNTED else 70
    axes.set_xticks(places, names, rotation=slant, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, names)
    axes.set(xlabel="Predicted class", ylabel="True class", aspect=1, ylim=(len(classes), 0))
    axes.spines[:].set_visible(True)
    return figure
