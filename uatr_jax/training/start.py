"""Initial weights that are published, or from another run: `train.start_from`."""

from uatr_jax import models
from uatr_jax.components import networks
from uatr_jax.data import seen
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.splits import Split
from uatr_jax.errors import UatrError
from uatr_jax.process.console import count
from uatr_jax.runs import RunDir


def refuse_leak(other: RunDir, dataset: Dataset, split: Split) -> seen.Seen:
    """A run may build on `other` only if its test set is new to it. Gives what `other` saw."""
    known, test = other.arrays("seen", seen.Seen), split.table.loc[split.rows("test")]
    # Within one dataset the split has already kept look-alikes apart, as far as it could.
    same = other.manifest().get("contents_fingerprint") in (None, dataset.contents_fingerprint)
    reasons = seen.overlap(known, dataset, test, look_alikes=not (same or dataset.has_boxes))
    if (met := reasons != "").any() and not split.leaks:
        raise UatrError(
            f"The run in {other.path} was trained on {count(met.sum(), dataset.example)} of this "
            f"run's test set, such as {test['source'][met].iloc[0]} ({reasons[met].iloc[0]}). "
            "Give both runs the same data.split, split_seed, fractions, folds and fold."
        )
    return known


def load(
    network: models.Network, origin: str, dataset: Dataset, split: Split, head: bool = False
) -> seen.Seen | None:
    """Sets the weights, the `head` only if asked. Gives what a run saw, if they came from one."""
    found = networks.locate(network, origin)
    known = refuse_leak(found, dataset, split) if isinstance(found, RunDir) else None
    networks.set_weights(network, found, head)
    return known
