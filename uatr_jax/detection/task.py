"""Detection as a task: boxes around the targets in whole scenes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uatr_jax.detection.settings import LearnedSettings, PsoSettings
from uatr_jax.errors import UatrError
from uatr_jax.task import DETECTION, PSO_DETECTOR, Fitting, Scores, Task

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from uatr_jax.data.dataset import Dataset
    from uatr_jax.detection.prediction import DetectorPredictor
    from uatr_jax.inference.exporting import Exportable
    from uatr_jax.runs import RunDir
    from uatr_jax.training.reuse import Reuse


def _is_pso(config: Mapping[str, Any]) -> bool:
    return config["model"]["name"] == PSO_DETECTOR


class DetectionTask(Task):
    name = DETECTION
    scenes = True

    def settings_for(self, config: Mapping[str, Any]) -> type[PsoSettings | LearnedSettings]:
        return PsoSettings if _is_pso(config) else LearnedSettings

    def fit(self, settings: PsoSettings | LearnedSettings, reuse: "Reuse") -> Fitting:
        if isinstance(settings, PsoSettings):
            from uatr_jax.detection.pso.training import SwarmTraining

            return SwarmTraining(settings)
        from uatr_jax.detection.learned.training import DetectorTraining

        return DetectorTraining(settings, reuse)

    def load(self, run: "RunDir", precision: str | None) -> "DetectorPredictor":
        from uatr_jax.detection.prediction import BoxNamer, DetectorPredictor

        if _is_pso(run.config()):
            from uatr_jax.detection.pso.detector import PsoDetector

            fitted = run.arrays("detector", PsoDetector)
            namer = BoxNamer(kept, precision) if (kept := run.classifier()) else None
            classes = namer.classes if namer else None
            return DetectorPredictor(run, fitted, fitted.least_score, classes, namer)
        from uatr_jax.detection.learned.detector import LearnedDetector

        result = run.finished()
        learned = LearnedDetector.of_run(run, precision)
        return DetectorPredictor(run, learned, result["threshold"], tuple(result["classes"]))

    def exportable(self, run: "RunDir") -> "Exportable":
        if _is_pso(run.config()):
            raise UatrError(
                f"{run.path} holds a detector, which has no network to export. `predict` gives "
                "its boxes, and a run of configs/robust_detector.py can be exported."
            )
        from uatr_jax.detection.learned.restoring import exportable

        return exportable(run)

    def evaluate(
        self,
        predictor: "DetectorPredictor",
        dataset: "Dataset",
        table: "pd.DataFrame",
        new: "np.ndarray",
    ) -> Scores:
        from uatr_jax.detection.scenes import score_scenes

        return score_scenes(predictor.searcher, predictor.least_score, dataset, table, new)

    def figures(self, run: "RunDir", result: Mapping[str, Any]) -> "dict[str, Figure | None]":
        from uatr_jax.detection import figures

        return figures.of_detector(run, result, _is_pso(run.config()))

    def headline(self, test: Mapping[str, Any]) -> str:
        return "F1 {f1:.3f} (precision {precision:.3f}, recall {recall:.3f})".format(**test)
