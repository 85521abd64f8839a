"""A whole run, from a config to a run folder."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import runtime
from uatr_jax import task as tasks
from uatr_jax.config import DataSettings
from uatr_jax.config.data import SPLIT_KEYS
from uatr_jax.data import loading, seen, splits
from uatr_jax.data.dataset import Dataset
from uatr_jax.errors import UatrError, bullets
from uatr_jax.process import hosts
from uatr_jax.process.console import count, say
from uatr_jax.runs import RunDir, identity
from uatr_jax.task import Callback, Fitting, Scores, Task
from uatr_jax.training import manifest
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.workdir import settings_and_folder, split_for


def train_and_evaluate(
    config: ConfigDict | Mapping[str, Any],
    workdir: str | Path | None = None,
    *,
    data: Dataset | None = None,
    callbacks: Iterable[Callback] = (),
) -> dict[str, Any]:
    """Trains a run, tests it once and writes its report. An unfinished run is resumed.

    Args:
        config: the settings, as `load_config` gives them.
        workdir: the run's folder. By default it is one under `runs/` that is named after the config
            and the data, so the same call comes back to it.
        data: a `Dataset.from_arrays`, in place of the files that `config.data` names. The config
            still says how it is split.
        callbacks: functions that are given each epoch's row of `metrics.jsonl`. If one returns
            True, training stops there, and the best epoch so far is tested.

    Returns:
        What the run's `result.json` holds, such as `result["test"]["macro_f1"]`.

    Example:
        >>> vessels = np.arange(200) % 20
        >>> spectra = np.random.default_rng(0).normal(size=(200, 32)) + vessels[:, None] % 2
        >>> data = uatr_jax.Dataset.from_arrays(spectra, vessels % 2, groups=vessels)
        >>> settings = {"frontend.name": "identity", "model.lstm": False, "train.epochs": 3}
        >>> config = uatr_jax.load_config("configs/cnn_lstm.py", settings)
        >>> rows = []
        >>> result = uatr_jax.train_and_evaluate(config, data=data, callbacks=[rows.append])
        >>> len(rows), result["leaks"]
        (3, False)
    """
    functions = list(callbacks) if isinstance(callbacks, Iterable) else [None]
    if not all(map(callable, functions)):
        raise UatrError(
            "callbacks must be a list of functions that each take an epoch's row, such as "
            "callbacks=[on_epoch]."
        )
    return run_experiment(config, workdir, Reuse(), data, functions)


@dataclasses.dataclass
class Experiment:
    """A run whose folder this process holds. It has a `result` once it has finished."""

    task: Task
    fitting: Fitting
    run: RunDir
    dataset: Dataset
    split: splits.Split
    kind_of_split: str
    result: dict[str, Any] | None

    def finish(self, scores: Scores) -> None:
        self.result = _describe(self.kind_of_split, self.dataset, self.split) | scores
        hosts.from_leader(lambda: _write(self.task, self.run, self.result))

    def complete(self, callbacks: Sequence[Callback] = ()) -> dict[str, Any]:
        """Trains and tests it alone, unless it has finished. Then it tells and gives the result."""
        if self.result is None:
            with runtime.explaining_exhausted_memory():
                self.finish(self.fitting.fit_and_test(callbacks))
        assert self.result is not None
        tested = count(self.result["parts"]["test"]["examples"], self.dataset.example)
        headline = self.task.headline(self.result["test"])
        say(f"Test {headline} on {tested} of {_title(self.dataset)}; one run.")
        say(self.split.protocol)
        say(f"Report: {self.run.report}" if hosts.leading() else "Process 0 has the report.")
        return self.result


@runtime.library_call()
def run_experiment(
    config: ConfigDict | Mapping[str, Any],
    workdir: str | Path | None,
    reuse: Reuse,
    given: Dataset | None = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    with opened(config, workdir, reuse, given) as experiment:
        return experiment.complete(callbacks)


@contextlib.contextmanager
def opened(
    config: ConfigDict | Mapping[str, Any],
    workdir: str | Path | None,
    reuse: Reuse,
    given: Dataset | None = None,
) -> Iterator[Experiment]:
    """Checks a run, reads and splits its data, and holds its folder."""
    config = loading.configured(config, given)
    settings, run = settings_and_folder(config, workdir)
    stored_config = settings.model_dump(mode="json")
    hosts.require_same("config", identity(stored_config))
    splits.check_choice(settings.data)
    task = tasks.of_config(stored_config)
    fitting = task.fit(settings, reuse)
    dataset = hosts.on_each(lambda: _load(settings.data, given, fitting, reuse))
    split = split_for(run, dataset, settings.data)
    say(
        split.protocol + bullets([_describe_part(*item, dataset) for item in split.sizes().items()])
    )
    hosts.require_same("data", (dataset.fingerprint, split.fingerprint))
    inherited = fitting.prepare(dataset, split, run)

    with contextlib.ExitStack() as held:
        described = {
            "task": task.name,
            "medium": dataset.medium,
            "input_shape": list(dataset.input_shape),
            **manifest.describe(fitting.precision, dataset, split, stored_config),
            **fitting.described,
        }
        claim = run.claim(stored_config, described, dataset)
        if result := hosts.from_leader(lambda: held.enter_context(claim) or run.result()):
            say("This run has already finished.")
        else:
            run.write_split(split.table)
            if not run.has_checkpoint():
                used = split.table[split.table["part"] != "test"]
                run.write_arrays("seen", seen.record(dataset, used, inherited))
            say(f"Run folder: {run.path}")
        yield Experiment(task, fitting, run, dataset, split, settings.data.split, result or None)


def _title(dataset: Dataset) -> str:
    return "SIMULATED data, a demonstration" if dataset.simulated else dataset.title


def _load(data: DataSettings, given: Dataset | None, fitting: Fitting, reuse: Reuse) -> Dataset:
    dataset = reuse(
        "source",
        (data.model_dump(exclude=SPLIT_KEYS), given, fitting.reading),
        lambda: loading.load_checked(data, fitting.medium, given, **fitting.reading),
    )
    say(f"Data: {_title(dataset)}{bullets(dataset.summary, most=100)}")
    return dataset


def _write(task: Task, run: RunDir, result: Any) -> None:
    from uatr_jax.reporting import run_report  # Slow to import, so not before training.

    run.write_report(run_report.render(task, run, result))
    run.write_result(result)


def _describe(kind: str, dataset: Dataset, split: splits.Split) -> dict[str, Any]:
    return {
        "dataset": dataset.title,
        "simulated": dataset.simulated,
        "split": kind,
        "protocol": split.protocol,
        **split.leakage.as_result(),
        "example": dataset.example,
        "parts": split.sizes(),
        "classes": dataset.classes,
        "multi_label": dataset.multi_label,
    }


def _describe_part(part: str, size: Mapping[str, int], dataset: Dataset) -> str:
    return (
        f"{part}: {count(size['examples'], dataset.example)}, {count(size['groups'], dataset.unit)}"
    )
