"""Initial weights that are published, or from another run: `train.start_from`."""

from pathlib import Path

import jax
from flax import nnx

from uatr_jax import models
from uatr_jax.console import count
from uatr_jax.data import seen
from uatr_jax.data.source import Source
from uatr_jax.data.splits import Split
from uatr_jax.errors import UatrError
from uatr_jax.inference.evaluation import seen_by
from uatr_jax.models import pretrained
from uatr_jax.runs import RunDir
from uatr_jax.runs.checkpoints import by_name

HUB = "hf:"


def refuse_leak(other: RunDir, source: Source, split: Split) -> seen.Seen:
    """A run may build on `other` only if its test part is new to it. Gives what `other` saw."""
    known, test = seen_by(other), split.table.loc[split.rows("test")]
    # Within one dataset the split has already kept look-alikes apart, as far as it could.
    same = other.manifest().get("contents_fingerprint") in (None, source.contents_fingerprint)
    reasons = seen.overlap(known, source, test, look_alikes=not (same or source.has_boxes))
    if (met := reasons != "").any() and not split.leaks:
        raise UatrError(
            f"The run in {other.path} was trained on {count(met.sum(), source.example)} of this "
            f"run's test part, such as {test['source'][met].iloc[0]} ({reasons[met].iloc[0]}). "
            "Give both runs the same data.split, split_seed, fractions, folds and fold."
        )
    return known


def _from_run(network: models.Network, other: RunDir) -> None:
    prefix = "network."
    stored = {
        name.partition(prefix)[2]: array
        for name, array in other.best_arrays().items()
        if prefix in name
    }
    state = nnx.state(network)
    own = by_name(state)
    for name in sorted(own.keys() | stored.keys()):
        if name.startswith("head."):
            continue
        if name in own and name in stored and name == "stem.conv.kernel":
            stored[name] = pretrained.for_channels(stored[name], own[name].shape[2])
        if name not in own or name not in stored or stored[name].shape != own[name].shape:
            raise UatrError(
                f"The {other.config()['model']['name']} in {other.path} does not fit this "
                f"network, at {name}. Give both runs the same model.* keys and front end."
            )
        own[name] = jax.device_put(stored[name])
    nnx.update(network, jax.tree.unflatten(jax.tree.structure(state), own.values()))


def _repository(network: models.Network, origin: str) -> str:
    if origin.startswith(HUB):
        return origin.removeprefix(HUB)
    if not network.hub_weights:
        have = [name for name, kind in models.NETWORKS.choices.items() if kind.hub_weights]
        raise UatrError(f"train.start_from=pretrained is for these networks: {', '.join(have)}.")
    return network.hub_weights


def load(network: models.Network, origin: str, source: Source, split: Split) -> seen.Seen | None:
    """Sets all of `network` but its head. Gives what another run saw, if it came from one."""
    path = Path(origin).expanduser()
    if origin == "pretrained" or origin.startswith(HUB):
        path = pretrained.download(_repository(network, origin))
    if path.is_file():
        pretrained.load(network, pretrained.read(path), origin)
        return None
    if not path.is_dir():
        raise UatrError(
            f"train.start_from is {origin!r}, which is not a run folder, a safetensors file, "
            f"pretrained or {HUB}OWNER/NAME."
        )
    if "best_epoch" not in (other := RunDir(path)).finished():
        raise UatrError(f"{other.path} holds a detector, which has no weights to start from.")
    known = refuse_leak(other, source, split)
    _from_run(network, other)
    return known
