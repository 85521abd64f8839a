"""How well the class can be guessed from what should not matter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from uatr_jax.data.dataset import Dataset
from uatr_jax.process.console import count, progress
from uatr_jax.reporting import bootstrap, tallies
from uatr_jax.studies.audit import baseline, lists
from uatr_jax.studies.audit.finding import Finding

# A shortcut closes this share of the gap from chance to a perfect score. Half of it is a caution.
SHORTCUT = 0.3


def _shortcut(
    what: str, values: pd.DataFrame, table: pd.DataFrame, scope: str
) -> Iterator[Finding]:
    """How well `values`, which should not matter, give the class of groups held out."""
    known = values.notna().all(axis=1).to_numpy()
    values, table = values[known], table[known]
    if table["label"].nunique() < 2:
        return
    if (values.nunique() == 1).all():
        yield Finding(f"shortcut: {what}", "fine", f"It is the same for {scope}.")
        return
    predicted = baseline.cross_validate(
        baseline.forest(), values.to_numpy(float), table, ["group"], f"Guessing from {what}"
    )
    (scores, groups), chance = baseline.scores(predicted), 1 / table["label"].nunique()
    text = f"Alone it gives a balanced accuracy of {scores['recall']:.2f}"
    gain, sure = (scores["recall"] - chance) / (1 - chance), False
    if tallies.has_enough_groups([groups]):
        low, high = bootstrap.interval(tallies.resampled([groups], "recall"))
        text, sure = f"{text} ({low:.2f}-{high:.2f})", low > chance
    text += f" on {scope}, with groups held out; chance is {chance:.2f}."
    if sure and gain > SHORTCUT / 2:
        text += _told_apart(predicted)
    signs = (gain > SHORTCUT) + (sure and gain > SHORTCUT / 2)
    verdict = ("fine", "caution", "problem")[signs]
    figures = {
        "balanced_accuracy": scores["recall"],
        "accuracy": scores["accuracy"],
        "chance": chance,
    }
    yield Finding(f"shortcut: {what}", verdict, text, figures)


def _told_apart(predicted: pd.DataFrame) -> str:
    """Names the two sets of classes that are least confused with each other."""
    classes = np.unique(predicted["label"])
    if not 2 < len(classes) < 8:
        return ""
    confusion = pd.crosstab(predicted["label"], predicted["predicted"], normalize="index")
    rates = confusion.reindex(columns=classes, fill_value=0).to_numpy()
    tree = hierarchy.linkage(squareform(2 - rates - rates.T, checks=False), "average")
    first = hierarchy.cut_tree(tree, 2)[:, 0] == 0
    right = predicted["label"].isin(classes[first]) == predicted["predicted"].isin(classes[first])
    one, other = (" and ".join(classes[side]) for side in (first, ~first))
    return f" It tells {one} from {other} {right.mean():.0%} of the time."


def _days(dates: pd.Series) -> pd.DataFrame:
    parsed = pd.to_datetime(dates, format="%Y%m%d", errors="coerce")
    return ((parsed - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_frame()


def shortcuts(dataset: Dataset, sample: pd.DataFrame) -> Iterator[Finding]:
    sound = dataset.medium == "audio"
    table = dataset.examples.drop_duplicates("source") if dataset.example == "clip" else sample
    files = dataset.files.loc[table["source"]].set_index(table.index)
    scope = f"these {count(len(table), dataset.file if sound else dataset.example)}"
    in_names = table["source"].str.extract(r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)")
    dates = files["date"].where(files["date"] != "", in_names[0] + in_names[1] + in_names[2])
    facts: dict[str, Any] = {"date": _days(dates)}
    if sound:
        facts["duration"] = files["seconds"]
        facts["sample rate"] = files["sample_rate"]
        facts["level"] = table["source"].map(dataset.examples.groupby("source")["level_db"].mean())
    else:
        if "boxes" in files:
            numbered = zip(files["boxes"], table["start_s"], strict=True)
            boxes = np.array([own[int(number)] for own, number in numbered])
            facts["image size"] = boxes[:, 2:] - boxes[:, :2]
        facts["level"] = [dataset.read([row]).mean() for row in progress("Levels", table.index)]
    for what, values in facts.items():
        yield from _shortcut(what, pd.DataFrame(values), table, scope)
    # A partial copy may hide what a model trained on the whole would learn.
    whole = dataset.files_by_name()
    if len(whole) > 1.1 * len(dataset.used_files):
        table = lists.describe(whole.assign(content=whole["source"]))
        scope = f"all {len(whole)} published recordings, by their names"
        yield from _shortcut("date, in the whole dataset", _days(table["date"]), table, scope)
