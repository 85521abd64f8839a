"""A run's initial weights, and whether it takes another's head and feature scaling with them."""

from pathlib import Path

import jax
import numpy as np
from flax import nnx

from uatr_jax.config import NetworkSettings
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.seen import Seen
from uatr_jax.data.splits import Split
from uatr_jax.errors import UatrError
from uatr_jax.models.classifier import Classifier
from uatr_jax.process import hosts
from uatr_jax.process.console import say
from uatr_jax.runs import RunDir, identity
from uatr_jax.training import start


def _differences(other: RunDir, settings: NetworkSettings, dataset: Dataset) -> list[str]:
    """What keeps `other`'s head and scaling from meaning the same here."""
    classes, manifest = other.finished()["classes"], other.manifest()
    same = {
        "classes": classes == dataset.classes,
        "the size of an example": tuple(manifest["input_shape"]) == dataset.input_shape,
    }
    sections = ["frontend"]
    if settings.train.keep_head == "auto":
        same["data"] = manifest["contents_fingerprint"] == dataset.contents_fingerprint
        sections.append("model")
    theirs, ours = identity(other.config()), identity(settings.model_dump(mode="json"))
    for key in theirs | ours:
        # A detector's tile says only how large the same scene is in other images.
        if key.partition(".")[0] in sections and key != "frontend.tile":
            same[key] = theirs.get(key) == ours.get(key)
    return [what for what, is_same in same.items() if not is_same]


def _run_to_continue(settings: NetworkSettings, dataset: Dataset) -> RunDir | None:
    """The run in `train.start_from`, if its head is to be kept."""
    origin, wanted = settings.train.start_from, settings.train.keep_head
    is_run = origin != "pretrained" and Path(origin).expanduser().is_dir()
    if wanted is True and not is_run:
        raise UatrError(f"train.keep_head needs a run folder in train.start_from, not {origin!r}.")
    if not (wanted and is_run):
        return None
    other = RunDir(origin)
    if not (differences := _differences(other, settings, dataset)):
        return other
    reason = f"since the two runs differ in {', '.join(differences[:3])}"
    if wanted is True:
        raise UatrError(f"train.keep_head cannot keep the head of {other.path}, {reason}.")
    say(f"Starting from {other.path} with a new head, {reason}.")
    return None


def load(
    model: Classifier, settings: NetworkSettings, dataset: Dataset, split: Split
) -> tuple[Seen | None, bool]:
    """Gives what the weights have already seen, and whether the scaling came with them."""

    def read() -> tuple[Seen | None, bool, list[np.ndarray]]:
        other, origin = _run_to_continue(settings, dataset), settings.train.start_from
        known = start.load(model.network, origin, dataset, split, head=other is not None)
        if other:
            arrays = other.best_arrays()
            model.rescale(arrays["stats.mean"], arrays["stats.std"])
            say(f"Continuing from {other.path}, with its head and its scaling of the features.")
        return known, other is not None, jax.device_get(jax.tree.leaves(nnx.state(model)))

    known, is_scaled, arrays = hosts.from_leader(read)
    structure = jax.tree.structure(nnx.state(model))
    nnx.update(model, jax.tree.unflatten(structure, jax.device_put(arrays)))
    return known, is_scaled
