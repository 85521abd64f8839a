"""Trains a classifier, fits its confidence on validation, and scores it on the test part."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax import frontends, hosts, losses, models, runtime
from uatr_jax.confidence import band, calibration, novelty
from uatr_jax.config import Settings
from uatr_jax.console import count, say
from uatr_jax.data import sampling, seen
from uatr_jax.data import source as sources
from uatr_jax.data.features import Features, in_rows_of, memory_budget, spread_sample
from uatr_jax.data.noise import with_noise
from uatr_jax.data.splits import Split
from uatr_jax.metrics import classification_scores
from uatr_jax.models.classifier import Classifier
from uatr_jax.runs import RunDir, Samples
from uatr_jax.training import optimizers, parallel, start
from uatr_jax.training.loop import Loop
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.state import Evaluation, Weights
from uatr_jax.training.steps import Programs, Steps
from uatr_jax.training.trainer import Trainer, steps_per_epoch

EMBEDDINGS_KEPT, PICTURED_CLASSES = 1000, 8
# How many examples stand for a part in what confidence is fitted to.
NOVELTY_SAMPLE, BAND_SAMPLE = 1024, 64
SCORED_PARTS, SCORED_AT_ONCE = ("validation", "test"), 1024


class Classification:
    def __init__(self, settings: Settings, reuse: Reuse) -> None:
        """Refuses what it can before any data are read."""
        parallel.check_batch_size(settings.train.batch_size)
        self.settings, self.frontend = settings, frontends.build(**settings.frontend)
        self.shape = self.frontend.output_shape(self.frontend.input_shape(settings.data))
        self.precision, self.reuse = runtime.choose_precision(settings.train.precision), reuse
        self.medium, self.reading = self.frontend.medium, self.frontend.reading

    def prepare(self, source: sources.Source, split: Split, run: RunDir) -> seen.Seen | None:
        """Gives what the initial weights have already seen."""
        self.source, self.split, settings = source, split, self.settings
        self.network = models.build(
            input_shape=self.shape,
            num_classes=len(source.classes),
            seed=settings.seed,
            **settings.model,
        )
        self.num_params = sum(
            leaf.size for leaf in jax.tree.leaves(nnx.state(self.network, nnx.Param))
        )
        if settings.train.frozen:
            self.network.freeze()
        counts = np.bincount(source.labels[split.rows("train")], minlength=len(source.classes))
        if settings.train.balance:  # The loss sees classes as often as they are drawn.
            drawn = counts ** (1 - settings.train.balance)
            counts = np.ceil(drawn * counts.sum() / drawn.sum()).astype(int)
        self.loss = losses.build(class_counts=tuple(counts.tolist()), **settings.loss)
        if not settings.train.start_from or hosts.from_leader(run.has_checkpoint):
            return None

        def load() -> tuple[seen.Seen | None, list[np.ndarray]]:
            known = start.load(self.network, settings.train.start_from, source, split)
            return known, jax.device_get(jax.tree.leaves(nnx.state(self.network)))

        known, arrays = hosts.from_leader(load)
        structure = jax.tree.structure(nnx.state(self.network))
        nnx.update(self.network, jax.tree.unflatten(structure, jax.device_put(arrays)))
        return known

    @staticmethod
    def headline(result: Mapping[str, Any]) -> str:
        return "Test accuracy {accuracy:.3f}, macro-F1 {macro_f1:.3f}".format(**result["test"])

    def fit_and_test(self, run: RunDir) -> dict[str, Any]:
        trainer, classes = self._build_trainer(), self.source.classes
        rows = {part: self.split.rows(part) for part in SCORED_PARTS}
        best, epoch = Loop(trainer, rows["validation"], classes, self.settings.train, run).fit()
        heard = {part: trainer.evaluate(best, own, final=True) for part, own in rows.items()}
        calibrated = calibration.fit(
            heard["validation"].logits, trainer.labels[rows["validation"]], self._scores
        )
        limits = self._fit_limits(trainer, best, heard["validation"].embedding)
        run.write_arrays("confidence", {"calibration": calibrated} | limits)
        run.write_arrays("samples", self._samples(rows["test"], heard["test"]))
        result: dict[str, Any] = {
            "num_params": self.num_params,
            "best_epoch": epoch,
        }
        for part, own in rows.items():
            scores = self._scores(calibrated(heard[part].logits))
            predicted = heard[part].predicted
            table = self.split.table.loc[own].assign(predicted=np.array(classes)[predicted])
            run.write_predictions(part, table, classes, scores)
            result[part] = classification_scores(trainer.labels[own], predicted, classes, scores)
        for snr_db in self.settings.test.snr_db:
            result.setdefault("noise", []).append(self._in_noise(trainer, best, snr_db))
        return result

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        """In blocks of one size, or each fold would compile them again."""
        blocks = logits[in_rows_of(np.arange(len(logits)), SCORED_AT_ONCE)]
        return np.concatenate([self.loss.scores(block) for block in blocks])[: len(logits)]

    def _features(self, read: Any, budget_bytes: float) -> Features:
        examples = len(self.source.examples)
        return Features(read, examples, self.frontend, parallel.by_example(), budget_bytes)

    def _build_trainer(self) -> Trainer:
        """Everything that is fitted to data here is fitted to the training part alone."""
        settings, train, rows = self.settings, self.settings.train, self.split.rows("train")
        read, budget = self.source.read, memory_budget(train.feature_memory_gb)
        features = self.reuse(
            "features", (read, self.frontend, budget), lambda: self._features(read, budget)
        )
        devices = count(jax.device_count(), jax.default_backend().upper())
        kept = "kept in memory" if features.resident else "streamed"
        say(f"{settings.model['name']} on {devices} in {self.precision}; features are {kept}.")
        model = Classifier(
            self.network, *features.scaling(rows), self.precision, self.frontend.resize
        )
        optimizer = functools.partial(optimizers.build, settings.optimizer)
        recipe = settings.model_dump(exclude={"seed", "data", "train", "test"})
        programs = self.reuse(
            "programs",
            (recipe, train.frozen, self.precision, self.shape, len(self.source.classes)),
            lambda: Programs(model, self.loss, optimizer, settings.augment),
        )
        total_steps = train.epochs * steps_per_epoch(len(rows), train.batch_size)
        return Trainer(
            Steps(programs, model, self.loss.class_counts, total_steps, settings.seed),
            *(features, self.source.labels, rows, train.batch_size, settings.seed),
            train.steps_per_call,
            sampling.weights(self.split.table.loc[rows], train.balance, train.group_balance),
        )

    def _fit_limits(
        self, trainer: Trainer, weights: Weights, embeddings: np.ndarray
    ) -> dict[str, Any]:
        """What `predict` needs to tell input that the run cannot speak for.

        `embeddings` are those of the validation part.
        """
        train, validation = (
            spread_sample(self.split.rows(part), NOVELTY_SAMPLE) for part in ("train", "validation")
        )
        groups = self.split.table["group"][train].to_numpy(str)
        summarise = functools.partial(trainer.features.map, novelty.summarise, self.medium)
        limits: dict[str, Any] = {
            "inputs": novelty.fit(summarise(train), groups, summarise(validation)),
            "embeddings": novelty.fit(
                trainer.evaluate(weights, train, final=True).embedding,
                groups,
                spread_sample(embeddings, NOVELTY_SAMPLE),
            ),
        }
        if isinstance(self.frontend, frontends.AudioFrontEnd):
            trained = set(self.split.table["source"][self.split.rows("train")])
            entries = [e for e in self.source.builder.entries if e.recording.source in trained]
            top_hz = min(self.frontend.top_hz, *(entry.facts.sample_rate / 2 for entry in entries))
            clips = self.source.read(spread_sample(train, BAND_SAMPLE))
            limits["band"] = band.fit(clips, self.frontend.sample_rate, top_hz)
        return limits

    def _samples(self, rows: np.ndarray, evaluation: Evaluation[np.ndarray]) -> Samples:
        labels = self.source.labels[rows]
        pictured = np.unique(labels, return_index=True)[1][:PICTURED_CLASSES]
        return Samples(
            embeddings=spread_sample(evaluation.embedding, EMBEDDINGS_KEPT),
            embedding_labels=spread_sample(labels, EMBEDDINGS_KEPT),
            features=np.asarray(self.frontend.compact(self.source.read(rows[pictured]))),
            feature_labels=labels[pictured],
            channel_names=np.array(self.frontend.channel_names, str),
        )

    def _in_noise(self, trainer: Trainer, weights: Weights, snr_db: float) -> dict[str, Any]:
        features = self._features(with_noise(self.source.read, snr_db), 0)
        noisy, figures = dataclasses.replace(trainer, features=features), {}
        for part in SCORED_PARTS:
            rows = self.split.rows(part)
            predicted = noisy.evaluate(weights, rows, final=True).predicted
            scores = classification_scores(trainer.labels[rows], predicted, self.source.classes)
            figures[part] = {key: scores[key] for key in ("accuracy", "macro_f1", "confusion")}
        return {"snr_db": snr_db, **figures}
