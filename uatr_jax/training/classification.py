"""Sets a classifier's run up for the loop, and then has it tested."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax import frontends, losses, models, objectives, ops, optimizers, runtime
from uatr_jax.components.recipe import refuse_edited_parts
from uatr_jax.config import Settings
from uatr_jax.config.data import ARRAYS
from uatr_jax.data import sampling, transforms
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import Features, spread_sample
from uatr_jax.data.seen import Seen
from uatr_jax.data.splits import Split
from uatr_jax.data.transforms import backgrounds
from uatr_jax.inference.scoring import Scoring
from uatr_jax.metrics import classification_scores
from uatr_jax.models.classifier import Classifier, runs_in
from uatr_jax.ops import precision
from uatr_jax.optimizers import schedules
from uatr_jax.process import hosts
from uatr_jax.process.console import count, say
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import Scores
from uatr_jax.training import continuing, frozen, parallel, testing
from uatr_jax.training.batches import Batches
from uatr_jax.training.context import Context
from uatr_jax.training.evaluating import Evaluation, Evaluator, Trained
from uatr_jax.training.inputs import Inputs
from uatr_jax.training.learner import Validation
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.stack import Job
from uatr_jax.training.state import Constants, Weights
from uatr_jax.training.together import NetworkFitting

REFIT_SAMPLE = 512
MOST_INITIAL_STATISTICS = 0.02


def _merit(row: Metrics) -> tuple[float, float]:
    """With several labels it is the ranking that counts, since calibration sets the thresholds."""
    return row.get("validation_mean_ap", row["validation_macro_f1"]), -row["validation_loss"]


def _class_counts(dataset: Dataset, rows: np.ndarray, balance: float) -> tuple[int, ...]:
    """The loss sees classes as often as they are drawn."""
    counts = np.bincount(dataset.labels[rows], minlength=len(dataset.classes))
    if balance:
        drawn = counts ** (1 - balance)
        counts = np.ceil(drawn * counts.sum() / drawn.sum()).astype(int)
    return tuple(counts.tolist())


def _absences_and_presences(labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """`_class_counts` for `[examples, classes]` labels, which are drawn by these `weights`."""
    present = np.round(len(labels) * np.average(labels, axis=0, weights=weights))
    return np.stack([len(labels) - present, present], axis=1).clip(1).astype(int)


def _advice_on_batch_norm(model: Classifier, steps: int) -> str | None:
    """Flax's default momentum suits long runs. Our own layers start faster, and keep none."""
    layers = [layer for _, layer in nnx.iter_modules(model) if isinstance(layer, nnx.BatchNorm)]
    slowest = max((vars(layer).get("momentum", 0.0) for layer in layers), default=0.0)
    if (left := slowest**steps) <= MOST_INITIAL_STATISTICS:
        return None
    return (
        f"After this run's {count(steps, 'step')}, a BatchNorm with momentum={slowest} still holds "
        f"{left:.0%} of its initial statistics, which spoils validation and test. Give it a lower "
        "one, such as momentum=0.9, or train for longer."
    )


def _all_seen(known: Sequence[Seen | None]) -> Seen | None:
    parts = [part for part in known if part is not None]
    return Seen._make(map(np.concatenate, zip(*parts, strict=True))) if parts else None


class Classification(NetworkFitting):
    """Everything that is fitted to data here is fitted to the training set alone."""

    settings: Settings
    loss: losses.Loss

    def __init__(self, settings: Settings, reuse: Reuse) -> None:
        """Refuses what it can before any data are read."""
        parallel.check_batch_size(settings.train.batch_size)
        runtime.hold_for_call(ops.compiling_ahead())  # Reads UATR_JAX_KERNELS.
        self.settings, self.reuse = settings, reuse
        self.frontend = frontends.build(**settings.frontend)
        if settings.data.name != ARRAYS:
            self.frontend.output_shape(self.frontend.input_shape(settings.data))
        self.precision = precision.choose(settings.train.precision)
        self.medium: str = self.frontend.medium
        self.reading = self.frontend.reading
        self.described: dict[str, Any] = {}

    def prepare(self, dataset: Dataset, split: Split, run: RunDir) -> Seen | None:
        """Gives what the initial weights, the backgrounds and any teacher have already seen."""
        self.dataset, self.split, self.run, settings = dataset, split, run, self.settings
        train, rows = settings.train, split.rows("train")
        if has_begun := hosts.from_leader(run.has_checkpoint):
            hosts.from_leader(lambda: refuse_edited_parts(run))
        self.pipeline = transforms.Pipeline(settings.augment, self.frontend, dataset.input_shape)
        self.backgrounds = hosts.on_each(
            lambda: backgrounds.load(settings.augment, self.frontend, dataset, split)
        )
        self.described = {"background_fingerprint": self.backgrounds.fingerprint}
        if hosts.from_leader(run.result):
            return None

        self.model = self._build_model()
        weights_of_rows = sampling.weights(
            split.table.loc[rows], train.balance, train.group_balance
        )
        if dataset.multi_label:
            counts: Any = _absences_and_presences(dataset.labels[rows], weights_of_rows)
        else:
            counts = _class_counts(dataset, rows, train.balance)
        self.loss = losses.build(
            class_counts=counts, multi_label=dataset.multi_label, **settings.loss
        )
        inherited, self.is_scaled = None, False
        if train.start_from and not has_begun:
            inherited, self.is_scaled = continuing.load(self.model, settings, dataset, split)
        context = Context(dataset, split, self.frontend, self.model, settings.seed)
        self.objective = hosts.on_each(
            lambda: objectives.build(settings.objective, context, settings.augment.mixup)
        )
        if settings.optimizer.name not in optimizers.OPTIMIZERS.shipped:
            weights = Weights.of(self.model).with_objective(Weights.of(self.objective))
            optimizers.try_a_step(settings.optimizer, weights.params)
        compact = self.frontend.compact_shape(dataset.input_shape)
        changes_waveforms = self.pipeline.changes_waveforms
        self.inputs = Inputs(dataset, self.frontend, settings, self.precision, changes_waveforms)
        self.stepped, self.transform = self.model, self.pipeline
        shape = dataset.input_shape if changes_waveforms else compact
        self.backbone = frozen.backbone_of(self, compact, split)
        if self.backbone:
            self.stepped, self.transform = self.backbone.head(self.model), self.backbone.as_drawn
            shape, self.stacks = self.backbone.shape, False
        batches = Batches(
            rows=rows,
            labels=dataset.labels,
            groups=context.group_numbers(),
            input_shape=shape,
            batch_size=train.batch_size,
            seed=settings.seed,
            most_steps_per_call=train.steps_per_call,
            weights=weights_of_rows,
        )
        steps = train.epochs * batches.steps_per_epoch
        if not train.start_from and (advice := _advice_on_batch_norm(self.model, steps)):
            say(advice)
        constants = Constants.of(settings.seed, steps, counts, self.backgrounds.recordings)
        self.job = Job(constants, batches, schedules.build(settings.optimizer, steps))
        return _all_seen([inherited, self.backgrounds.seen, *context.seen])

    def _build_model(self) -> Classifier:
        settings, inputs = self.settings, self.dataset.input_shape
        shape, wanted = self.frontend.output_shape(inputs), self.precision
        network = models.build(
            input_shape=shape,
            num_classes=len(self.dataset.classes),
            seed=settings.seed,
            **settings.model,
        )
        key = (settings.model, shape, wanted)
        if not self.reuse("precision", key, lambda: runs_in(network, shape, wanted)):
            name = settings.model["name"]
            say(f"Most of {name}'s products are in float32 whatever its input, so it runs in that.")
            self.precision = "float32"
        self.num_params = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(network, nnx.Param)))
        if settings.train.frozen:
            network.freeze()
        unfitted = np.ones(self.frontend.scaling_shape(inputs), np.float32)
        return Classifier(network, unfitted, unfitted, self.precision, self.frontend.resize)

    def _evaluator(self, of_embeddings: bool) -> Evaluator:
        settings, augment = self.settings, self.settings.augment

        def make() -> Evaluator:
            # As in `predict`, whose scores owe nothing to the sizes of the classes.
            even = dataclasses.replace(self.loss, class_counts=(1,) * len(self.dataset.classes))
            if of_embeddings:
                scoring: Scoring = frozen.HeadScoring(self.stepped, even, augment)
            else:
                scoring = Scoring(self.model, even, augment)
            deterministic = settings.train.deterministic
            return Evaluator(scoring, self.loss, augment.average_views, deterministic)

        key = (self.model_key(), settings.loss)
        return self.reuse("head's evaluator" if of_embeddings else "evaluator", key, make)

    def _scale(self) -> None:
        """A frozen network is shown the same pictures in every fold if they need no scaling."""
        frontend = self.frontend
        if frontend.keeps_its_units or (self.settings.train.frozen and frontend.scales_itself):
            ones = np.ones(self.frontend.scaling_shape(self.dataset.input_shape), np.float32)
            self.model.rescale(0 * ones, ones)
        else:
            self.model.rescale(*self._features.scaling(self.split.rows("train")))

    def adapt_to_inputs(
        self, fed: Features, features: Features, step_bytes: int
    ) -> tuple[Features, Validation]:
        self._features = self._scored = features
        if not self.is_scaled:
            self._scale()
        self._whole = self._shortest = self._evaluator(of_embeddings=False)
        if self.backbone:
            weights = Weights.of(self.model)
            # A run that resumes has its backbone and its scaling only in its checkpoint.
            if hosts.from_leader(self.run.has_checkpoint):
                weights = hosts.from_leader(lambda: self.run.best_weights(weights))
            embeddings = self.backbone.embeddings(weights, features, len(self.dataset.examples))
            fed = self._scored = self.inputs.keep_array(embeddings, step_bytes)
            self._shortest = self._evaluator(of_embeddings=True)
        shown = "mean_ap" if self.dataset.multi_label else "accuracy"
        return fed, Validation(self._validate, _merit, shown, self._refit)

    def _evaluate(
        self, evaluator: Evaluator, weights: Weights, *examples: Any, final: bool = False
    ) -> Evaluation[np.ndarray]:
        counts, batch_size = self.job.constants.class_counts, self.settings.train.batch_size
        return evaluator(
            weights, *examples, class_counts=counts, batch_size=batch_size, final=final
        )

    def _on(
        self, weights: Weights, rows: np.ndarray, final: bool = False
    ) -> Evaluation[np.ndarray]:
        labels = self.dataset.labels
        return self._evaluate(self._shortest, weights, self._scored, rows, labels, final=final)

    @functools.cached_property
    def _validation_rows(self) -> np.ndarray:
        return self.split.rows("validation")

    def _validate(self, weights: Weights) -> Metrics:
        rows, dataset = self._validation_rows, self.dataset
        found = self._on(weights, rows)
        labels, logits = dataset.labels[rows], found.logits
        if dataset.multi_label:
            figures = classification_scores(
                labels, logits > 0, dataset.classes, np.nan_to_num(logits)
            )
        else:
            figures = classification_scores(labels, found.predicted, dataset.classes)
        names = ("accuracy", "macro_f1", "mean_ap")
        shown = {name: figures[name] or 0.0 for name in names if name in figures}
        return {"loss": float(found.loss.mean()), **shown}

    def _refit(self, weights: Weights) -> Weights:
        sample = spread_sample(self.split.rows("train"), REFIT_SAMPLE)
        return self._shortest.refit(weights, self._on(weights, sample).embedding)

    def test(self, weights: Weights) -> Scores:
        say("Calibrating on validation, then testing and drawing the report.")
        trained = Trained(
            self.dataset,
            self.split,
            self.frontend,
            self._features,
            evaluate=functools.partial(self._evaluate, self._whole, weights, final=True),
            on=functools.partial(self._on, weights, final=True),
        )
        return testing.calibrate_and_test(trained, self._whole.scoring, self.settings, self.run)
