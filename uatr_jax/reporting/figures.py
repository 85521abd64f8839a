"""The plots in a classifier's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from uatr_jax.process import side_effects
from uatr_jax.reporting import plots
from uatr_jax.reporting.ranking import Ranking
from uatr_jax.runs import RunDir, Samples

with side_effects.undone():
    from sklearn.manifold import TSNE
    from threadpoolctl import ThreadpoolController

FEWEST_FOR_TSNE = 4
_THREAD_POOLS = ThreadpoolController()  # Finding them is slow, so it is done once.


def of_classifier(run: RunDir, result: Mapping[str, Any]) -> dict[str, Figure | None]:
    classes, multi_label = result["classes"], result.get("multi_label", False)
    score = ("mean_ap", "Mean average precision") if multi_label else ("accuracy", "Accuracy")
    curves = {
        name: plots.training_and_validation([run.metrics()], *metric)
        for name, metric in (("loss", ("loss", "Loss")), ("score", score))
    }
    if run.config()["train"]["choose"] != "average":
        for figure in curves.values():
            figure.axes[0].axvline(result["best_epoch"], color="grey", linestyle=":", linewidth=0.8)
    ranking = Ranking(pd.DataFrame(run.predictions("test")), classes, multi_label)
    return {
        **curves,
        **plots.of_each_class([ranking], classes),
        "tsne": tsne(run.arrays("samples", Samples), classes),
    }


def tsne(samples: Samples, classes: Sequence[str]) -> Figure | None:
    """None where there are too few distinct embeddings to lay out."""
    if len(np.unique(samples.embeddings, axis=0)) < FEWEST_FOR_TSNE:
        return None
    examples, width = samples.embeddings.shape
    layout = TSNE(
        perplexity=min(30, (examples - 1) / 3),
        init="pca" if width > 1 else "random",
        early_exaggeration=4,
        # Ends each of its two phases at the first check, after 50 steps. From the principal
        # components, that keeps neighbours as well as 400 steps do from a random start.
        min_grad_norm=1e30,
        angle=0.8,
        random_state=0,
    )
    with _THREAD_POOLS.limit(limits=1):  # On busy cores, threads that wait take ten times as long.
        x, y = layout.fit_transform(samples.embeddings).T
    present = np.unique(samples.embedding_labels)
    figure, axes, legend = plots.with_legend([classes[label] for label in present], height=2.6)
    marks = [
        axes.scatter(
            x[samples.embedding_labels == label],
            y[samples.embedding_labels == label],
            s=8,
            color=f"C{label}",
            marker="o^sD"[label // 10 % 4],
        )
        for label in present
    ]
    axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    axes.xaxis.set_label_coords(0.5, -0.03)
    axes.yaxis.set_label_coords(-0.03, 0.5)
    figure.legend(handles=marks, **legend)
    return figure
