"""Fits the PSO detector on the training scenes, and scores it on the test part."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from uatr_jax.data import seen
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import spread_sample
from uatr_jax.data.splits import Split
from uatr_jax.detection import blobs, cues, fitting
from uatr_jax.detection.detector import Detector
from uatr_jax.detection.prediction import BoxNamer
from uatr_jax.detection.samples import DetectorSamples
from uatr_jax.detection.scenes import (
    find_boxes,
    measure_cues,
    name_boxes,
    score_boxes,
    tally_scenes,
    true_boxes,
)
from uatr_jax.detection.settings import DetectorSettings
from uatr_jax.detection.swarm import Minimum, Swarm
from uatr_jax.errors import UatrError
from uatr_jax.process.console import count, progress, say
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import CLASSIFICATION, Callback
from uatr_jax.training.start import refuse_leak

# The comparisons have at most six numbers to find.
SMALL_SWARM = Swarm(particles=16, iterations=15, inertia=(0.7, 0.4))
PICTURED_SCENES = 12


def replay(history: Sequence[Metrics], callbacks: Sequence[Callback]) -> None:
    """The search is one compiled call, so callbacks are given its rows once it is over."""
    for row in history:
        if True in [callback(dict(row)) for callback in callbacks]:
            say("A callback asked to stop, but the swarm's search has already finished.")
            return


class SwarmTraining:
    precision, medium = "float32", "image"

    def __init__(self, settings: DetectorSettings) -> None:
        if jax.process_count() > 1:
            raise UatrError("The detector is fitted in seconds by one process; start only one.")
        self.settings = settings
        self.reading = {"image_size": settings.frontend.image_size, "scenes": True}
        self.described: dict[str, Any] = {}

    def prepare(self, dataset: Dataset, split: Split, run: RunDir) -> seen.Seen | None:
        """Gives what the classifier that names the boxes has seen."""
        self.dataset, self.split, self.run = dataset, split, run
        self.given = RunDir(path) if (path := self.settings.model.classifier) else None
        if self.given is None:
            return None
        self.given.finished()
        manifest = self.given.manifest()
        if (manifest["task"], manifest["medium"]) != (CLASSIFICATION, "image"):
            raise UatrError(
                f"model.classifier must be a run that classifies images; {self.given.path} is not."
            )
        return refuse_leak(self.given, dataset, split)

    def fit_and_test(self, callbacks: Sequence[Callback]) -> dict[str, Any]:
        run = self.run
        if self.given:  # Its own copy, so that the run works wherever it is moved.
            run.keep_classifier(self.given)
        namer = BoxNamer(self.given) if self.given else None
        start = time.perf_counter()
        model, train, seed = self.settings.model, self.settings.train, self.settings.seed
        rows = {
            part: spread_sample(self.split.rows(part), train.batch_size)
            for part in ("train", "validation")
        }
        truth = {part: true_boxes(self.split.table.loc[own]) for part, own in rows.items()}
        if not any(map(len, truth["train"])):
            raise UatrError("None of the scenes to be fitted has a box. Raise train.batch_size.")
        few = spread_sample(np.arange(len(rows["train"])), fitting.CANNY_SCENES)
        say("Choosing Canny's thresholds.")
        canny = fitting.fit_canny(
            self.dataset.read(rows["train"][few]), [truth["train"][i] for i in few], seed
        )
        measured = {
            part: list(map(jax.device_get, measure_cues(self.dataset, own, canny)))
            for part, own in rows.items()
        }
        fusion = fitting.Fusion(measured["train"], truth["train"])

        def fit(swarm: Swarm, chosen: Sequence[str], equal: bool) -> tuple[Detector, Minimum]:
            best = jax.device_get(fusion.search(swarm, chosen, equal, seed))
            scenes = measured["train"], truth["train"]
            return fitting.fit_scores(canny, best.position, model.most_boxes, *scenes), best

        def validate(detector: Detector) -> dict[str, Any]:
            found = list(map(detector.scored, measured["validation"]))
            return score_boxes(
                detector.least_score, self.split.table.loc[rows["validation"]], found
            )[0]

        say(f"Fitting {train.particles} particles to {count(len(rows['train']), 'image')}.")
        searching = time.perf_counter()
        swarm = Swarm(
            particles=train.particles,
            iterations=train.epochs,
            neighbours=train.neighbours,
            inertia=train.inertia,
        )
        detector, best = fit(swarm, model.cues, model.weights == "equal")
        rate = (
            train.epochs * train.particles * len(rows["train"]) / (time.perf_counter() - searching)
        )
        seconds = time.perf_counter() - start
        run.write_arrays("detector", detector)
        history = [
            {"epoch": epoch, "train_loss": float(value), "examples_per_s": rate}
            for epoch, value in enumerate(best.history, 1)
        ]
        with run.metrics_log(history):
            pass
        replay(history, callbacks)

        rivals = {}
        if model.compare:
            singles = {
                name: fit(SMALL_SWARM, [name], False)[0]
                for name in progress("Single cues", model.cues)
            }
            name = max(singles, key=lambda name: validate(singles[name])["f1"])
            rivals = {
                f"best single cue on validation ({name})": singles[name],
                "equal weights": fit(SMALL_SWARM, model.cues, True)[0],
            }
        return {
            "num_params": detector.canny.size + detector.position.size + detector.scorer.size + 1,
            "fit_seconds": round(seconds, 1),
            "validation": validate(detector),
            **self._test(detector, rivals, namer, run),
        }

    def _test(
        self,
        detector: Detector,
        rivals: Mapping[str, Detector],
        namer: BoxNamer | None,
        run: RunDir,
    ) -> dict[str, Any]:
        table = self.split.table.loc[self.split.rows("test")]
        found, *others = find_boxes(self.dataset, table, [detector, *rivals.values()])
        names = name_boxes(namer, self.dataset, table, found)
        test, boxes = score_boxes(detector.least_score, table, found, names)
        run.write_table("predictions.csv", boxes)
        tallies = tally_scenes(detector.least_score, table, boxes)
        run.write_table("scenes.csv", tallies)
        flawless = tallies[["targets", "boxes", "found"]].nunique(axis=1).to_numpy() == 1
        run.write_arrays("samples", self._samples(detector, table, found, boxes, flawless))
        comparison = {
            name: score_boxes(rival.least_score, table, own)[0]
            for (name, rival), own in zip(rivals.items(), others, strict=True)
        }
        return {"test": test, "comparison": comparison}

    def _samples(
        self,
        detector: Detector,
        table: pd.DataFrame,
        found: Sequence[Any],
        boxes: pd.DataFrame,
        flawless: np.ndarray,
    ) -> DetectorSamples:
        """Half of the pictured scenes are the detector's failures, where it has so many."""
        failures = spread_sample(
            np.flatnonzero(~flawless), max(PICTURED_SCENES // 2, PICTURED_SCENES - flawless.sum())
        )
        shown = [
            *spread_sample(np.flatnonzero(flawless), PICTURED_SCENES - len(failures)),
            *failures,
        ]
        scenes, truth = self.dataset.read(table.index[shown]), true_boxes(table.iloc[shown])
        maps = cues.measure(scenes[0], detector.canny).maps
        chosen = [
            found[place].boxes[found[place].scores >= detector.least_score] for place in shown
        ]
        return DetectorSamples(
            scenes=(255 * scenes).round().astype(np.uint8),
            aspects=(table["height"] / table["width"]).to_numpy()[shown],
            truth=fitting.padded(truth),
            found=fitting.padded(chosen),
            cue_names=np.array(cues.CUES),
            cue_maps=np.asarray(maps[..., 1 :: len(cues.BLURS)]),
            cue_weights=detector.position[:-3].reshape(len(cues.CUES), -1),
            fused=np.asarray(blobs.fuse(maps, jax.device_put(detector.position[None]))[..., 0]),
            scores=boxes["score"].to_numpy(),
            correct=boxes["correct"].to_numpy(bool),
        )
