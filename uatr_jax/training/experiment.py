"""A whole run, from a config to a run folder."""

import functools
import importlib.metadata
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from uatr_jax import frontends, losses, models, runtime
from uatr_jax.config import Settings
from uatr_jax.console import count, say
from uatr_jax.data import source as sources
from uatr_jax.data import splits
from uatr_jax.data.features import Features, memory_budget, spread_sample
from uatr_jax.errors import bullets
from uatr_jax.metrics import classification_scores
from uatr_jax.models.classifier import Classifier
from uatr_jax.runs import RunDir, Samples
from uatr_jax.training import optimizers, parallel
from uatr_jax.training.loop import Loop
from uatr_jax.training.recipe import default_workdir, resolve
from uatr_jax.training.state import Weights
from uatr_jax.training.steps import Steps
from uatr_jax.training.trainer import Trainer, steps_per_epoch

LIBRARIES = (
    *("uatr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint"),
    *("tensorflow-datasets", "librosa", "numpy", "soundfile", "soxr"),
)
EMBEDDINGS_KEPT = 1000
PICTURED_CLASSES = 8


def train_and_evaluate(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None = None
) -> dict[str, Any]:
    """Trains, or resumes, the run in `workdir`, and returns what its `result.json` holds."""
    settings = resolve(config)
    stored_config = settings.model_dump(mode="json")
    run = RunDir(workdir or default_workdir(settings))
    run.check(stored_config)
    splits.check_choice(settings.data)
    runtime.reuse_freed_memory()
    runtime.cache_compilations()
    parallel.check_batch_size(settings.train.batch_size)
    frontend = frontends.build(**settings.frontend)
    shape = frontend.output_shape(frontend.input_shape(settings.data))

    source = sources.load(settings.data, frontend.medium, **frontend.reading)
    sources.require_classes(source)
    title = "SIMULATED data, a demonstration" if source.simulated else source.name
    say(f"Data: {title}{bullets(source.summary, most=100)}")
    split = splits.make(source, settings.data)
    say(split.protocol + bullets([_describe_part(*item, source) for item in split.sizes().items()]))
    network = models.build(
        input_shape=shape, num_classes=len(source.classes), seed=settings.seed, **settings.model
    )

    with run.claim(stored_config, _manifest(settings, source, split)):
        if result := run.result():
            say("This run has already finished.")
        else:
            with runtime.explaining_exhausted_memory():
                result = _train_and_test(settings, source, split, frontend, network, run)
            from uatr_jax.reporting import run_report  # Slow to import, so not before training.

            run.write_report(run_report.render(run, result))
            run.write_result(result)
    test = result["test"]
    say(
        f"Test accuracy {test['accuracy']:.3f}, macro-F1 {test['macro_f1']:.3f} on "
        f"{count(test['examples'], source.example)} of {title}; one run, epoch {result['best_epoch']}.\n"
        f"{result['protocol']}\nReport: {run.report}"
    )
    return result


def _train_and_test(
    settings: Settings,
    source: sources.Source,
    split: splits.Split,
    frontend: frontends.FrontEnd,
    network: models.Network,
    run: RunDir,
) -> dict[str, Any]:
    run.write_split(split.table)
    say(f"Run folder: {run.path}")
    trainer = _build_trainer(settings, source, split.rows("train"), frontend, network)
    loop = Loop(trainer, split.rows("validation"), source.classes, settings.train, run)
    best, chosen = loop.fit()
    return {
        "dataset": source.name,
        "simulated": source.simulated,
        "split": settings.data.split,
        "protocol": split.protocol,
        "leaks": split.leaks,
        "example": source.example,
        "parts": split.sizes(),
        "classes": source.classes,
        "num_params": sum(leaf.size for leaf in jax.tree.leaves(best.params)),
        "best_epoch": chosen["epoch"],
        "validation": {key: chosen[f"validation_{key}"] for key in ("accuracy", "macro_f1")},
        "test": _test(trainer, best, source, split, frontend, run),
    }


def _describe_part(part: str, size: Mapping[str, int], source: sources.Source) -> str:
    return (
        f"{part}: {count(size['examples'], source.example)}, {count(size['groups'], source.unit)}"
    )


def _manifest(settings: Settings, source: sources.Source, split: splits.Split) -> dict[str, Any]:
    installed = {
        name: package.version
        for name in LIBRARIES
        for package in importlib.metadata.distributions(name=name)
    }
    return {
        "versions": {"python": platform.python_version(), **installed},
        "devices": [device.device_kind for device in jax.devices()],
        "precision": runtime.choose_precision(settings.train.precision),
        "simulated": source.simulated,
        "classes": source.classes,
        "data_fingerprint": source.fingerprint,
        "split_fingerprint": split.fingerprint,
        "data_summary": source.summary,
    }


def _build_trainer(
    settings: Settings,
    source: sources.Source,
    train_rows: np.ndarray,
    frontend: frontends.FrontEnd,
    network: models.Network,
) -> Trainer:
    """Everything that is fitted to data here is fitted to `train_rows` alone."""
    train, labels = settings.train, source.labels
    budget = memory_budget(train.feature_memory_gb)
    features = Features(source.read, len(labels), frontend, parallel.by_example(), budget)
    precision = runtime.choose_precision(train.precision)
    devices = count(jax.device_count(), jax.default_backend().upper())
    say(
        f"{settings.model['name']} on {devices} in "
        f"{precision}; features are {'kept in memory' if features.resident else 'streamed'}."
    )
    model = Classifier(network, *features.scaling(train_rows), precision, frontend.resize)
    counts = np.bincount(labels[train_rows], minlength=len(source.classes))
    loss = losses.build(class_counts=tuple(counts.tolist()), **settings.loss)
    total_steps = train.epochs * steps_per_epoch(len(train_rows), train.batch_size)
    optimizer = functools.partial(optimizers.build, settings.optimizer)
    steps = Steps(model, loss, optimizer, total_steps, settings.seed, settings.augment)
    return Trainer(
        steps, features, labels, train_rows, train.batch_size, settings.seed, train.steps_per_call
    )


def _test(
    trainer: Trainer,
    weights: Weights,
    source: sources.Source,
    split: splits.Split,
    frontend: frontends.FrontEnd,
    run: RunDir,
) -> dict[str, Any]:
    rows = split.rows("test")
    labels = trainer.labels[rows]
    evaluation = trainer.evaluate(weights, rows)
    table = split.table.loc[rows].assign(predicted=np.array(source.classes)[evaluation.predicted])
    run.write_predictions(table, source.classes, evaluation.scores)
    kept = spread_sample(np.arange(len(rows)), EMBEDDINGS_KEPT)
    pictured = np.unique(labels, return_index=True)[1][:PICTURED_CLASSES]
    run.write_samples(
        Samples(
            embeddings=evaluation.embedding[kept],
            embedding_labels=labels[kept],
            features=np.asarray(frontend.compact(source.read(rows[pictured]))),
            feature_labels=labels[pictured],
            channel_names=np.array(frontend.channel_names, str),
        )
    )
    return classification_scores(labels, evaluation.predicted, source.classes, evaluation.scores)
