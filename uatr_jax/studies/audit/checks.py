"""Checks a dataset and its split for what would make a score mislead."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from ml_collections import ConfigDict

from uatr_jax import frontends, runtime, task
from uatr_jax.components.recipe import resolve
from uatr_jax.config import DataSettings, RunSettings, Settings
from uatr_jax.data import leakage, loading, splits, summary
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import spread_sample
from uatr_jax.errors import UatrError
from uatr_jax.process.console import count, say
from uatr_jax.reporting.document import Document, Section
from uatr_jax.reporting.typeset import Table
from uatr_jax.studies.audit import baseline, lists, twins
from uatr_jax.studies.audit.finding import Finding
from uatr_jax.studies.audit.shortcuts import shortcuts

MOST_EXAMPLES = 4000
# Groups that a class needs, in all and under test, before a score says much about it.
ENOUGH_GROUPS, ENOUGH_TESTED = 10, 3
# The fall in macro-F1, from a clip split to a grouped one, that is worth a word.
FALL = 0.05


def _copies(dataset: Dataset) -> Iterator[Finding]:
    files = dataset.examples.groupby("source").agg(
        content=("content", "first"), group=("group", "first"), label=("label", frozenset)
    )
    same = files[files.duplicated("content", keep=False)].reset_index().groupby("content")
    distinct, groups = files["content"].nunique(), files["group"].nunique()
    text = f"{count(len(files), dataset.file)} are {distinct:,} distinct "
    text += "ones" if dataset.file == "row" else "files"
    near = len(set(dataset.search.grouping.groups)) < dataset.files["content"].nunique()
    joined = "near-copies" if dataset.medium != "audio" else "near-copies, pieces"
    text += f", and {groups:,} once {joined} and given groups are joined." if near else "."
    if len(same):
        text += f" For one, {' = '.join(same['source'].agg(list).iloc[0][:3])}."
    if disputed := int((same["label"].nunique() > 1).sum()):
        text += f" {count(disputed, 'set')} of identical files have different labels."
    figures = {"files": len(files), "distinct_files": distinct, "groups": groups}
    verdict = "problem" if disputed else "caution" if len(same) or near else "fine"
    yield Finding("duplicates", verdict, text, figures)


def _sharing(
    check: str, table: pd.DataFrame, example: str, unit: str, by: str, doubts: Sequence[str]
) -> Finding:
    tested = table[table["part"] == "test"]
    if not len(tested) or len(tested) == len(table):
        return Finding(check, "problem", "The split needs a test set and a training set.")
    learnt = table[table["part"] != "test"]
    names = tested[by].explode()
    known = names.isin(learnt[by].explode())
    met = {
        "group": known.groupby(level=0).any(),
        "content": tested["content"].isin(learnt["content"]),
    }
    text = (
        f"{met['group'].sum():,} of {count(len(tested), f'test {example}')} "
        f"({met['group'].mean():.0%}) share a {unit} with training or validation"
    )
    if met["group"].any():
        text += f", most often {names[known].mode()[0]}"
    if met["content"].any():
        text += f". {met['content'].sum():,} come from a file that is on both sides"
    verdict = "problem" if met["group"].any() else "unverified" if doubts else "fine"
    text = ". ".join([text, *doubts]) + "."
    return Finding(check, verdict, text, {"shared": met["group"].mean()})


def _few_groups(dataset: Dataset, table: pd.DataFrame) -> Iterator[Finding]:
    def groups_by_class(examples: pd.DataFrame) -> pd.Series:
        by_class = summary.by_class(dataset, examples)
        return pd.Series({name: rows["group"].nunique() for name, rows in by_class}, dtype=int)

    unit, groups = dataset.unit, groups_by_class(dataset.examples)
    tested = groups_by_class(table[table["part"] == "test"])
    tested = tested.reindex(groups.index, fill_value=0)
    short = groups.index[(groups < ENOUGH_GROUPS) | (tested < ENOUGH_TESTED)]
    text = "; ".join(
        f"{name} has {count(groups[name], unit)}, {tested[name]} under test" for name in short
    )
    text = (
        f"{text}. Pool folds, and expect wide intervals."
        if text
        else f"Every class has {count(groups.min(), unit)} or more."
    )
    verdict = "problem" if groups.min() < ENOUGH_GROUPS else "caution" if len(short) else "fine"
    yield Finding("groups in each class", verdict, text, {"fewest_groups": groups.min()})
    if dataset.file != "image" and len(unknown := dataset.examples.query("~identified")):
        files = count(unknown["source"].nunique(), dataset.file)
        what = "vessel" if dataset.file == "recording" else "group"
        text = f"The {what} of {files} is not known, so no split can keep it on one side."
        yield Finding("unknown groups", "caution", text)


def _fall(dataset: Dataset, sample: pd.DataFrame) -> Iterator[Finding]:
    name, x, model = baseline.plain_features(dataset, sample.index.to_numpy())
    # As the papers split: even identical files may part.
    loose, strict = (
        baseline.scores(baseline.cross_validate(model, x, sample, together, f"Baseline by {unit}"))[
            0
        ]
        for unit, together in ((dataset.example, ["source", "start_s"]), (dataset.unit, ["group"]))
    )
    text = (
        f"{name} has a macro-F1 of {loose['f1']:.3f} (accuracy {loose['accuracy']:.3f}) split by "
        f"{dataset.example}, and {strict['f1']:.3f} ({strict['accuracy']:.3f}) by {dataset.unit}."
    )
    figures = {
        f"{key}_{how}": own[key]
        for how, own in (("by_clip", loose), ("by_group", strict))
        for key in ("f1", "accuracy")
    }
    yield Finding(
        "clip split against grouped",
        "caution" if loose["f1"] - strict["f1"] > FALL else "fine",
        text,
        figures,
    )


def _lists(dataset: Dataset, listed: Sequence[Path], doubts: Sequence[str]) -> Iterator[Finding]:
    table, unknown = lists.read_lists(listed, dataset)
    yield _sharing("groups shared in the lists", table, dataset.file, dataset.unit, "names", doubts)
    if unknown:
        text = f"{count(len(unknown), 'name')} match no one file, such as {unknown[0]}."
        yield Finding("names in the lists", "caution", text)


def _split(
    dataset: Dataset, data: DataSettings, doubts: Sequence[str]
) -> tuple[pd.DataFrame, Finding]:
    """The examples with their parts, and what those share."""
    check = "groups shared between parts"
    try:
        table = splits.make_unchecked(dataset, data).table
    except UatrError as error:
        if data.split not in splits.KEYS:
            raise
        refusal = str(error).partition("\nTo go on")[0]
        return dataset.examples.assign(part="train"), Finding(check, "problem", refusal)
    return table, _sharing(check, table, dataset.example, dataset.unit, "group", doubts)


def _class_findings(dataset: Dataset, table: pd.DataFrame) -> Iterator[Finding]:
    yield from _few_groups(dataset, table)
    if len(dataset.classes) > 1:  # A detector's targets may all be of one class.
        sample = dataset.examples.loc[
            spread_sample(dataset.examples.index.to_numpy(), MOST_EXAMPLES)
        ]
        say("Auditing: a simple baseline.")
        yield from _fall(dataset, sample)
        say("Auditing: shortcuts.")
        yield from shortcuts(dataset, sample)


def _load(settings: RunSettings, given: Dataset | None) -> Dataset:
    """Images are audited small, and also where the front end takes them as ready features."""
    reading: dict[str, Any] = {"image_size": baseline.IMAGE_SIZE}
    if task.of_config(settings.model_dump()).scenes:
        return loading.load_checked(settings.data, "image", given, **reading, scenes=True)
    assert isinstance(settings, Settings)
    frontend = frontends.build(**settings.frontend)
    if frontend.medium == "image" or (given and given.medium == "image"):
        return loading.load_checked(settings.data, "image", given, **reading)
    return loading.load_checked(settings.data, frontend.medium, given, **frontend.reading)


def _verdict(findings: Sequence[Finding]) -> list[str]:
    problems = [one.check for one in findings if one.verdict == "problem"]
    notes = [f"PROBLEM: a score here may mislead. See {'; '.join(problems)}."] if problems else []
    if any(one.verdict == "unverified" for one in findings):
        notes.append("Leakage is unverified: groups are unknown or were capped.")
    return notes or [
        "These checks found no problem. They cannot see a vessel or scene under two names."
    ]


@runtime.library_call()
def audit_dataset(
    config: ConfigDict | Mapping[str, Any],
    workdir: str | os.PathLike[str],
    split_lists: Sequence[str | os.PathLike[str]] = (),
    *,
    data: Dataset | None = None,
) -> Document:
    """Checks a dataset and its split for copies, shared groups and shortcuts, without a network.

    Args:
        config: names the data and the split. A detector's classes are audited on its boxes.
        workdir: the folder for `audit.html` and `audit.json`.
        split_lists: the files of a published split, with train, val or test in their names.
        data: arrays from `Dataset.from_arrays`, in place of the config's data.

    Returns:
        The findings, which print as a table.

    Example:
        >>> vessels = np.arange(40) % 8
        >>> spectra = np.random.default_rng(0).normal(size=(40, 32))
        >>> data = uatr_jax.Dataset.from_arrays(spectra, vessels % 2, groups=vessels)
        >>> config = uatr_jax.load_config("configs/cnn_lstm.py", {"frontend.name": "identity"})
        >>> audit = uatr_jax.audit_dataset(config, "runs/audit", data=data)
        >>> [row["check"] for row in audit.rows if row["verdict"] == "problem"]
        ['groups in each class']
    """
    settings = resolve(loading.configured(config, data))
    splits.check_choice(settings.data)
    listed = [Path(file).expanduser() for file in split_lists]
    for file in listed:  # Refused before the data are prepared.
        lists.read_list(file)
        lists.part_of(file)
    dataset = _load(settings, data)
    say("Auditing: the split, and twins.")
    doubts = leakage.doubts(dataset, dataset.examples)
    table, sharing = _split(dataset, settings.data, doubts)
    twinned, twins_section = twins.examine(dataset, table, verified=not doubts)
    findings = list(_lists(dataset, listed, doubts)) if listed else []
    findings += [*_copies(dataset), sharing, twinned]
    if not dataset.has_boxes:
        findings += _class_findings(dataset, table)
    elif dataset.classes:
        crops = loading.load(
            settings.data, "image", image_size=baseline.IMAGE_SIZE, from_scenes=True
        )
        parts = crops.examples["source"].map(table.set_index("source")["part"])
        findings += _class_findings(crops, crops.examples.assign(part=parts))

    rows = [[one.check, one.verdict, one.text] for one in findings]
    document = Document(
        f"Audit of {'SIMULATED data' if dataset.simulated else dataset.title}",
        f"Scores are over {baseline.FOLDS} pooled folds of at most {MOST_EXAMPLES:,} examples.",
        [
            Section(
                "Findings",
                _verdict(findings),
                [Table(["Check", "Verdict", "Finding"], rows, False)],
            ),
            *twins_section,
            Section("Data", dataset.summary),
        ],
        [
            {"check": one.check, "verdict": one.verdict, "text": one.text}
            | {"figures": {key: float(value) for key, value in one.figures.items()}}
            | dict(one.details)
            for one in findings
        ],
    )
    document.write(Path(workdir).expanduser(), "audit", ("html", "json"))
    return document
