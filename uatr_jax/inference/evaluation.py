"""Scores a finished run on its own test part, or on another dataset."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.config import DataSettings
from uatr_jax.config.data import SPLIT_KEYS
from uatr_jax.config.registry import validate
from uatr_jax.console import count, progress
from uatr_jax.data import seen, stored
from uatr_jax.data import source as sources
from uatr_jax.errors import UatrError
from uatr_jax.inference.classifiers import BATCHES_AT_ONCE, ClassifierPredictor
from uatr_jax.inference.detectors import DetectorPredictor
from uatr_jax.inference.findings import Predictor
from uatr_jax.inference.scenes import find_boxes, name_boxes, score_boxes
from uatr_jax.metrics import classification_scores
from uatr_jax.runs import RunDir
from uatr_jax.tables import class_key
from uatr_jax.threads import map_ahead

# Settings that say how a model reads sound, and so carry over to any dataset.
_READING = ("clip_s", "channel", "silence_db")
_UNSEARCHED = (
    " Overlap is unverified: this run kept too little of its own files, which are gone, to find "
    "trimmed or turned copies of them."
)


def seen_by(run: RunDir) -> seen.Seen:
    known = run.arrays("seen", seen.Seen) if run.has_arrays("seen") else None
    if known and (known.has_prints or run.manifest()["simulated"]):
        return known
    split = pd.DataFrame(run.split())
    named = seen.from_names(split[split["part"] != "test"])
    # The first release recorded no subfolder as a vessel.
    return known._replace(groups=np.union1d(known.groups, named.groups)) if known else named


def _with_prints(
    known: seen.Seen, run: RunDir, medium: str, reading: Mapping[str, Any]
) -> seen.Seen:
    """A run of the first release lacks prints. They are taken from its files, if those remain."""
    if not known.has_prints:
        with contextlib.suppress(UatrError):
            builder = sources.inventory(
                _data_settings(run.config()["data"], {"literal": run.reads_literally()}),
                medium,
                **reading,
            )
            contents, names = set(known.contents), set(known.sources)
            used = [
                entry
                for entry in builder.entries
                if entry.facts.digest in contents or entry.recording.source in names
            ]
            return seen.with_prints(known, used, builder.catalog.noun)
    return known


def _data_settings(trained: Mapping[str, Any], changes: Mapping[str, Any]) -> DataSettings:
    if fixed := changes.keys() & {"clip_s", *SPLIT_KEYS}:
        raise UatrError(
            f"data.{min(fixed)} cannot be set here. A run scores its own test part, or the whole "
            "of another dataset, in clips of the length that it was trained on."
        )
    if changes.get("name", trained["name"]) != trained["name"]:
        trained = {key: trained[key] for key in _READING}
    trained = {**trained, "download": "earlier" if trained.get("download") else False}
    # Nested settings, such as the fleet's, change key by key.
    nested = {
        key: trained.get(key, {}) | own for key, own in changes.items() if isinstance(own, dict)
    }
    return validate(DataSettings, {**trained, **changes, **nested}, "config.data")


def _own_literal_source(
    run: RunDir, data: DataSettings, earlier: stored.Stored, medium: str, reading: Mapping[str, Any]
) -> sources.Source | None:
    """A run that read its data literally does so again. Any other data are read as usual."""
    if not run.reads_literally():
        return None
    with contextlib.suppress(UatrError):
        source = sources.load(data.model_copy(update={"literal": True}), medium, **reading)
        if stored.is_own_data(source, earlier):
            return source
    return None


def evaluate(run: RunDir, predictor: Predictor, changes: Mapping[str, Any]) -> dict[str, Any]:
    data = _data_settings(run.config()["data"], changes)
    if isinstance(predictor, DetectorPredictor):
        reading: dict[str, Any] = {"image_size": predictor.size, "scenes": True}
    else:
        assert isinstance(predictor, ClassifierPredictor)
        reading = predictor.card.reading
    earlier = stored.Stored(run.manifest(), run.split())
    source = _own_literal_source(run, data, earlier, predictor.medium, reading) or sources.load(
        data, predictor.medium, **reading
    )
    own = stored.is_own_data(source, earlier)
    if not own and not changes:
        raise UatrError(
            f"The files in {data.path} have changed since the run, so its test part is lost. "
            f"To score them all as another dataset: --config.data.path={data.path}"
        )
    known, scope = seen_by(run), dict[str, Any]()
    if own:
        split = stored.restore_split(source, _data_settings(run.config()["data"], {}), earlier)
        table = split.table.loc[split.rows("test")]
        scope = {"scope": f"its own test part. {split.protocol}", **split.leakage.as_result()}
    else:
        table, known = source.examples, _with_prints(known, run, predictor.medium, reading)
        scope["scope"] = "the whole dataset." + _UNSEARCHED * (not known.has_prints)
    # In its own data the groups hold the look-alikes, and the protocol counts any that they do not.
    overlap = seen.overlap(known, source, table, look_alikes=not own)
    score = _detections if isinstance(predictor, DetectorPredictor) else _classifications
    scores, rest = score(predictor, source, table, (overlap == "").to_numpy())  # type: ignore[arg-type]
    return {
        "dataset": source.name,
        "simulated": source.simulated,
        **scope,
        "example": source.example,
        "overlap": overlap[overlap != ""].value_counts().to_dict(),
        "classes": predictor.classes,
        **scores,
        "without_overlap": rest if (overlap != "").any() else None,
    }


def _classifications(
    predictor: ClassifierPredictor, source: sources.Source, table: pd.DataFrame, new: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    classes, size = predictor.classes, predictor.scorer.batch_size
    known = {class_key(name): index for index, name in enumerate(classes)} | {
        name: index for index, name in enumerate(classes)
    }
    labels = np.array([known.get(name, known.get(class_key(name), -1)) for name in table["label"]])
    if (labels < 0).all():
        raise UatrError(
            f"The data's classes ({', '.join(source.classes)}) match none of the run's "
            f"({', '.join(classes)}). Pair them with --config.data.rename.THEIRS=OURS."
        )
    batches = np.split(table.index.to_numpy(), range(size, len(table), size))
    results = map_ahead(lambda rows: predictor.scorer(source.read(rows)), batches, BATCHES_AT_ONCE)
    scores, novelty = map(
        np.concatenate, zip(*progress("Scoring", results, total=len(batches)), strict=True)
    )

    def figures(chosen: np.ndarray) -> dict[str, Any] | None:
        if not (chosen := chosen & (labels >= 0)).any():
            return None
        own = classification_scores(
            labels[chosen], scores[chosen].argmax(1), classes, scores[chosen]
        )
        return own | {"unknown_share": float((novelty[chosen] > 1).mean())}

    strangers = pd.Series(novelty > 1, table["label"])[labels < 0].groupby(level=0)
    unmatched = {
        name: {"examples": len(own), "unknown_share": float(own.mean())} for name, own in strangers
    }
    return {"test": figures(np.ones_like(new)), "unmatched_classes": unmatched}, figures(new)


def _detections(
    predictor: DetectorPredictor, source: sources.Source, table: pd.DataFrame, new: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    [found] = find_boxes(source, table, [predictor.detector])
    names = name_boxes(predictor.namer, source, table, found)

    def figures(places: np.ndarray) -> dict[str, Any]:
        own = [found[n] for n in places], [names[n] for n in places] if names else None
        return score_boxes(predictor.detector, table.iloc[places], *own)[0]

    return {"test": figures(np.arange(len(table)))}, figures(
        np.flatnonzero(new)
    ) if new.any() else None


def describe(result: Mapping[str, Any]) -> str:
    noun = result["example"]

    def line(test: Mapping[str, Any]) -> str:
        keys = (
            ("precision", "recall", "f1", "ap50")
            if "f1" in test
            else ("accuracy", "macro_f1", "auc", "unknown_share")
        )
        figures = ", ".join(f"{key} {test[key]:.3f}" for key in keys if test[key] is not None)
        return f"{figures} on {count(test['examples'], noun)}"

    lines = [
        f"{'SIMULATED data' if result['simulated'] else result['dataset']}, {result['scope']}",
        line(result["test"]),
    ]
    lines += [
        f"  {name}: " + (f"F1 {own['f1']:.3f}" if own.get("support", 1) else "not in these data")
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
