"""The plots that set variants side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from uatr_jax.reporting.style import style

MOST_LINES = 20


@style()
def intervals(rows: Sequence[Mapping[str, Any]], title: str) -> Figure:
    figure = Figure((7.5, 0.9 + 0.28 * len(rows)))
    axes = figure.subplots()
    for place, row in enumerate(rows):
        axes.hlines(place, row.get("f1_low", row["f1"]), row.get("f1_high", row["f1"]), "C0")
        axes.plot(row["f1"], place, "o", color="C0")
    axes.axvline(rows[0]["f1"], color="grey", linestyle=":")
    axes.set_yticks(range(len(rows)), [row["variant"][:60] for row in rows])
    axes.set(xlabel=f"{title}, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


@style()
def lines(curves: Mapping[str, Mapping[float, float]], across: str, up: str) -> Figure:
    shown = {name: sorted(own.items()) for name, own in list(curves.items())[:MOST_LINES] if own}
    figure = Figure((7.5, max(3, 0.22 * len(shown))))
    axes = figure.subplots()
    drawn = [
        axes.plot(*zip(*points, strict=True), "-:"[index // 10] + "." * (len(points) < 30))[0]
        for index, points in enumerate(shown.values())
    ]
    axes.set(xlabel=across, ylabel=up)
    figure.legend(drawn, [name[:40] for name in shown], loc="outside right upper", frameon=False)
    return figure
