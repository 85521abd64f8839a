"""Sets the learned detector's run up for the loop, chooses its threshold, and has it tested."""

import dataclasses
import functools
import time
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx

from uatr_jax import objectives, ops, optimizers, runtime
from uatr_jax.data import sampling
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import Features, in_rows_of
from uatr_jax.data.seen import Seen
from uatr_jax.data.splits import Split
from uatr_jax.detection import scoring, testing
from uatr_jax.detection.examples import Examples
from uatr_jax.detection.learned import network
from uatr_jax.detection.learned.decoding import Detections, decode
from uatr_jax.detection.learned.detector import LearnedDetector, candidates
from uatr_jax.detection.learned.inputs import KeptMaps, Views
from uatr_jax.detection.learned.objective import detection
from uatr_jax.detection.learned.restoring import Restored, precision_of
from uatr_jax.detection.scenes import Findings
from uatr_jax.detection.settings import LearnedSettings
from uatr_jax.frontends import FrontEnd
from uatr_jax.frontends.identity import ReadyFeatures
from uatr_jax.inference.scorer import Program
from uatr_jax.models.classifier import graph_at_rest
from uatr_jax.ops import precision
from uatr_jax.optimizers import schedules
from uatr_jax.process import hosts
from uatr_jax.process.console import say
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import Scores
from uatr_jax.training import continuing, parallel
from uatr_jax.training.batches import Batches
from uatr_jax.training.inputs import Inputs
from uatr_jax.training.learner import Validation
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.stack import Job
from uatr_jax.training.state import Constants, Weights
from uatr_jax.training.together import NetworkFitting


def _merit(row: Metrics) -> tuple[float, float]:
    return row["validation_ap50"], -row["train_loss"]


class DetectorTraining(NetworkFitting):
    """The loop's examples are views of scenes, so each run has inputs of its own."""

    settings: LearnedSettings
    medium = "image"
    stacks = False

    def __init__(self, settings: LearnedSettings, reuse: Reuse) -> None:
        parallel.check_batch_size(settings.train.batch_size)
        runtime.hold_for_call(ops.compiling_ahead())
        self.settings, self.reuse = settings, reuse
        self.precision = precision.choose(precision_of(settings))
        self.reading = {"image_size": settings.frontend.size, "scenes": True}
        self.described: dict[str, Any] = {}

    def prepare(self, dataset: Dataset, split: Split, run: RunDir) -> Seen | None:
        """Gives what the initial weights have already seen."""
        self.dataset, self.split, self.run = dataset, split, run
        settings, train = self.settings, self.settings.train
        if hosts.from_leader(run.result):
            return None
        self._started = time.perf_counter()
        self._examples = Examples(dataset, split, settings.frontend)
        self._views = Views(self._examples, settings.augment)
        self.model = network.build(settings, len(dataset.classes), self.precision)
        self.num_params = self.model.network.size()
        inherited = None
        if hosts.from_leader(run.has_checkpoint):
            # The maps are those of the backbone that it began with.
            like = Weights.of(self.model)
            nnx.update(self.model, *hosts.from_leader(lambda: run.best_weights(like)))
        elif train.start_from:
            inherited, _ = continuing.load(self.model, settings, dataset, split)
        self.objective = objectives.Stateless(detection)
        if settings.optimizer.name not in optimizers.OPTIMIZERS.shipped:
            optimizers.try_a_step(settings.optimizer, Weights.of(self.model).params)
        self.stepped = nnx.clone(self.model)
        self.stepped.takes_maps = train.frozen
        views = split.table.loc[[one.row for one, _ in self._views.listed]].reset_index(drop=True)
        self.inputs = self._inputs(views)
        self.job = self._job(views)
        return inherited

    def _inputs(self, views: pd.DataFrame) -> Inputs:
        settings, read = self.settings, self._views.read
        frontend: FrontEnd = network.frontend_of(settings)
        if settings.train.frozen:
            read = KeptMaps(self._views, frontend, self.model, settings.train.deterministic)
            frontend = ReadyFeatures(shape=self.model.network.map_shape, rank=3)
        dataset = dataclasses.replace(self.dataset, examples=views, read=read)
        return Inputs(dataset, frontend, settings, self.precision)

    def _job(self, views: pd.DataFrame) -> Job:
        settings, train, rows = self.settings, self.settings.train, self._views.train_rows
        batches = Batches(
            rows=rows,
            labels=self._views.labels(),
            groups=views["group"].factorize()[0].astype(np.int32),
            input_shape=self.inputs.frontend.compact_shape(self.inputs.dataset.input_shape),
            batch_size=train.batch_size,
            seed=settings.seed,
            most_steps_per_call=train.steps_per_call,
            weights=sampling.weights(views.loc[rows], train.balance, train.group_balance),
        )
        steps = train.epochs * batches.steps_per_epoch
        rates = schedules.build(settings.optimizer, steps)
        return Job(Constants.of(settings.seed, steps), batches, rates)

    def adapt_to_inputs(
        self, fed: Features, features: Features, step_bytes: int
    ) -> tuple[Features, Validation]:
        return fed, Validation(functools.partial(self._validate, features), _merit, "ap50")

    def _detector(self) -> Any:
        """`(weights, [1, batch, ...] features) -> Detections`, on all the devices."""
        graph = graph_at_rest(self.stepped)

        def detect(weights: Weights, batches: jax.Array) -> Detections:
            return decode(nnx.merge(graph, *weights, copy=True)(batches[0]))

        on_devices = parallel.over_devices(detect, agree=False)
        return parallel.jit(on_devices, self.settings.train.deterministic)

    def _validate(self, features: Features, weights: Weights) -> Metrics:
        """Scene by scene, at the best threshold. A large image is scored on its tiles."""
        detect = self.reuse("detector", self.model_key(), self._detector)
        calls = in_rows_of(self._views.validation_rows, self.settings.train.batch_size)[:, None]
        every = [
            candidates(*scene)
            for batch in features.batches(list(calls))
            for scene in zip(*jax.device_get(detect(weights, batch)), strict=True)
        ]
        targets = [example.targets for example in self._examples.validation]
        found = [
            scoring.without_difficult(own, truth.boxes, truth.unsure)
            for own, truth in zip(every, targets, strict=False)
        ]
        matched = scoring.Matched.of(found, [own.boxes for own in targets])
        scores = scoring.detection_scores(*matched, scoring.best_threshold(*matched))
        return {name: scores[name] for name in ("f1", "ap50")}

    def test(self, weights: Weights) -> Scores:
        seconds = time.perf_counter() - self._started
        say("Choosing the threshold on validation, then testing and drawing the report.")
        classes, simulated = self.dataset.classes, self.dataset.simulated
        restored = Restored(self.settings, self.model, jax.device_get(weights), classes, simulated)
        detector = LearnedDetector(Program(restored.card, restored.arrays, restored.score))
        searcher = self._examples.searcher(detector, tuple(classes))

        def search(part: str) -> Findings:
            return Findings.of(searcher, self.dataset, self.split.table.loc[self.split.rows(part)])

        validation = search("validation")
        threshold = validation.best_threshold()
        findings = search("test")
        self.run.write_arrays("samples", testing.samples_of(findings, threshold, self.dataset))
        return {
            "fit_seconds": round(seconds, 1),
            "threshold": threshold,
            "validation": validation.scores(threshold),
            "test": testing.keep_test(findings, threshold, self.run),
        }
