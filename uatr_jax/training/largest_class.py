"""Warns of a classifier that does no better than always naming the largest class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uatr_jax.config import Settings
from uatr_jax.metrics import classification_scores

FIGURES = {"accuracy": "accuracy", "macro_f1": "macro-F1"}
# The config to advise for each medium, and the pretrained networks of our recipes.
RECIPES = {"image": "configs/robust_sonar.py", "audio": "configs/robust_audio.py"}
RECIPES_NETWORKS = {
    "dinov2": RECIPES["image"],
    "mobilenet_v3_small": RECIPES["audio"],
    "clap": "configs/clap_audio.py",
}
_LOOK_AT_THE_DATA = (
    "Check the labels, and see with `uatr_jax.audit` whether a simple classifier tells the classes "
    "apart. If one does, train for more epochs."
)


def _advice(settings: Settings, medium: str) -> str:
    if medium not in RECIPES:
        return (
            "If you have the sound or the images behind these features, give those to "
            f"{RECIPES['audio']} or {RECIPES['image']}. {_LOOK_AT_THE_DATA}"
        )
    if settings.train.start_from and (recipe := RECIPES_NETWORKS.get(settings.model["name"])):
        return f"It already has the network of {recipe}. {_LOOK_AT_THE_DATA}"
    return f"Use --config={RECIPES[medium]} instead, which starts from pretrained weights."


def warning(validation: Mapping[str, Any], settings: Settings, medium: str) -> str | None:
    """None if these `classification_scores` are better in both accuracy and macro-F1."""
    if validation["confusion"] is None:  # With several labels, no one class could be the answer.
        return None
    classes, sizes = list(validation["per_class"]), np.sum(validation["confusion"], axis=1)
    labels = np.repeat(np.arange(len(classes)), sizes)
    largest = classification_scores(labels, np.full_like(labels, sizes.argmax()), classes)
    failed = [name for key, name in FIGURES.items() if validation[key] <= largest[key]]
    if not failed:
        return None
    figures = ", ".join(
        f"{name} {validation[key]:.3f} against {largest[key]:.3f}" for key, name in FIGURES.items()
    )
    return (
        f"By its {' and '.join(failed)} on validation, this run does no better than always naming "
        f"the largest class, {classes[sizes.argmax()]!r} ({figures}). " + _advice(settings, medium)
    )
