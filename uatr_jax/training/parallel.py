"""Data parallelism: every device, on any host, holds the whole state and a share of each batch."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from uatr_jax import ops
from uatr_jax.errors import UatrError
from uatr_jax.ops import compiler, tuning

AXIS = "devices"

Tree = TypeVar("Tree")


def _mesh() -> Mesh:
    return Mesh(np.array(ops.devices()), (AXIS,))


def shared_axis() -> str | None:
    """The axis to average over. One device has none, and XLA would not see that."""
    return AXIS if _mesh().size > 1 else None


def everywhere() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec())


def by_example() -> NamedSharding:
    """For arrays of shape `[steps, batch, ...]`."""
    return NamedSharding(_mesh(), PartitionSpec(None, AXIS))


def replicate(tree: Tree) -> Tree:
    """A copy on every device, of values that every process has."""
    if jax.process_count() == 1:
        return jax.device_put(tree, everywhere(), may_alias=False)
    # `device_put` would have the hosts compare each array.
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(everywhere(), np.array(x)), tree
    )


def shapes_of(tree: Tree) -> Tree:
    """What stands for `replicate(tree)` when a program is traced."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere()), tree
    )


def jit(function: Callable[..., Any], deterministic: bool = False, **options: Any) -> Any:
    """With this platform's compiler options, and results that every device holds."""
    tuned = compiler.options(deterministic=deterministic)
    return jax.jit(function, out_shardings=everywhere(), compiler_options=tuned, **options)


def check_batch_size(batch_size: int) -> None:
    devices = jax.device_count()
    if batch_size % devices:
        below = batch_size // devices * devices
        choices = " or ".join(str(size) for size in (below, below + devices) if size)
        raise UatrError(
            f"train.batch_size is {batch_size}, which {devices} devices cannot share equally. "
            f"Use a multiple of {devices}, such as --config.train.batch_size={choices}."
        )


def advice_on_devices(batch_size: int, shape: tuple[int, ...]) -> str | None:
    """Says so if the batch is too small for several GPUs to be faster than one."""
    devices = _mesh().size
    share = batch_size // devices
    if devices == 1 or share * math.prod(shape) >= tuning.current().fewest_values_a_device:
        return None
    return (
        f"Each of the {devices} GPUs gets only {share} examples a step, and they must exchange "
        "results several times in it, so one GPU may well be faster: set CUDA_VISIBLE_DEVICES=0. "
        "The sweep command keeps them all busy, with a run on each."
    )


def over_devices(step: Callable[[Any, Any], Any], *, agree: bool) -> Callable[[Any, Any], Any]:
    """Maps `step(shared, batches)` over each device's share of `[steps, batch, ...]` arrays.

    With `agree`, every device must return the same result, and one is kept. Otherwise the
    results are `[batch, ...]` arrays, and are joined. `pmap` is this, for one host's arrays.
    """
    return jax.shard_map(
        step,
        mesh=_mesh(),
        in_specs=(everywhere().spec, by_example().spec),
        out_specs=PartitionSpec() if agree else PartitionSpec(AXIS),
        check_vma=False,
    )
