"""Classification as a task: a network gives each clip, image or array one class."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uatr_jax.config.classifier import Settings
from uatr_jax.task import CLASSIFICATION, Fitting, Scores, Task

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from uatr_jax.data.dataset import Dataset
    from uatr_jax.inference.classifiers import ClassifierPredictor
    from uatr_jax.inference.exporting import Exportable
    from uatr_jax.runs import RunDir
    from uatr_jax.training.reuse import Reuse


class ClassificationTask(Task):
    name = CLASSIFICATION
    scenes = False

    def settings_for(self, config: Mapping[str, Any]) -> type[Settings]:
        return Settings

    def fit(self, settings: Settings, reuse: "Reuse") -> Fitting:
        from uatr_jax.training.classification import Classification

        return Classification(settings, reuse)

    def load(self, run: "RunDir", precision: str | None) -> "ClassifierPredictor":
        from uatr_jax.inference.classifiers import ClassifierPredictor

        return ClassifierPredictor(run, precision)

    def exportable(self, run: "RunDir") -> "Exportable":
        from uatr_jax.inference.exporting import of_classifier

        return of_classifier(run)

    def evaluate(
        self,
        predictor: "ClassifierPredictor",
        dataset: "Dataset",
        table: "pd.DataFrame",
        new: "np.ndarray",
    ) -> Scores:
        from uatr_jax.inference.class_scores import score_examples

        return score_examples(predictor, dataset, table, new)

    def figures(self, run: "RunDir", result: Mapping[str, Any]) -> "dict[str, Figure | None]":
        from uatr_jax.reporting import figures

        return figures.of_classifier(run, result)

    def headline(self, test: Mapping[str, Any]) -> str:
        if test["confusion"] is None and test["mean_ap"] is not None:
            return "mean average precision {mean_ap:.3f}, macro-F1 {macro_f1:.3f}".format(**test)
        return "accuracy {accuracy:.3f}, macro-F1 {macro_f1:.3f}".format(**test)
