"""Pictures of pairs of near twins, so that a reader can judge them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy import signal

from uatr_jax.reporting.style import shortened

Pairs = Sequence[Sequence[str]]

TOP_HZ, BIN_HZ, LONGEST_NAME = 1000, 2, 24


def side_by_side(pairs: Pairs, pictures: Mapping[str, np.ndarray]) -> Figure:
    """Each pair of images in a column."""
    figure = Figure((1.6 * len(pairs), 3.6), layout="constrained")
    for column, pair in zip(figure.subplots(2, len(pairs), squeeze=False).T, pairs, strict=True):
        for axes, name in zip(column, pair, strict=True):
            axes.imshow(pictures[name])
            axes.set_title(shortened(name, LONGEST_NAME), fontsize=7)
            axes.set_axis_off()
    return figure


def spectra(pairs: Pairs, clips: Mapping[str, np.ndarray], sample_rate: int) -> Figure:
    """The mean spectra of each pair's clips, on one another and without their gains."""
    figure = Figure((9, 1.4 * len(pairs) + 0.4), layout="constrained")
    rows = figure.subplots(len(pairs), squeeze=False, sharex=True)[:, 0]
    for axes, pair in zip(rows, pairs, strict=True):
        for name in pair:
            window = min(sample_rate // BIN_HZ, clips[name].shape[1])
            hz, power = signal.welch(clips[name], sample_rate, nperseg=window)
            shown = (hz > 0) & (hz <= TOP_HZ)
            levels = 10 * np.log10(power.mean(0)[shown] + 1e-30)
            axes.plot(hz[shown], levels - np.median(levels), linewidth=0.7)
        names = [shortened(name, LONGEST_NAME) for name in pair]
        axes.legend(axes.lines, names, loc="upper right", fontsize=7, frameon=False)
        axes.set_ylabel("dB")
    rows[-1].set_xlabel("Hz")
    return figure
