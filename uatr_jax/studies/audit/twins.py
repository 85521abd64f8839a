"""The audit's account of near twins: how many the split parts, their names and pictures."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from uatr_jax.data import leakage
from uatr_jax.data.dataset import Dataset
from uatr_jax.duplicates.twins import Bond, across
from uatr_jax.io import images
from uatr_jax.process.console import count
from uatr_jax.reporting import twin_figures
from uatr_jax.reporting.document import Section
from uatr_jax.reporting.typeset import Table
from uatr_jax.studies.audit.finding import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LISTED, MOST_PICTURED, CLIPS_AVERAGED, PICTURE_SIZE = 20, 6, 12, (160, 160)
# With more of the test set than this, twins decide too much of the score.
MOST_SHARE = 0.1


def _all_twins(dataset: Dataset, table: pd.DataFrame, parted: pd.DataFrame) -> pd.DataFrame:
    """Each file's closest twin, with the parts of both. Those in `parted` come first."""
    parts = table.drop_duplicates(["source", "part"]).groupby("source")["part"].agg(" and ".join)
    found, used = dataset.search.grouping.twins, dataset.places_of(parts.index)
    bonded = leakage.name_twins(dataset, across(found[found["bond"] != Bond.NONE], [used, used]))
    twins = pd.concat([parted, bonded]).drop_duplicates("source")
    twins = twins[~pd.DataFrame(np.sort(twins[["source", "twin"]], axis=1)).duplicated().to_numpy()]
    return twins.assign(part=twins["source"].map(parts), twin_part=twins["twin"].map(parts))


def _picture(dataset: Dataset, twins: pd.DataFrame) -> "Figure":
    pairs = twins[["source", "twin"]].to_numpy().tolist()
    names = {name for pair in pairs for name in pair}
    if dataset.sample_rate is None:
        pictures = {
            name: images.to_unit(dataset.read_picture(name).levels(PICTURE_SIZE, None, True))
            for name in names
        }
        return twin_figures.side_by_side(pairs, pictures)
    examples = dataset.examples
    clips = {
        name: dataset.read(examples.index[examples["source"] == name][:CLIPS_AVERAGED])
        for name in names
    }
    return twin_figures.spectra(pairs, clips, dataset.sample_rate)


def examine(dataset: Dataset, table: pd.DataFrame, verified: bool) -> tuple[Finding, list[Section]]:
    """`table` has the examples with their parts. There is a section if there are twins."""
    parted = leakage.twins_in_training(dataset, table["part"])
    twinned = table["source"][table["part"] == "test"].isin(parted["source"])
    twins, share = _all_twins(dataset, table, parted), twinned.sum() / max(len(twinned), 1)
    text = leakage.describe_twins(twinned.sum(), len(twinned), dataset.example)
    if len(parted):
        text += ", such as {source} ({kind} of {twin})".format(**parted.iloc[0])
    verdict = "fine" if verified else "unverified"
    if len(parted):  # A simulator's look-alikes are drawn independently.
        verdict = "problem" if share > MOST_SHARE and not dataset.simulated else "caution"
    figures = {"examples": twinned.sum(), "share": share}
    finding = Finding(
        "near twins", verdict, f"{text}.", figures, {"twins": twins.to_dict("records")}
    )
    if not len(twins):
        return finding, []
    note = (
        f"{count(len(twins), 'pair')}, of each {dataset.file} with its closest twin. Those that "
        "the split parts come first, and audit.json lists them all."
    )
    rows = twins[["source", "part", "twin", "twin_part", "kind"]][:MOST_LISTED].to_numpy().tolist()
    listing = Table(["File", "Set", "Twin", "Its set", "Found as"], rows, numeric=False)
    pictured = dataset.medium != "features"
    pictures = {"twins": _picture(dataset, twins[:MOST_PICTURED])} if pictured else {}
    return finding, [Section("Near twins", [note], [listing], pictures)]
