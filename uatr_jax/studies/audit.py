"""Checks a dataset and its split for what would make a score mislead."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from ml_collections import ConfigDict

from uatr_jax import frontends
from uatr_jax.config import DataSettings, Settings
from uatr_jax.console import count
from uatr_jax.data import source as sources
from uatr_jax.data import splits
from uatr_jax.data.features import spread_sample
from uatr_jax.data.source import Source
from uatr_jax.errors import UatrError
from uatr_jax.recipe import resolve
from uatr_jax.reporting.document import Document, Section, Table
from uatr_jax.studies import baseline, lists
from uatr_jax.studies.finding import Finding
from uatr_jax.studies.shortcuts import shortcuts

MOST_EXAMPLES = 4000
# Groups that a class needs, in all and under test, before a score says much about it.
ENOUGH_GROUPS, ENOUGH_TESTED = 10, 3
# The fall in macro-F1, from a clip split to a grouped one, that is worth a word.
FALL = 0.05


def _copies(source: Source) -> Iterator[Finding]:
    files = source.examples.groupby("source").agg(
        content=("content", "first"), group=("group", "first"), label=("label", frozenset)
    )
    same = files[files.duplicated("content", keep=False)].reset_index().groupby("content")
    distinct, groups = files["content"].nunique(), files["group"].nunique()
    text = f"{count(len(files), source.file)} are {distinct:,} distinct files"
    near = distinct - groups if source.file == "image" else 0
    text += f", and {groups:,} once near-copies and given groups are joined." if near else "."
    if len(same):
        text += f" For one, {' = '.join(same['source'].agg(list).iloc[0][:3])}."
    if disputed := int((same["label"].nunique() > 1).sum()):
        text += f" {count(disputed, 'set')} of identical files have different labels."
    figures = {"files": len(files), "distinct_files": distinct, "groups": groups}
    verdict = "problem" if disputed else "caution" if len(same) or near else "fine"
    yield Finding("duplicates", verdict, text, figures)


def _sharing(
    check: str, table: pd.DataFrame, example: str, unit: str, by: str = "group"
) -> Iterator[Finding]:
    tested = table[table["part"] == "test"]
    if not len(tested) or len(tested) == len(table):
        yield Finding(check, "problem", "The split needs a test part and a training part.")
        return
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
    verdict = "problem" if met["group"].any() else "fine"
    yield Finding(check, verdict, f"{text}.", {"shared": met["group"].mean()})


def _few_groups(source: Source, table: pd.DataFrame) -> Iterator[Finding]:
    unit, groups = source.unit, source.examples.groupby("label")["group"].nunique()
    tested = table[table["part"] == "test"].groupby("label")["group"].nunique()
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
    if unit.startswith("recording") or not source.examples["identified"].all():
        unknown = (
            source.examples
            if unit.startswith("recording")
            else source.examples.query("~identified")
        )
        files = count(unknown["source"].nunique(), source.file)
        text = f"The vessel of {files} is not known, so no split can keep it on one side."
        yield Finding("unknown groups", "caution", text)


def _fall(source: Source, sample: pd.DataFrame) -> Iterator[Finding]:
    name, x, model = baseline.plain_features(source, sample.index.to_numpy())
    # As the papers split: even identical files may part.
    loose, strict = (
        baseline.scores(baseline.cross_validate(model, x, sample, together))[0]
        for together in (["source", "start_s"], ["group"])
    )
    text = (
        f"{name} has a macro-F1 of {loose['f1']:.3f} (accuracy {loose['accuracy']:.3f}) split by "
        f"{source.example}, and {strict['f1']:.3f} ({strict['accuracy']:.3f}) by {source.unit}."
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


def _findings(source: Source, data: DataSettings, listed: Sequence[Path]) -> Iterator[Finding]:
    if listed:
        table, unknown = lists.read_lists(listed, source)
        yield from _sharing("groups shared in the lists", table, source.file, source.unit, "names")
        if unknown:
            text = f"{count(len(unknown), 'name')} match no one file, such as {unknown[0]}."
            yield Finding("names in the lists", "caution", text)
    yield from _copies(source)
    try:
        table = splits.make_unchecked(source, data).table
    except UatrError as error:
        if data.split not in splits.KEYS:
            raise
        table = source.examples.assign(part="train")
        yield Finding(
            "groups shared between parts", "problem", str(error).partition("\nTo go on")[0]
        )
    else:
        yield from _sharing("groups shared between parts", table, source.example, source.unit)
    yield from _few_groups(source, table)
    sample = source.examples.loc[spread_sample(source.examples.index.to_numpy(), MOST_EXAMPLES)]
    yield from _fall(source, sample)
    yield from shortcuts(source, sample)


def audit_dataset(
    config: ConfigDict | Mapping[str, Any],
    workdir: str | os.PathLike[str],
    split_lists: Sequence[str | os.PathLike[str]] = (),
) -> Document:
    """Writes `audit.html` and `audit.json`. A detector's data are audited as crops."""
    settings = resolve(config)
    splits.check_choice(settings.data)
    listed = [Path(file).expanduser() for file in split_lists]
    for file in listed:
        lists.read_list(file)  # Refused before the data are prepared.
    frontend = frontends.build(**settings.frontend) if isinstance(settings, Settings) else None
    if isinstance(frontend, frontends.AudioFrontEnd):
        source = sources.load_checked(settings.data, "audio", **frontend.reading)
    else:
        source = sources.load_checked(settings.data, "image", image_size=baseline.IMAGE_SIZE)
    findings = list(_findings(source, settings.data, listed))

    problems = [one.check for one in findings if one.verdict == "problem"]
    verdict = (
        f"PROBLEM: a score here may mislead. See {'; '.join(problems)}."
        if problems
        else "These checks found no problem. They cannot see a vessel or scene under two names."
    )
    rows = [[one.check, one.verdict, one.text] for one in findings]
    document = Document(
        f"Audit of {'SIMULATED data' if source.simulated else source.name}",
        f"Scores are over {baseline.FOLDS} pooled folds of at most {MOST_EXAMPLES:,} examples.",
        [
            Section("Findings", [verdict], [Table(["Check", "Verdict", "Finding"], rows, False)]),
            Section("Data", source.summary),
        ],
        [
            {"check": one.check, "verdict": one.verdict, "text": one.text}
            | {"figures": {key: float(value) for key, value in one.figures.items()}}
            for one in findings
        ],
    )
    document.write(Path(workdir).expanduser(), "audit", ("html", "json"))
    return document
