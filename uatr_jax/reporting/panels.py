"""Pictures of features, with their axes in hertz and seconds.

A page draws a `Panel` with `panels.html`, because matplotlib would add too much time to every
run. `as_figure` draws the same for print.
"""

import dataclasses
import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from uatr_jax.data.features import spread_sample
from uatr_jax.frontends import FrontEnd, axes
from uatr_jax.reporting.style import COLUMN, PAGE, data_uri, shortened

# Ready-made features can have hundreds.
MOST_CHANNELS = 3
MOST_POINTS = 600
# As a share of an axis's length.
TICK_GAP = 0.14
_ROUND_NUMBERS = [0] + [
    sign * digit * 10.0**power
    for digit in (1, 5, 2)
    for power in range(6, -1, -1)
    for sign in (1, -1)
]


class Scale(NamedTuple):
    label: str
    ticks: list[tuple[float, str]]
    """Each one's place, from 0 at the left or the bottom to 1."""

    @classmethod
    def of(cls, axis: axes.Axis) -> "Scale":
        centres, cells = axis.centres, len(axis.centres)
        values = _ROUND_NUMBERS
        if np.allclose(centres, np.linspace(centres[0], centres[-1], cells)):
            locator = MaxNLocator(5, steps=(1, 2, 5, 10), integer=centres.dtype.kind == "i")
            values = list(locator.tick_values(centres[0], centres[-1]))
        ticks: list[tuple[float, str]] = []
        for value in values:
            place = float(np.interp(value, centres, np.arange(cells) + 0.5, np.nan, np.nan)) / cells
            if place >= 0 and all(abs(place - other) >= TICK_GAP for other, _ in ticks):
                ticks.append((place, f"{value + 0.0:g}"))
        return cls(axis.label, sorted(ticks))


@dataclasses.dataclass(frozen=True)
class Panel:
    picture: Float[np.ndarray, "height width 3"]
    """From 0 to 1, with its top row first."""
    title: str = ""
    scales: tuple[Scale, Scale] | None = None
    """Across and up. An image has none, and keeps its shape."""
    line: Float[np.ndarray, "points 2"] | None = None
    """Drawn over the picture, in the places that ticks have."""

    @property
    def uri(self) -> str:
        png = io.BytesIO()
        Image.fromarray((255 * self.picture).astype(np.uint8)).save(png, "png", compress_level=1)
        return data_uri("image/png", png.getvalue())

    def with_saliency(self, saliency: np.ndarray) -> "Panel":
        """In pale grey, under red where the saliency is positive and blue where it is negative."""
        strength = np.nan_to_num(saliency) / max(np.abs(np.nan_to_num(saliency)).max(), 1e-30)
        colours = matplotlib.colormaps["RdBu_r"](0.5 + 0.4 * strength)[..., :3]
        if self.line is not None:
            picture = spread_sample(colours, MOST_POINTS)[None]
        else:
            grey = self.picture.mean(-1, keepdims=True)
            # A map's first row is at its bottom, and an image needs more contrast to be made out.
            rising, darkest = (colours[::-1], 0.6) if self.scales else (colours, 0.3)
            picture = rising * (darkest + (1 - darkest) * grey)
        return dataclasses.replace(self, picture=picture, title="Saliency")


def _stretched(values: np.ndarray, percentiles: tuple[float, float] = (0, 100)) -> np.ndarray:
    low, high = np.percentile(values, percentiles)
    return np.clip((values - low) / ((high - low) or 1), 0, 1)


def _in_colour(values: np.ndarray, channel_name: str) -> np.ndarray:
    """The first MFCC would drown the others, whereas a spectrogram's peaks are its lines."""
    percentiles = (2, 96) if "MFCC" in channel_name else (2, 99.5)
    return matplotlib.colormaps["magma"](_stretched(values, percentiles))[..., :3]


@dataclasses.dataclass(frozen=True)
class Painter:
    """Makes panels of one run's features."""

    frontend: FrontEnd | None
    """None if it is the user's own and has not been registered."""
    channel_names: Sequence[str]
    is_image: bool
    input_length: int

    def __call__(self, features: np.ndarray) -> list[Panel]:
        """One for each channel. Vectors and sequences are lines, and anything else is a map."""
        if features.ndim == 2 and features.shape[1] > MOST_CHANNELS:
            across = axes.Axis.counting("Channel", features.shape[1])
            up = axes.of_vector(self.frontend, len(features))
            return [Panel(_in_colour(features, "")[::-1], "", (Scale.of(across), Scale.of(up)))]
        if features.ndim < 3:
            channels = features.reshape(len(features), -1).T
            return [self._line(values) for values in channels]
        if self.is_image:
            colours = features if features.shape[2] == 3 else features[..., :1].repeat(3, 2)
            return [Panel(_stretched(colours))]
        names = [*self.channel_names, *[""] * MOST_CHANNELS]
        if names[0].endswith(", red"):
            return [self._map(_stretched(features), names[0].removesuffix(", red"))]
        maps = zip(np.moveaxis(features, 2, 0)[:MOST_CHANNELS], names, strict=False)
        return [self._map(_in_colour(values, name), name) for values, name in maps]

    def _map(self, colours: np.ndarray, name: str) -> Panel:
        bins, frames, _ = colours.shape
        across = axes.of_frames(self.frontend, self.input_length, frames)
        up = axes.of_bins(self.frontend, name, bins)
        return Panel(colours[::-1], name, (Scale.of(across), Scale.of(up)))

    def _line(self, values: np.ndarray) -> Panel:
        across, heights = axes.of_vector(self.frontend, len(values)), values.astype(float)
        is_mixed = len(self.channel_names) > 1  # Decibels then lie beside values below 1.
        heights = np.arcsinh(heights) if is_mixed else heights
        margin = 0.04 * np.ptp(heights) or 1
        levels = np.linspace(heights.min() - margin, heights.max() + margin, MOST_POINTS)
        up = axes.Axis("Value", np.sinh(levels) if is_mixed else levels)
        places = (np.arange(len(values)) + 0.5) / len(values)
        line = np.column_stack([places, (heights - levels[0]) / np.ptp(levels)])
        if len(line) > 2 * MOST_POINTS:  # The extremes of each stretch keep the outline.
            stretches = np.array_split(line, MOST_POINTS)
            line = np.vstack([own[[own[:, 1].argmin(), own[:, 1].argmax()]] for own in stretches])
        return Panel(np.ones((1, 1, 3)), "", (Scale.of(across), Scale.of(up)), line)

    def explained(self, features: np.ndarray, saliency: np.ndarray) -> list[Panel]:
        """The panels of `features`, and then each of them under the saliency map."""
        plain = self(features)
        if saliency.ndim == 1 and plain[0].line is None:  # A sequence that is drawn as a map.
            saliency = saliency[:, None]
        over = [panel.with_saliency(saliency) for panel in plain]
        return over if plain[0].line is not None else plain + over


def as_figure(examples: Sequence[tuple[str, Sequence[Panel]]]) -> Figure:
    """A row for each titled example, or for images that stand alone, a place in a row."""
    most = max(len(panels) for _, panels in examples)
    is_image = examples[0][1][0].scales is None
    cells = [own for _, panels in examples for own in (*panels, *[None] * (most - len(panels)))]
    titles = [title for heading, _ in examples for title in (heading, *[""] * (most - 1))]
    columns = min(4, len(cells)) if is_image else min(most, MOST_CHANNELS)
    width = COLUMN if columns == 1 or (is_image and most == 1) else PAGE
    rows = -(-len(cells) // columns)
    figure = Figure((width, rows * (width / columns + 0.2 if is_image else 1.45)))
    for place, (title, panel) in enumerate(zip(titles, cells, strict=True), 1):
        if panel is None:
            continue
        own = figure.add_subplot(rows, columns, place)
        text = ": ".join(filter(None, (title, panel.title)))
        own.set_title(shortened(text, int(17 * width / columns)), fontsize=7, loc="left")
        if panel.scales is None:
            own.imshow(panel.picture, interpolation="none")
            own.set_axis_off()
            continue
        own.imshow(panel.picture, extent=(0, 1, 0, 1), aspect="auto", interpolation="none")
        if panel.line is not None:
            own.plot(*panel.line.T, color="black", linewidth=0.7)
        for axis, scale in zip((own.xaxis, own.yaxis), panel.scales, strict=True):
            axis.set_ticks([at for at, _ in scale.ticks], [name for _, name in scale.ticks])
            axis.set_label_text(scale.label, fontsize=7)
    return figure
