"""Sets a classifier's run up for the loop, and then has it tested."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax import frontends, losses, models, objectives, ops, optimizers
from uatr_jax.config import Settings
from uatr_jax.config.data import ARRAYS
from uatr_jax.data import placement, sampling, transforms
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import Features, layout_of, spread_sample
from uatr_jax.data.seen import Seen
from uatr_jax.data.splits import Split
from uatr_jax.data.transforms import backgrounds
from uatr_jax.inference.scoring import Scoring
from uatr_jax.metrics import classification_scores
from uatr_jax.models.classifier import Classifier, runs_in
from uatr_jax.ops import precision, tuning
from uatr_jax.optimizers import schedules
from uatr_jax.parts.recipe import refuse_edited_parts
from uatr_jax.process import hosts
from uatr_jax.process.console import count, say
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import Callback
from uatr_jax.training import continuing, loop, parallel, testing
from uatr_jax.training.batches import Batches
from uatr_jax.training.context import Context
from uatr_jax.training.evaluating import Evaluate, Evaluator, Trained
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.state import Constants, Weights
from uatr_jax.training.step import Step

REFIT_SAMPLE = 512
MOST_INITIAL_STATISTICS = 0.02


def _merit(row: Metrics) -> tuple[float, float]:
    return row["validation_macro_f1"], -row["validation_loss"]


def _class_counts(dataset: Dataset, rows: np.ndarray, balance: float) -> tuple[int, ...]:
    """The loss sees classes as often as they are drawn."""
    counts = np.bincount(dataset.labels[rows], minlength=len(dataset.classes))
    if balance:
        drawn = counts ** (1 - balance)
        counts = np.ceil(drawn * counts.sum() / drawn.sum()).astype(int)
    return tuple(counts.tolist())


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


def _together(known: Sequence[Seen | None]) -> Seen | None:
    parts = [part for part in known if part is not None]
    return Seen._make(map(np.concatenate, zip(*parts, strict=True))) if parts else None


class Classification:
    """Everything that is fitted to data here is fitted to the training part alone."""

    def __init__(self, settings: Settings, reuse: Reuse) -> None:
        """Refuses what it can before any data are read."""
        parallel.check_batch_size(settings.train.batch_size)
        ops.signature()  # Reads UATR_JAX_KERNELS.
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
        self.dataset, self.split, settings = dataset, split, self.settings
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
        self.loss = losses.build(
            class_counts=_class_counts(dataset, rows, train.balance), **settings.loss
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
        self.batches = Batches(
            rows=rows,
            labels=dataset.labels,
            groups=context.group_numbers(),
            input_shape=dataset.input_shape if self.pipeline.changes_waveforms else compact,
            batch_size=train.batch_size,
            seed=settings.seed,
            most_steps_per_call=train.steps_per_call,
            weights=sampling.weights(split.table.loc[rows], train.balance, train.group_balance),
        )
        self.total_steps = train.epochs * self.batches.steps_per_epoch
        if not train.start_from and (advice := _advice_on_batch_norm(self.model, self.total_steps)):
            say(advice)
        self.rates = schedules.build(settings.optimizer, self.total_steps)
        return _together([inherited, self.backgrounds.seen, *context.seen])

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

    def _programs(self) -> tuple[Step, Evaluator]:
        settings, deterministic = self.settings, self.settings.train.deterministic

        def make() -> tuple[Step, Evaluator]:
            optimizer = optimizers.build(settings.optimizer)
            # As in `predict`, whose scores owe nothing to the sizes of the classes.
            even = dataclasses.replace(self.loss, class_counts=(1,) * len(self.dataset.classes))
            scoring = Scoring(self.model, even, settings.augment)
            return (
                Step(
                    self.model, self.objective, optimizer, self.loss, self.pipeline, deterministic
                ),
                Evaluator(scoring, self.loss, settings.augment.average_views, deterministic),
            )

        recipe = settings.model_dump(exclude={"seed", "data", "train", "test"})
        modes = (settings.train.frozen, deterministic, self.precision)
        sizes = (self.dataset.input_shape, len(self.dataset.classes))
        objective = nnx.graphdef(self.objective)
        return self.reuse("programs", (recipe, modes, sizes, objective), make)

    def _keep_inputs(self, step_bytes: int) -> tuple[Features, Features]:
        """What the step is fed, and the clean features. Waveform transforms make them differ."""
        train, dataset, sharding = self.settings.train, self.dataset, parallel.by_example()
        examples = len(dataset.examples)
        wanted: dict[str, frontends.FrontEnd | None] = {"features": self.frontend}
        if self.pipeline.changes_waveforms:  # First, since every step reads them.
            wanted = {"waveforms": None, **wanted}
        layouts = [
            layout_of(frontend, dataset.input_shape, self.precision, sharding)
            for frontend in wanted.values()
        ]
        places = hosts.from_leader(lambda: placement.choose(layouts, examples, train, step_bytes))
        devices = count(jax.device_count(), tuning.current().label)
        where = "; ".join(
            placement.describe(what, place, layout, examples)
            for what, place, layout in zip(wanted, places, layouts, strict=True)
        )
        say(f"{self.settings.model['name']} on {devices} in {self.precision}; {where}.")
        shape = self.frontend.output_shape(dataset.input_shape)
        if advice := parallel.advice_on_devices(train.batch_size, shape):
            say(advice)
        if "waveforms" not in wanted:
            self.reuse("waveforms", None, lambda: None)  # Frees those of an earlier run.
        kept = []
        for (what, frontend), place, layout in zip(wanted.items(), places, layouts, strict=True):
            made_from = (dataset.read, examples, frontend, layout, place, train.deterministic)
            kept.append(self.reuse(what, made_from, functools.partial(Features, *made_from)))
        return kept[0], kept[-1]

    def _validation(
        self, evaluator: Evaluator, evaluate: Evaluate, features: Features
    ) -> loop.Validation:
        rows, labels = self.split.rows("validation"), self.dataset.labels

        def scores(weights: Weights) -> Metrics:
            found = evaluate(weights, features, rows, labels)
            figures = classification_scores(labels[rows], found.predicted, self.dataset.classes)
            shown = {name: figures[name] for name in ("accuracy", "macro_f1")}
            return {"loss": float(found.loss.mean()), **shown}

        def refit(weights: Weights) -> Weights:
            sample = spread_sample(self.split.rows("train"), REFIT_SAMPLE)
            return evaluator.refit(weights, evaluate(weights, features, sample, labels).embedding)

        return loop.Validation(scores, _merit, "accuracy", refit)

    def fit_and_test(self, run: RunDir, callbacks: Sequence[Callback] = ()) -> dict[str, Any]:
        settings, train = self.settings, self.settings.train
        step, evaluator = self._programs()
        state = step.first_state(self.model, self.objective)
        constants = parallel.replicate(
            Constants.of(
                settings.seed, self.total_steps, self.loss.class_counts, self.backgrounds.recordings
            )
        )
        step_bytes = 0
        if placement.device_limit():  # The step is compiled first, to learn what room it leaves.
            compiled = step.compile(state, self.batches.outline(), constants)
            step_bytes = self.batches.device_bytes(compiled)
        inputs, features = self._keep_inputs(step_bytes)
        if not self.is_scaled:
            self.model.rescale(*features.scaling(self.split.rows("train")))
            weights = Weights.of(self.model).with_objective(state.weights.of_objective)
            state = state._replace(weights=weights)

        job = loop.Job(step, constants, self.batches, inputs, self.rates)
        evaluate = functools.partial(
            evaluator, class_counts=constants.class_counts, batch_size=train.batch_size
        )
        validation = self._validation(evaluator, evaluate, features)
        best, done = loop.fit(job, state, validation, train, run, callbacks)

        say("Calibrating on validation, then testing and drawing the report.")
        outputs = functools.partial(evaluate, best, final=True)
        trained = Trained(self.dataset, self.split, self.frontend, features, outputs)
        result = {"num_params": self.num_params, "best_epoch": done.best_epoch}
        if done.stopped:
            result["epochs_trained"] = done.epochs
        return result | testing.calibrate_and_test(trained, evaluator.scoring, settings, run)
