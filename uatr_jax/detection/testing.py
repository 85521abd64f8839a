"""The end of either detector's run: it searches the test images, once, and keeps what it found."""

import numpy as np

from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import spread_sample
from uatr_jax.detection import scoring
from uatr_jax.detection.boxes import centres, padded, share_inside, sides, within
from uatr_jax.detection.samples import SceneSamples
from uatr_jax.detection.scenes import Findings, true_boxes
from uatr_jax.detection.search import read_window
from uatr_jax.runs import RunDir
from uatr_jax.task import Scores

PICTURED_SCENES = 12


def keep_test(findings: Findings, least: float, run: RunDir) -> Scores:
    """Writes the tables of the test set and the scale of the search, and gives the figures."""
    searcher = findings.searcher
    run.write_arrays("scale", {"scale": searcher.scale, "textures": searcher.textures})
    run.write_table("predictions.csv", findings.candidates())
    run.write_table("scenes.csv", findings.tallies(least))
    return findings.scores(least)


def _pictured(findings: Findings, least: float) -> np.ndarray:
    """Half of them are the detector's failures, where it has so many."""
    counts = findings.tallies(least)[["targets", "boxes", "found"]]
    flawless = counts.nunique(axis=1).to_numpy() == 1
    most_failures = max(PICTURED_SCENES // 2, PICTURED_SCENES - flawless.sum())
    failures = spread_sample(np.flatnonzero(~flawless), most_failures)
    return np.append(
        spread_sample(np.flatnonzero(flawless), PICTURED_SCENES - len(failures)), failures
    )


def _telling_window(windows: np.ndarray, truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The one nearest to a missed target, or else to a false box, or else to a right one."""
    taken = scoring.match(found, truth)
    boxes = np.vstack([np.delete(truth, taken[taken >= 0], axis=0), found[taken < 0], truth])
    if not len(boxes):
        return windows[0]
    return windows[np.abs(centres(windows) - centres(boxes[0])).sum(1).argmin()]


def samples_of(findings: Findings, least: float, dataset: Dataset) -> SceneSamples:
    """A large image is shown by one of its tiles."""
    shown, searcher = findings.among(_pictured(findings, least)), findings.searcher
    scenes, aspects, truths, founds = [], [], [], []
    for source, truth, candidates in zip(
        shown.table["source"], true_boxes(shown.table), shown.found, strict=True
    ):
        picture, found = dataset.read_picture(source), candidates.boxes[candidates.scores >= least]
        windows = searcher.windows(picture).boxes
        window = _telling_window(windows, truth, found)
        scenes.append(read_window(picture, window, searcher.input_size))
        aspects.append(sides(window)[1] / sides(window)[0])
        truths.append(within(window, truth[share_inside(truth, window) > 0.5]))
        founds.append(within(window, found[share_inside(found, window) > 0.5]))
    matched = findings.matched()
    return SceneSamples(
        scenes=(255 * np.stack(scenes)).round().astype(np.uint8),
        aspects=np.array(aspects),
        truth=padded(truths),
        found=padded(founds),
        scores=matched.scores,
        correct=matched.hits,
    )
