"""Detection as a task: boxes around the targets in whole scenes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uatr_jax.detection.settings import DetectorSettings
from uatr_jax.task import DETECTION, Fitting, Scores, Task

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from uatr_jax.data.dataset import Dataset
    from uatr_jax.detection.prediction import DetectorPredictor
    from uatr_jax.runs import RunDir
    from uatr_jax.training.reuse import Reuse


class DetectionTask(Task):
    name = DETECTION
    settings = DetectorSettings
    scenes = True

    def fit(self, settings: DetectorSettings, reuse: "Reuse") -> Fitting:
        from uatr_jax.detection.training import SwarmTraining

        return SwarmTraining(settings)

    def load(self, run: "RunDir") -> "DetectorPredictor":
        from uatr_jax.detection.prediction import DetectorPredictor

        return DetectorPredictor(run)

    def evaluate(
        self,
        predictor: "DetectorPredictor",
        dataset: "Dataset",
        table: "pd.DataFrame",
        new: "np.ndarray",
    ) -> Scores:
        from uatr_jax.detection.scenes import score_scenes

        return score_scenes(predictor, dataset, table, new)

    def figures(self, run: "RunDir", result: Mapping[str, Any]) -> "dict[str, Figure | None]":
        from uatr_jax.detection import figures

        return dict(figures.of_detector(run, result))

    def headline(self, test: Mapping[str, Any]) -> str:
        return "F1 {f1:.3f} (precision {precision:.3f}, recall {recall:.3f})".format(**test)
