"""Fits the PSO detector on the training scenes, and scores it on the test set."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from uatr_jax.data import seen
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.splits import Split
from uatr_jax.detection import scoring, testing
from uatr_jax.detection.examples import Example, Examples, sample_of
from uatr_jax.detection.prediction import BoxNamer
from uatr_jax.detection.pso import blobs, cues, fitting
from uatr_jax.detection.pso.detector import PsoDetector
from uatr_jax.detection.samples import CueSamples
from uatr_jax.detection.scenes import Findings
from uatr_jax.detection.search import Searcher
from uatr_jax.detection.settings import PsoSettings
from uatr_jax.detection.swarm import Minimum, Swarm
from uatr_jax.errors import UatrError
from uatr_jax.process.console import count, progress, say
from uatr_jax.process.threads import map_ahead
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import CLASSIFICATION, Callback, Scores
from uatr_jax.training.start import refuse_leak

# The comparisons have at most six numbers to find.
SMALL_SWARM = Swarm(particles=16, iterations=15, inertia=(0.7, 0.4))


def replay(history: Sequence[Metrics], callbacks: Sequence[Callback]) -> None:
    """The search is one compiled call, so callbacks are given its rows once it is over."""
    for row in history:
        if True in [callback(dict(row)) for callback in callbacks]:
            say("A callback asked to stop, but the swarm's search has already finished.")
            return


def _cue_samples(detector: PsoDetector, scene: np.ndarray) -> CueSamples:
    maps = cues.measure(scene / np.float32(255), detector.canny).maps
    return CueSamples(
        cue_names=np.array(cues.CUES),
        cue_maps=np.asarray(maps[..., 1 :: len(cues.BLURS)]),
        cue_weights=detector.position[:-3].reshape(len(cues.CUES), -1),
        fused=np.asarray(blobs.fuse(maps, jax.device_put(detector.position[None]))[..., 0]),
    )


class SwarmTraining:
    precision, medium = "float32", "image"

    def __init__(self, settings: PsoSettings) -> None:
        if jax.process_count() > 1:
            raise UatrError("The detector is fitted in seconds by one process; start only one.")
        self.settings = settings
        self.reading = {"image_size": settings.frontend.image_size, "scenes": True}
        self.described: dict[str, Any] = {}

    def prepare(self, dataset: Dataset, split: Split, run: RunDir) -> seen.Seen | None:
        """Gives what the classifier that names the boxes has seen."""
        self.dataset, self.split, self.run = dataset, split, run
        self.examples = Examples(dataset, split, self.settings.frontend)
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

    def _measure(self, examples: Sequence[Example]) -> tuple[list[cues.Cues], fitting.Truth]:
        def measure(example: Example) -> cues.Cues:
            return jax.device_get(cues.measure(self.examples.read(example), self._canny))

        measured = progress("Cues", map_ahead(measure, examples), total=len(examples), unit="scene")
        return list(measured), [example.targets.boxes for example in examples]

    def _measure_training_scenes(self) -> None:
        examples = sample_of(self.examples.train, self.settings.train.batch_size)
        if not any(len(example.targets.boxes) for example in examples):
            raise UatrError("None of the scenes to be fitted has a box. Raise train.batch_size.")
        few = sample_of(examples, fitting.CANNY_SCENES)
        say("Choosing Canny's thresholds.")
        self._canny = fitting.fit_canny(
            np.stack([self.examples.read(example) for example in few]),
            [example.targets.boxes for example in few],
            self.settings.seed,
        )
        self._scenes = self._measure(examples)
        self._fusion = fitting.Fusion(*self._scenes)

    def _fit(self, swarm: Swarm, chosen: Sequence[str], equal: bool) -> tuple[PsoDetector, Minimum]:
        best = jax.device_get(self._fusion.search(swarm, chosen, equal, self.settings.seed))
        most_boxes = self.settings.model.most_boxes
        return fitting.fit_scores(self._canny, best.position, most_boxes, *self._scenes), best

    def _search(self, callbacks: Sequence[Callback]) -> PsoDetector:
        model, train, scenes = self.settings.model, self.settings.train, len(self._scenes[0])
        say(f"Fitting {train.particles} particles to {count(scenes, 'scene')}.")
        start = time.perf_counter()
        swarm = Swarm(
            particles=train.particles,
            iterations=train.epochs,
            neighbours=train.neighbours,
            inertia=train.inertia,
        )
        detector, best = self._fit(swarm, model.cues, model.weights == "equal")
        rate = train.epochs * train.particles * scenes / (time.perf_counter() - start)
        self.run.write_arrays("detector", detector)
        history = [
            {"epoch": epoch, "train_loss": float(value), "examples_per_s": rate}
            for epoch, value in enumerate(best.history, 1)
        ]
        with self.run.metrics_log(history):
            pass
        replay(history, callbacks)
        return detector

    def _rivals(self) -> dict[str, PsoDetector]:
        """What the paper compares its detector with."""
        names, most = self.settings.model.cues, self.settings.train.batch_size
        measured, truth = self._measure(sample_of(self.examples.validation, most))

        def f1_of(detector: PsoDetector) -> float:
            matched = scoring.Matched.of(list(map(detector.scored, measured)), truth)
            return scoring.detection_scores(*matched, detector.least_score)["f1"]

        singles = {
            name: self._fit(SMALL_SWARM, [name], False)[0]
            for name in progress("Single cues", names)
        }
        name = max(singles, key=lambda name: f1_of(singles[name]))
        return {
            f"best single cue on validation ({name})": singles[name],
            "equal weights": self._fit(SMALL_SWARM, names, True)[0],
        }

    def fit_and_test(self, callbacks: Sequence[Callback]) -> Scores:
        if self.given:  # Its own copy, so that the run works wherever it is moved.
            self.run.keep_classifier(self.given)
        start = time.perf_counter()
        self._measure_training_scenes()
        detector = self._search(callbacks)
        seconds = time.perf_counter() - start
        return {
            "num_params": detector.canny.size + detector.position.size + detector.scorer.size + 1,
            "fit_seconds": round(seconds, 1),
            **self._test(detector, self._rivals() if self.settings.model.compare else {}),
        }

    def _test(self, detector: PsoDetector, rivals: Mapping[str, PsoDetector]) -> Scores:
        searcher, least = self.examples.searcher(detector), detector.least_score

        def search(searcher: Searcher, part: str) -> Findings:
            return Findings.of(searcher, self.dataset, self.split.table.loc[self.split.rows(part)])

        def scores_of(rival: PsoDetector) -> Scores:
            own = dataclasses.replace(searcher, detector=rival)
            return search(own, "test").scores(rival.least_score)

        result = {
            "validation": search(searcher, "validation").scores(least),
            "comparison": {name: scores_of(rival) for name, rival in rivals.items()},
        }
        if self.given:
            namer = BoxNamer(self.given)
            searcher = dataclasses.replace(searcher, classes=namer.classes, namer=namer)
        findings = search(searcher, "test")
        samples = testing.samples_of(findings, least, self.dataset)
        cue_samples = _cue_samples(detector, samples.scenes[0])
        self.run.write_arrays("samples", samples._asdict() | cue_samples._asdict())
        return result | {"test": testing.keep_test(findings, least, self.run)}
