"""Scores a finished run on its own test set, or on another dataset."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uatr_jax.config import DataSettings
from uatr_jax.config.data import ARRAYS, SPLIT_KEYS
from uatr_jax.config.registry import validate
from uatr_jax.data import loading, seen, stored
from uatr_jax.data.dataset import Dataset
from uatr_jax.errors import UatrError
from uatr_jax.process.console import count

if TYPE_CHECKING:
    from uatr_jax.inference.model import Model

# Settings that say how a model reads sound, and so carry over to any dataset.
_READING = ("channel", "silence_db")
_FIGURES = (
    "precision",
    "recall",
    "f1",
    "ap50",
    "map50",
    "map50_95",
    "false_alarms_per_empty_scene",
    "accuracy",
    "macro_f1",
    "auc",
    "mean_ap",
    "unknown_share",
)
_UNSEARCHED = (
    " Overlap is unverified: this run kept too little of its own data to find trimmed or turned "
    "copies of them."
)


def _data_settings(model: "Model", changes: Mapping[str, Any]) -> DataSettings:
    if fixed := changes.keys() & {"clip_s", *SPLIT_KEYS}:
        raise UatrError(
            f"data.{min(fixed)} cannot be set here. A run scores its own test set, or the whole "
            "of another dataset, in clips of the length that it was trained on."
        )
    trained = model.run.config()["data"]
    if changes.get("name", trained["name"]) != trained["name"]:
        trained = {key: trained[key] for key in _READING}
        if model.sample_rate:
            trained["clip_s"] = model.input_shape[0] / model.sample_rate
    if str(changes.get("path", trained.get("path"))) != trained.get("path"):
        trained.pop("annotations", None)  # Those are the tables of the run's own recordings.
    trained["download"] = "earlier" if trained.get("download") else False
    # Nested settings, such as the fleet's, change key by key.
    nested = {
        key: trained.get(key, {}) | own for key, own in changes.items() if isinstance(own, dict)
    }
    return validate(DataSettings, {**trained, **changes, **nested}, "config.data")


def _load(model: "Model", changes: Mapping[str, Any], given: Dataset | None) -> Dataset:
    data = _data_settings(model, changes)
    if given is None and (data.name == ARRAYS or model.medium == "features"):
        raise UatrError(
            "This run was trained on arrays, and keeps no copy of them. In Python, give them or "
            "others: uatr_jax.load(RUN).evaluate(data=uatr_jax.Dataset.from_arrays(...))."
        )

    def load(data: DataSettings) -> Dataset:
        return loading.load(data, model.medium, given, **model.predictor.reading)

    # The run's data.literal is for its own files, and any others are read as usual.
    if data.literal and "literal" not in changes:
        with contextlib.suppress(UatrError):
            if model.run.was_trained_on(source := load(data)):
                return source
        data = data.model_copy(update={"literal": False})
    return load(data)


def _refuse_other_shapes(model: "Model", dataset: Dataset, given: Dataset) -> None:
    if given.sample_rate and model.sample_rate:
        theirs = given.input_shape[0] / given.sample_rate
        ours = model.input_shape[0] / model.sample_rate
        if abs(theirs - ours) > 1 / min(given.sample_rate, model.sample_rate):
            raise UatrError(
                f"This run takes clips of {ours:g} s, and these are of {theirs:g} s. Cut them to "
                "its length, or use `predict`, which takes any."
            )
    if dataset.input_shape != model.input_shape:
        raise UatrError(
            f"This run takes examples of shape {model.input_shape}, not {dataset.input_shape}."
        )


def evaluate(model: "Model", changes: Mapping[str, Any], given: Dataset | None) -> dict[str, Any]:
    """`changes` are `data.*` keys, and `given` is a dataset of arrays."""
    run = model.run
    if given is not None:
        if named := changes.keys() & {"name", "path"}:
            raise UatrError(f"Give data or {min(named)}, not both.")
        changes = {**changes, "name": ARRAYS}
    dataset = _load(model, changes, given)
    if given is not None:
        _refuse_other_shapes(model, dataset, given)
    own = run.was_trained_on(dataset)
    if not own and not changes:
        path = run.config()["data"]["path"]
        raise UatrError(
            f"The files in {path} have changed since the run, so its test set is lost. "
            f"To score them all as another dataset: --config.data.path={path}"
        )
    known, scope = run.arrays("seen", seen.Seen), dict[str, Any]()
    if own:
        split = stored.restore_split(dataset, _data_settings(model, {}), run.split())
        table = split.table.loc[split.rows("test")]
        scope = {"scope": f"its own test set. {split.protocol}", **split.leakage.as_result()}
    else:
        table = dataset.examples
        searched = known.has_prints or model.medium == "features"
        scope["scope"] = "the whole dataset." + ("" if searched else _UNSEARCHED)
    # In its own data the groups hold the look-alikes, and the protocol counts any that they do not.
    overlap = seen.overlap(known, dataset, table, look_alikes=not own)
    return {
        "dataset": dataset.title if own or "title" in changes else dataset.name,
        "simulated": dataset.simulated,
        **scope,
        "example": dataset.example,
        "overlap": overlap[overlap != ""].value_counts().to_dict(),
        "classes": model.classes,
        **model.task.evaluate(model.predictor, dataset, table, (overlap == "").to_numpy()),
    }


def _describe_class(figures: Mapping[str, Any]) -> str:
    if not figures.get("support", 1):
        return "not in these data"
    ranked = "" if figures.get("ap") is None else f", average precision {figures['ap']:.3f}"
    return f"F1 {figures['f1']:.3f}{ranked}"


def describe(result: Mapping[str, Any]) -> str:
    noun = result["example"]

    def line(test: Mapping[str, Any]) -> str:
        figures = ", ".join(
            f"{key} {test[key]:.3f}" for key in _FIGURES if test.get(key) is not None
        )
        return f"{figures} on {count(test['examples'], noun)}"

    lines = [
        f"{'SIMULATED data' if result['simulated'] else result['dataset']}, {result['scope']}",
        line(result["test"]),
    ]
    lines += [
        f"  {name}: {_describe_class(own)}"
        for name, own in result["test"].get("per_class", {}).items()
    ]
    for name, own in result.get("unmatched_classes", {}).items():
        lines.append(
            f"Not scored: {count(own['examples'], noun)} of {name}, a class that the run lacks; "
            f"{own['unknown_share']:.0%} came out as unknown."
        )
    if overlap := result["overlap"]:
        causes = ", ".join(f"{number:,} from {cause}" for cause, number in overlap.items())
        lines.append(
            f"OVERLAP with what the run was trained on: {causes}. The figures above flatter it."
        )
        rest = result["without_overlap"]
        lines.append(
            f"Without the overlap: {line(rest)}" if rest else "Nothing here is new to the run."
        )
    return "\n".join(lines)
