"""Data parallelism: every device holds the whole state and a share of each batch."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from uatr_jax.errors import UatrError

AXIS = "devices"

Tree = TypeVar("Tree")


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (AXIS,))


def shared_axis() -> str | None:
    """The axis to average over. One device has none, and XLA would not see that."""
    return AXIS if _mesh().size > 1 else None


def everywhere() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec())


def by_example() -> NamedSharding:
    """For arrays of shape `[steps, batch, ...]`."""
    return NamedSharding(_mesh(), PartitionSpec(None, AXIS))


def replicate(tree: Tree) -> Tree:
    return jax.device_put(tree, everywhere())


def check_batch_size(batch_size: int) -> None:
    devices = jax.local_device_count()
    if batch_size % devices:
        below = batch_size // devices * devices
        choices = " or ".join(str(size) for size in (below, below + devices) if size)
        raise UatrError(
            f"train.batch_size is {batch_size}, which {devices} devices cannot share equally. "
            f"Use a multiple of {devices}, such as --config.train.batch_size={choices}."
        )


def over_devices(step: Callable[[Any, Any], Any], *, agree: bool) -> Callable[[Any, Any], Any]:
    """Maps `step(shared, batches)` over each device's share of `[steps, batch, ...]` arrays.

    With `agree`, every device must return the same result, and one is kept. Otherwise the
    results are `[batch, ...]` arrays, and are joined.
    """
    devices = jax.local_device_count()
    mapped = jax.pmap(step, AXIS, in_axes=(None, 1), out_axes=None if agree else 0)

    def run(shared: Any, batches: Any) -> Any:
        shares = jax.tree.map(lambda x: x.reshape(len(x), devices, -1, *x.shape[2:]), batches)
        results = mapped(shared, shares)
        return results if agree else jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), results)

    return run
