"""Gives a run its own split again, even if its files would now be grouped otherwise."""

from collections.abc import Mapping, Sequence

import pandas as pd

from uatr_jax.config import DataSettings
from uatr_jax.data import splits
from uatr_jax.data.dataset import Dataset


def restore_split(
    dataset: Dataset, data: DataSettings, rows: Sequence[Mapping[str, str]]
) -> splits.Split:
    """The parts and groups in the `rows` of a run's `split.csv`, judged by today's groups."""
    listed = {(row["source"], round(float(row["start_s"]), 3)): row for row in rows}
    examples = dataset.examples
    places = zip(examples["source"].str.strip(), examples["start_s"].tolist(), strict=True)
    kept = {
        index: listed[name, round(start_s, 3)]
        for index, (name, start_s) in zip(examples.index, places, strict=True)
        if (name, round(start_s, 3)) in listed
    }
    own = pd.DataFrame(list(kept.values()), list(kept), ["group", "part"])
    table = examples.loc[own.index].assign(group=own["group"], part=own["part"])
    return splits.assessed(dataset, data, table)
