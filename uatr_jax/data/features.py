"""Features by example index: computed once where they fit, and from the clips where they do not."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from uatr_jax.console import progress
from uatr_jax.frontends import FrontEnd
from uatr_jax.threads import map_ahead

CHUNK = 64
SCALING_SAMPLE = 2048
HOST_BUDGET_BYTES = 2e9
# The rest of an accelerator's memory is left to the network.
DEVICE_BUDGET_SHARE = 0.5


def memory_budget(gigabytes: float | None) -> float:
    if gigabytes is not None:
        return gigabytes * 1e9
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return DEVICE_BUDGET_SHARE * limit if limit else HOST_BUDGET_BYTES


def in_rows_of(indices: np.ndarray, width: int) -> np.ndarray:
    """`indices` as full rows, the last filled up from the start."""
    return np.resize(indices, (math.ceil(len(indices) / width), width))


def spread_sample(rows: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced rows, which covers every class and recording because they lie in order."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


class Features:
    """`features[rows]` for `rows` of shape `[steps, batch]`, shared among the devices."""

    def __init__(
        self,
        read: Callable[[np.ndarray], np.ndarray],
        examples: int,
        frontend: FrontEnd,
        sharding: NamedSharding,
        budget_bytes: float,
    ) -> None:
        self._read, self._frontend, self._sharding = read, frontend, sharding
        self.shape = frontend.compact_shape(read(np.zeros(1, int)).shape[1:])
        self.resident = 4 * examples * math.prod(self.shape) <= budget_bytes
        self._everywhere = NamedSharding(sharding.mesh, PartitionSpec())
        self._chunk = math.lcm(CHUNK, sharding.mesh.size)
        self._table = self._compute_all(examples) if self.resident else None
        self._gather = jax.jit(
            functools.partial(jnp.take, axis=0, mode="clip"), out_shardings=sharding
        )
        self._apply = jax.jit(
            lambda function, option, chunk: function(chunk[0], option),
            static_argnums=(0, 1),
            out_shardings=self._everywhere,
        )

    def _compute(self, rows: np.ndarray) -> Array:
        """Each device computes its own share, so each host reads only the examples of its own."""
        shares = []
        for device, index in self._sharding.addressable_devices_indices_map(rows.shape).items():
            with jax.default_device(device):
                steps = [self._frontend.compact(self._read(batch)) for batch in rows[index]]
                shares.append(jax.device_put(jnp.stack(steps), device))
        shape = (*rows.shape, *self.shape)
        return jax.make_array_from_single_device_arrays(shape, self._sharding, shares)

    def _compute_all(self, examples: int) -> Array:
        chunks = in_rows_of(np.arange(examples), self._chunk)[:, None]
        table = jnp.zeros((chunks.size, *self.shape), device=self._everywhere)
        fill = jax.jit(_fill, donate_argnums=0, out_shardings=self._everywhere)
        computed = map_ahead(self._compute, chunks, workers=1)
        for number, chunk in enumerate(progress("Features", computed, total=len(chunks))):
            table = fill(table, chunk, number * self._chunk)
        return table

    def __getitem__(self, rows: np.ndarray) -> Array:
        return self._compute(rows) if self._table is None else self._gather(self._table, rows)

    def prefetch(self, calls: list[np.ndarray]) -> Iterator[Array]:
        """The features of each call's rows, made while the call before is running."""
        if self.resident:  # A gather is queued on the device, with nothing to wait for.
            return map(self.__getitem__, calls)
        return map_ahead(self.__getitem__, calls, workers=1)

    def map(
        self, function: Callable[[Array, Any], Array], option: Any, rows: np.ndarray
    ) -> np.ndarray:
        """`function(batch, option)` over the features of `rows`, with a result for each row."""
        chunks = self.prefetch(list(in_rows_of(rows, self._chunk)[:, None]))
        results = [np.asarray(self._apply(function, option, chunk)) for chunk in chunks]
        return np.concatenate(results)[: len(rows)]

    def scaling(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of each bin and channel over (a sample of) `rows`."""
        is_map, axes = self._frontend.rank == 3, tuple(1 + n for n in self._frontend.scaled_over)
        moments = self.map(_moments, axes, spread_sample(rows, SCALING_SAMPLE))
        means, variances = moments.astype(np.float64).swapaxes(0, 1)
        std = np.sqrt(variances.mean(0) + means.var(0))
        # A bin that barely moves in training, such as one above the recordings' band, must not
        # be blown up when it moves elsewhere. A vector's values have no common unit to go by.
        floor = np.maximum(0.1 * np.median(std, axis=0, keepdims=True), 1e-3) if is_map else 1e-6
        return means.mean(0).astype(np.float32), np.maximum(std, floor).astype(np.float32)


def _fill(table: Array, chunk: Array, start: int) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(table, chunk[0], start, 0)


def _moments(features: Array, axes: tuple[int, ...]) -> Array:
    return jnp.stack([features.mean(axes, keepdims=True), features.var(axes, keepdims=True)], 1)
