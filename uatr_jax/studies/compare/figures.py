"""The figures of one comparison, each under its file's name and with its caption."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from uatr_jax.detection import scoring
from uatr_jax.detection.figures import boxes
from uatr_jax.detection.samples import SceneSamples
from uatr_jax.errors import UatrError
from uatr_jax.process.console import say
from uatr_jax.reporting import bootstrap, panels, plots, ranking
from uatr_jax.reporting.examples import Examples
from uatr_jax.reporting.figures import tsne
from uatr_jax.runs import Samples
from uatr_jax.studies.compare.collection import Run, Variant
from uatr_jax.studies.compare.rows import Row

Captioned = tuple[str, plots.Figure, str]

# Beside the first variant, so many of the best get figures of their own.
OTHERS_IN_DETAIL = 2


def _headline(run: Run) -> tuple[str, str]:
    if run.multi_label:
        return "mean_ap", "Mean average precision"
    return "f1", "F1" if run.is_detector else "Macro-F1"


def _band(is_drawn: bool, repeats: str) -> str:
    return f" A band is one standard deviation over the {repeats}." * is_drawn


def _training(variants: Sequence[Variant]) -> Iterator[Captioned]:
    histories = {one.name: [run.folder.metrics() for run in one.runs] for one in variants}
    band = _band(any(len(one.runs) > 1 for one in variants), "runs")
    metric, title = "validation_macro_f1", "Validation macro-F1"
    if variants[0].first.is_detector:
        metric, title = "train_loss", "Training loss"
    elif variants[0].first.multi_label:
        metric, title = "validation_mean_ap", "Validation mean average precision"
    curves = {name: plots.by_epoch(own, metric) for name, own in histories.items()}
    yield "curves", plots.bands(curves, "Epoch", title), f"{title} by epoch.{band}"
    if len(variants) == 1 and not variants[0].first.is_detector:
        loss = plots.training_and_validation(histories[variants[0].name], "loss", "Loss")
        yield "loss", loss, f"The loss by epoch.{band}"


def _detector_precision(run: Run) -> np.ndarray:
    table = run.candidates
    scores, hits = table["score"].to_numpy(float), table["correct"].to_numpy() == "True"
    curve = scoring.curve(scores, hits, run.result["test"]["targets"])
    return ranking.precision_on_grid(curve.recall, curve.precision)


def _of_detectors(variants: Sequence[Variant]) -> Iterator[Captioned]:
    if variants[0].first.part == "test":  # No candidates are kept from validation.
        curves = {one.name: np.array(list(map(_detector_precision, one.runs))) for one in variants}
        band = _band(any(len(one.runs) > 1 for one in variants), "runs")
        caption = f"Precision against recall, for targets of any class.{band}"
        yield "precision-recall", plots.precision_recall(curves), caption


def _over_classes(variants: Sequence[Variant]) -> Iterator[Captioned]:
    rocs, precisions = {}, {}
    for one in variants:
        means = bootstrap.mean(np.array([own.curves for own in one.rankings.values()]), 2)
        rocs[one.name], precisions[one.name] = means.swapaxes(0, 1)
    how = "curves, as means over the classes."
    how += _band(any(len(one.draws) > 1 for one in variants), "draws of the split")
    yield "roc", plots.roc(rocs), f"ROC {how}"
    yield "precision-recall", plots.precision_recall(precisions), f"Precision-recall {how}"


def _of_each_class(variant: Variant) -> Iterator[Captioned]:
    run, draws = variant.first, list(variant.rankings.values())
    if not run.multi_label:
        table = pd.concat(variant.predictions.values(), ignore_index=True)
        counts = pd.crosstab(table["label"], table["predicted"])
        counts = counts.reindex(index=run.classes, columns=run.classes, fill_value=0)
        caption = f"The confusion matrix of {variant.name}, pooled over its runs."
        yield "confusion", plots.confusion(counts.to_numpy(), run.classes), caption
    band = _band(len(draws) > 1, "draws of the split")
    kinds = {"roc": "ROC", "precision-recall": "precision-recall"}
    for name, figure in plots.of_each_class(draws, run.classes).items():
        yield name, figure, f"The {kinds[name]} curve of each class, for {variant.name}.{band}"


def _of_examples(run: Run) -> Iterator[Captioned]:
    """What a run's own page shows of its test set, for print."""
    if run.is_detector:
        scenes = boxes(run.folder.arrays("samples", SceneSamples))
        yield "boxes", scenes, "Test scenes, up to half of them chosen for a miss or a false box."
        return
    if figure := tsne(run.folder.arrays("samples", Samples), run.classes):
        yield "tsne", figure, "A t-SNE of the test embeddings, by true class."
    examples = Examples(run.folder, run.result)
    caption = "The features of one test example of each class."
    yield "features", panels.as_figure(examples.of_each_class()), caption
    if worst := [(one.verdict, one.panels) for one in examples.worst()]:
        caption = (
            "The worst errors, or the closest calls if there were none. In a saliency map, red "
            "spoke for the class at issue, and blue against it."
        )
        yield "errors", panels.as_figure(worst), caption


def figures(
    variants: Sequence[Variant], rows: Sequence[Row], noisy: Mapping[str, plots.Repeats]
) -> Iterator[Captioned]:
    """`noisy` has each variant's accuracies by signal-to-noise ratio."""
    key, title = _headline(variants[0].first)
    caption = f"{title}, with its 95% interval where there are enough groups."
    yield "scores", plots.intervals(rows, key, title), caption
    yield from _training(variants)
    if any(own.size for own in noisy.values()):
        band = _band(any(len(one.draws) > 1 for one in variants), "draws of the split")
        figure = plots.bands(noisy, "Signal-to-noise ratio (dB)", "Accuracy")
        yield "noise", figure, f"Accuracy in white noise.{band}"
    if variants[0].first.is_detector:
        yield from _of_detectors(variants)
    elif len(variants) == 1:
        yield from _of_each_class(variants[0])
    else:
        yield from _over_classes(variants)
        others = sorted(range(1, len(rows)), key=lambda place: -rows[place][key])
        for place in [0, *sorted(others[:OTHERS_IN_DETAIL])]:
            for name, figure, caption in _of_each_class(variants[place]):
                yield f"{name}-row{place + 1}", figure, caption
    run, *more = (run for one in variants for run in one.runs)
    if not more and run.part == "test" and run.folder.has_arrays("samples"):
        try:
            yield from _of_examples(run)
        except UatrError as error:
            say(f"The pictures of test examples are left out: {error}")
