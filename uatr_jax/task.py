"""What the commands ask of a kind of run. A run's manifest names its task."""

import abc
import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from uatr_jax.errors import UatrError, unknown_choice

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from uatr_jax.config.tasks import RunSettings
    from uatr_jax.data.dataset import Dataset
    from uatr_jax.data.seen import Seen
    from uatr_jax.data.splits import Split
    from uatr_jax.inference.exporting import Exportable
    from uatr_jax.inference.findings import Predictor
    from uatr_jax.runs import RunDir
    from uatr_jax.training.reuse import Reuse

Scores = dict[str, Any]
Callback = Callable[[dict[str, float]], bool | None]
"""Is given each epoch's row of `metrics.jsonl`, and may return True to stop the training."""

CLASSIFICATION = "classification"
DETECTION = "detection"

# Tasks plug in by name, so the layers below them know this contract and nothing else.
_TASKS = {
    CLASSIFICATION: "uatr_jax.training.task:ClassificationTask",
    DETECTION: "uatr_jax.detection.task:DetectionTask",
}
PSO_DETECTOR, LEARNED_DETECTOR = "pso_detector", "robust_detector"


class Fitting(Protocol):
    """One run on its way. Making it refuses what can be refused before any data are read."""

    medium: str
    reading: dict[str, Any]
    """How the data are to be read: options of a dataset's builder."""
    precision: str
    described: dict[str, Any]
    """What `prepare` found for the manifest."""

    def prepare(self, dataset: "Dataset", split: "Split", run: "RunDir") -> "Seen | None":
        """Writes nothing. Gives what a run that this one builds on has already seen."""

    def fit_and_test(self, callbacks: Sequence[Callback]) -> Scores:
        """Fills the run's folder, and gives the task's own part of `result.json`."""


class Task(abc.ABC):
    """Its module must be quick to import: each method imports what it alone needs."""

    name: ClassVar[str]
    scenes: ClassVar[bool]
    """Whether an example is a whole scene with its boxes, and not one labelled thing."""

    @abc.abstractmethod
    def settings_for(self, config: Mapping[str, Any]) -> "type[RunSettings]":
        """What a config of this task is checked against."""

    @abc.abstractmethod
    def fit(self, settings: Any, reuse: "Reuse") -> Fitting:
        """Begins a run with these `settings`."""

    @abc.abstractmethod
    def load(self, run: "RunDir", precision: str | None) -> "Predictor":
        """A finished run, ready for new input. Without a `precision` its network has its own."""

    @abc.abstractmethod
    def exportable(self, run: "RunDir") -> "Exportable":
        """A finished run, as its ONNX file is to have it."""

    @abc.abstractmethod
    def evaluate(
        self, predictor: Any, dataset: "Dataset", table: "pd.DataFrame", new: "np.ndarray"
    ) -> Scores:
        """The figures of `table`'s examples as `test`, and of the `new` as `without_overlap`."""

    @abc.abstractmethod
    def figures(self, run: "RunDir", result: Mapping[str, Any]) -> "dict[str, Figure | None]":
        """The pictures for the template `NAME_report.html`."""

    @abc.abstractmethod
    def headline(self, test: Mapping[str, Any]) -> str:
        """The main figures of a test set, in a few words."""


@functools.cache
def named(name: str) -> Task:
    if name not in _TASKS:
        raise UatrError(unknown_choice("task", name, _TASKS))
    return pkgutil.resolve_name(_TASKS[name])()


def of_config(config: Mapping[str, Any]) -> Task:
    model = config.get("model")
    detects = isinstance(model, Mapping) and model.get("name") in (PSO_DETECTOR, LEARNED_DETECTOR)
    return named(DETECTION if detects else CLASSIFICATION)
