"""Trains a classifier, fits its confidence on validation, and scores it on the test part."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax import frontends, hosts, losses, models, ops
from uatr_jax.confidence import band, calibration, novelty
from uatr_jax.config import Settings
from uatr_jax.console import count, say
from uatr_jax.data import placement, sampling, seen
from uatr_jax.data import source as sources
from uatr_jax.data.features import Features, in_rows_of, layout_of, spread_sample
from uatr_jax.data.splits import Split
from uatr_jax.metrics import classification_scores
from uatr_jax.models.classifier import Classifier, runs_in
from uatr_jax.ops import precision, tuning
from uatr_jax.recipe import refuse_edited_parts
from uatr_jax.runs import RunDir, Samples
from uatr_jax.training import manifest, optimizers, parallel, start
from uatr_jax.training.loop import Loop
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.robustness import Robustness
from uatr_jax.training.state import Evaluation, Weights
from uatr_jax.training.steps import Programs, Steps
from uatr_jax.training.trainer import Trainer, call_shape, device_bytes, steps_per_epoch

EMBEDDINGS_KEPT, PICTURED_CLASSES = 1000, 8
# How many examples stand for a part in what confidence is fitted to.
NOVELTY_SAMPLE, BAND_SAMPLE = 1024, 64
SCORED_PARTS, SCORED_AT_ONCE = ("validation", "test"), 1024


class Classification:
    def __init__(self, settings: Settings, reuse: Reuse) -> None:
        """Refuses what it can before any data are read."""
        parallel.check_batch_size(settings.train.batch_size)
        ops.signature()  # Reads UATR_JAX_KERNELS.
        self.settings, self.frontend = settings, frontends.build(**settings.frontend)
        self.inputs = self.frontend.input_shape(settings.data)
        self.shape = self.frontend.output_shape(self.inputs)
        self.precision, self.reuse = precision.choose(settings.train.precision), reuse
        self.medium, self.reading = self.frontend.medium, self.frontend.reading

    def prepare(self, source: sources.Source, split: Split, run: RunDir) -> seen.Seen | None:
        """Gives what the initial weights have already seen."""
        self.source, self.split, settings = source, split, self.settings
        hosts.from_leader(lambda: refuse_edited_parts(run) if run.has_checkpoint() else None)
        self.network = models.build(
            input_shape=self.shape,
            num_classes=len(source.classes),
            seed=settings.seed,
            **settings.model,
        )
        self._check_precision()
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

    def _check_precision(self) -> None:
        name, wanted = self.settings.model["name"], self.precision
        key = (self.settings.model, self.shape, wanted)
        if not self.reuse("precision", key, lambda: runs_in(self.network, self.shape, wanted)):
            say(f"Most of {name}'s products are in float32 whatever its input, so it runs in that.")
            self.precision = "float32"

    @staticmethod
    def headline(result: Mapping[str, Any]) -> str:
        return "Test accuracy {accuracy:.3f}, macro-F1 {macro_f1:.3f}".format(**result["test"])

    def fit_and_test(self, run: RunDir) -> dict[str, Any]:
        trainer, classes = self._build_trainer(), self.source.classes
        rows = {part: self.split.rows(part) for part in SCORED_PARTS}
        loop = Loop(trainer, rows["validation"], classes, self.settings.train, run)
        manifest.record_attempt(run, self.precision, loop.step, loop.total_steps)
        best, epoch = loop.fit()
        say("Calibrating on validation, then testing and drawing the report.")
        heard = {part: trainer.evaluate(best, own, final=True) for part, own in rows.items()}
        calibrated = calibration.fit(
            heard["validation"].logits, trainer.labels[rows["validation"]], self._scores
        )
        limits = self._fit_limits(trainer, best, heard["validation"].embedding)
        run.write_arrays("confidence", {"calibration": calibrated} | limits)
        run.write_arrays("samples", self._samples(trainer.features, rows["test"], heard["test"]))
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
        robustness = Robustness(trainer, best, self.source, self.frontend, self.settings.train)
        if snrs_db := self.settings.test.snr_db:
            result["noise"] = [robustness.in_noise(snr_db, rows) for snr_db in snrs_db]
        if self.medium == "audio":
            as_recorded = heard["validation"].predicted
            result["responses"] = robustness.to_responses(rows["validation"], as_recorded)
        return result

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        """In blocks of one size, or each fold would compile them again."""
        blocks = logits[in_rows_of(np.arange(len(logits)), SCORED_AT_ONCE)]
        return np.concatenate([self.loss.scores(block) for block in blocks])[: len(logits)]

    def _features(self, programs: Programs) -> Features:
        """On an accelerator the step is compiled first, to learn how much room it leaves."""
        train, read, examples = self.settings.train, self.source.read, len(self.source.examples)
        layout = layout_of(self.frontend, self.inputs, self.precision, parallel.by_example())
        trained = len(self.split.rows("train"))
        call = call_shape(layout.shape, train.batch_size, trained, train.steps_per_call)
        reserved = device_bytes(programs.compile(call), call) if placement.device_limit() else 0
        place = hosts.from_leader(lambda: placement.choose(layout, examples, train, reserved))
        devices = count(jax.device_count(), tuning.current().label)
        say(
            f"{self.settings.model['name']} on {devices} in {self.precision}; "
            f"{placement.describe(place, layout, examples)}."
        )
        if advice := parallel.advice_on_devices(train.batch_size, self.shape):
            say(advice)
        made_from = (read, examples, self.frontend, layout, place, train.deterministic)
        return self.reuse("features", made_from, lambda: Features(*made_from))

    def _build_trainer(self) -> Trainer:
        """Everything that is fitted to data here is fitted to the training part alone."""
        settings, train, rows = self.settings, self.settings.train, self.split.rows("train")
        unfitted = np.ones(self.frontend.scaling_shape(self.inputs), np.float32)
        model = Classifier(self.network, unfitted, unfitted, self.precision, self.frontend.resize)
        optimizer = functools.partial(optimizers.build, settings.optimizer)
        recipe = settings.model_dump(exclude={"seed", "data", "train", "test"})
        modes = (train.frozen, train.deterministic, self.precision)
        programs = self.reuse(
            "programs",
            (recipe, modes, self.inputs, len(self.source.classes)),
            lambda: Programs(model, self.loss, optimizer, settings.augment, train.deterministic),
        )
        features = self._features(programs)
        model.rescale(*features.scaling(rows))
        total_steps = train.epochs * steps_per_epoch(len(rows), train.batch_size)
        return Trainer(
            steps=Steps(programs, model, self.loss.class_counts, total_steps, settings.seed),
            features=features,
            labels=self.source.labels,
            train_rows=rows,
            batch_size=train.batch_size,
            seed=settings.seed,
            steps_per_call=train.steps_per_call,
            weights=sampling.weights(
                self.split.table.loc[rows], train.balance, train.group_balance
            ),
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

    def _samples(
        self, features: Features, rows: np.ndarray, evaluation: Evaluation[np.ndarray]
    ) -> Samples:
        labels = self.source.labels[rows]
        pictured = np.unique(labels, return_index=True)[1][:PICTURED_CLASSES]
        return Samples(
            embeddings=spread_sample(evaluation.embedding, EMBEDDINGS_KEPT),
            embedding_labels=spread_sample(labels, EMBEDDINGS_KEPT),
            features=features.take(rows[pictured]),
            feature_labels=labels[pictured],
            channel_names=np.array(self.frontend.channel_names, str),
        )
