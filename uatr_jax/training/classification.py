"""Trains a classifier, fits its confidence on validation, and scores it on the test part."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from uatr_jax import frontends, losses, models, runtime
from uatr_jax.confidence import band, calibration, novelty
from uatr_jax.config import Settings
from uatr_jax.console import count, say
from uatr_jax.data import source as sources
from uatr_jax.data.features import Features, memory_budget, spread_sample
from uatr_jax.data.splits import Split
from uatr_jax.metrics import classification_scores
from uatr_jax.models.classifier import Classifier
from uatr_jax.runs import RunDir, Samples
from uatr_jax.training import optimizers, parallel
from uatr_jax.training.loop import Loop
from uatr_jax.training.state import Weights
from uatr_jax.training.steps import Steps
from uatr_jax.training.trainer import Trainer, steps_per_epoch

EMBEDDINGS_KEPT, PICTURED_CLASSES = 1000, 8
# How many examples stand for a part in what confidence is fitted to.
NOVELTY_SAMPLE, BAND_SAMPLE = 1024, 64


class Classification:
    def __init__(self, settings: Settings) -> None:
        """Refuses what it can before any data are read."""
        parallel.check_batch_size(settings.train.batch_size)
        self.settings, self.frontend = settings, frontends.build(**settings.frontend)
        self.shape = self.frontend.output_shape(self.frontend.input_shape(settings.data))
        self.precision = runtime.choose_precision(settings.train.precision)

    def load(self) -> sources.Source:
        source = sources.load(self.settings.data, self.frontend.medium, **self.frontend.reading)
        sources.require_classes(source)
        return source

    def prepare(self, source: sources.Source, split: Split) -> None:
        self.source, self.split, classes = source, split, len(source.classes)
        self.network = models.build(
            input_shape=self.shape,
            num_classes=classes,
            seed=self.settings.seed,
            **self.settings.model,
        )
        counts = np.bincount(source.labels[split.rows("train")], minlength=classes)
        if (
            balance := self.settings.train.balance
        ):  # The loss sees classes as often as they are drawn.
            drawn = counts ** (1 - balance)
            counts = np.ceil(drawn * counts.sum() / drawn.sum()).astype(int)
        self.loss = losses.build(class_counts=tuple(counts.tolist()), **self.settings.loss)

    @staticmethod
    def headline(result: Mapping[str, Any]) -> str:
        accuracy, f1, epoch = (
            result["test"]["accuracy"],
            result["test"]["macro_f1"],
            result["best_epoch"],
        )
        return f"Test accuracy {accuracy:.3f}, macro-F1 {f1:.3f} (epoch {epoch})"

    def fit_and_test(self, run: RunDir) -> dict[str, Any]:
        trainer, validation = self._build_trainer(), self.split.rows("validation")
        best, chosen = Loop(
            trainer, validation, self.source.classes, self.settings.train, run
        ).fit()
        logits = trainer.evaluate(best, validation, final=True).logits
        calibrated = calibration.fit(logits, trainer.labels[validation], self.loss.scores)
        run.write_arrays(
            "confidence", {"calibration": calibrated} | self._fit_limits(trainer, best)
        )
        return {
            "num_params": sum(leaf.size for leaf in jax.tree.leaves(best.params)),
            "best_epoch": chosen["epoch"],
            "validation": {key: chosen[f"validation_{key}"] for key in ("accuracy", "macro_f1")},
            "test": self._test(trainer, best, calibrated, run),
        }

    def _build_trainer(self) -> Trainer:
        """Everything that is fitted to data here is fitted to the training part alone."""
        settings, train, rows = self.settings, self.settings.train, self.split.rows("train")
        labels, budget = self.source.labels, memory_budget(train.feature_memory_gb)
        features = Features(
            self.source.read, len(labels), self.frontend, parallel.by_example(), budget
        )
        devices = count(jax.device_count(), jax.default_backend().upper())
        kept = "kept in memory" if features.resident else "streamed"
        say(f"{settings.model['name']} on {devices} in {self.precision}; features are {kept}.")
        model = Classifier(
            self.network, *features.scaling(rows), self.precision, self.frontend.resize
        )
        total_steps = train.epochs * steps_per_epoch(len(rows), train.batch_size)
        optimizer = functools.partial(optimizers.build, settings.optimizer)
        steps = Steps(model, self.loss, optimizer, total_steps, settings.seed, settings.augment)
        return Trainer(
            steps,
            features,
            labels,
            rows,
            train.batch_size,
            settings.seed,
            train.steps_per_call,
            train.balance,
        )

    def _fit_limits(self, trainer: Trainer, weights: Weights) -> dict[str, Any]:
        """What `predict` needs to tell input that the run cannot speak for."""
        parts = [
            spread_sample(self.split.rows(part), NOVELTY_SAMPLE) for part in ("train", "validation")
        ]
        groups = self.split.table["group"][parts[0]].to_numpy(str)
        summarise = jax.jit(functools.partial(novelty.summarise, medium=self.frontend.medium))
        spaces = {
            "inputs": [trainer.features.map(summarise, rows) for rows in parts],
            "embeddings": [trainer.evaluate(weights, rows, final=True).embedding for rows in parts],
        }
        limits: dict[str, Any] = {
            name: novelty.fit(train, groups, validation)
            for name, (train, validation) in spaces.items()
        }
        if isinstance(self.frontend, frontends.AudioFrontEnd):
            trained = set(self.split.table["source"][self.split.rows("train")])
            entries = [e for e in self.source.builder.entries if e.recording.source in trained]
            top_hz = min(self.frontend.top_hz, *(entry.facts.sample_rate / 2 for entry in entries))
            clips = self.source.read(spread_sample(parts[0], BAND_SAMPLE))
            limits["band"] = band.fit(clips, self.frontend.sample_rate, top_hz)
        return limits

    def _test(
        self, trainer: Trainer, weights: Weights, calibrated: calibration.Calibration, run: RunDir
    ) -> dict[str, Any]:
        rows, classes = self.split.rows("test"), self.source.classes
        labels, evaluation = trainer.labels[rows], trainer.evaluate(weights, rows, final=True)
        scores = np.asarray(self.loss.scores(calibrated(evaluation.logits)))
        table = self.split.table.loc[rows].assign(predicted=np.array(classes)[evaluation.predicted])
        run.write_predictions(table, classes, scores)
        kept = spread_sample(np.arange(len(rows)), EMBEDDINGS_KEPT)
        pictured = np.unique(labels, return_index=True)[1][:PICTURED_CLASSES]
        samples = Samples(
            embeddings=evaluation.embedding[kept],
            embedding_labels=labels[kept],
            features=np.asarray(self.frontend.compact(self.source.read(rows[pictured]))),
            feature_labels=labels[pictured],
            channel_names=np.array(self.frontend.channel_names, str),
        )
        run.write_arrays("samples", samples)
        return classification_scores(labels, evaluation.predicted, classes, scores)
