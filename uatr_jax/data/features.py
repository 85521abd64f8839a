"""Features by example index, computed once and kept."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from uatr_jax.data.feature_tables import TABLES, Layout
from uatr_jax.data.noise import Reader
from uatr_jax.data.packing import Packing
from uatr_jax.frontends import FrontEnd
from uatr_jax.ops import compiler, tuning
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead

SCALING_SAMPLE = 2048


def in_rows_of(indices: np.ndarray, width: int) -> np.ndarray:
    """`indices` as full rows, the last filled up from the start."""
    return np.resize(indices, (math.ceil(len(indices) / width), width))


def spread_sample(rows: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced rows, which covers every class and recording because they lie in order."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def layout_of(
    frontend: FrontEnd | None, inputs: tuple[int, ...], precision: str, sharding: NamedSharding
) -> Layout:
    """Maps are packed for a network in 16 bits, whose own rounding of them is far coarser.

    That holds wherever they are kept, so that the place has no say in a run's result.
    """
    if frontend is None:
        return Layout(inputs, None, sharding)
    shape = frontend.compact_shape(inputs)
    packed = precision != "float32" and frontend.scaled_over
    return Layout(shape, Packing(shape, frontend.scaled_over) if packed else None, sharding)


@functools.cache
def extractor(frontend: FrontEnd, layout: Layout, deterministic: bool = False) -> Any:
    """One program for all the accelerators, which is only ever given whole chunks."""
    own = layout.by_row.spec
    mapped = jax.shard_map(
        frontend.compact, mesh=layout.by_row.mesh, in_specs=own, out_specs=own, check_vma=False
    )
    return jax.jit(mapped, compiler_options=compiler.options(deterministic=deterministic))


@functools.cache
def _packer(layout: Layout) -> Callable[[Array], Array]:
    if layout.packing is None:
        return lambda features: features
    return jax.jit(layout.packing.pack, out_shardings=layout.by_row)


@functools.cache
def _applier(layout: Layout, function: Callable[[Array, Any], Array], option: Any) -> Any:
    everywhere = NamedSharding(layout.sharding.mesh, PartitionSpec())
    return jax.jit(lambda chunk: function(chunk[0], option), out_shardings=everywhere)


class Features:
    """The features of every example, in the `place` that `placement.choose` gives.

    Without a front end it keeps the inputs as they are read.
    """

    def __init__(
        self,
        read: Reader,
        examples: int,
        frontend: FrontEnd | None,
        layout: Layout,
        place: str = "device",
        deterministic: bool = False,
    ) -> None:
        self._frontend, self.layout, self.shape = frontend, layout, layout.shape
        chunks = in_rows_of(np.arange(examples), layout.chunk)
        self._table = TABLES[place](layout, len(chunks))
        computed = progress(
            "Features", self._compute(read, chunks, deterministic), total=len(chunks)
        )
        for number, chunk in enumerate(computed):
            self._table.write(number, _packer(layout)(chunk))

    def _compute(self, read: Reader, chunks: np.ndarray, deterministic: bool) -> Iterator[Array]:
        """Each host reads only the examples that fall to its own devices."""
        sharding, frontend = self.layout.by_row, self._frontend
        on_cpu = tuning.current().clip_by_clip

        def load(rows: np.ndarray) -> Array:
            shares = []
            for device, index in sharding.addressable_devices_indices_map(rows.shape).items():
                own = rows[index]
                share = _on_cpu(frontend, read, own) if frontend and on_cpu else read(own)
                shares.append(jax.device_put(share, device))
            shape = (len(rows), *shares[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, sharding, shares)

        loaded = map_ahead(load, chunks, workers=2)  # One reads while the other computes.
        if on_cpu or not frontend:
            return loaded
        extract = extractor(frontend, self.layout, deterministic)
        # Waiting keeps the inputs from piling up in the device's queue.
        return (extract(inputs).block_until_ready() for inputs in loaded)

    def batches(self, calls: list[np.ndarray]) -> Iterator[Array]:
        """The features of each call's `[steps, batch]` rows, shared among the devices."""
        return self._table.batches(calls)

    def map(
        self, function: Callable[[Array, Any], Array], option: Any, rows: np.ndarray
    ) -> np.ndarray:
        """`function(batch, option)` over the features of `rows`, with a result for each row."""
        apply = _applier(self.layout, function, option)
        chunks = self.batches(list(in_rows_of(rows, self.layout.chunk)[:, None]))
        return np.concatenate([np.asarray(apply(chunk)) for chunk in chunks])[: len(rows)]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The features of a few examples, on the host."""
        return self.map(_unchanged, None, rows)

    def scaling(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of each bin and channel over (a sample of) `rows`."""
        assert self._frontend is not None
        axes = tuple(1 + axis for axis in self._frontend.scaled_over)
        moments = self.map(_moments, axes, spread_sample(rows, SCALING_SAMPLE))
        means, variances = moments.astype(np.float64).swapaxes(0, 1)
        mean, std = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
        return mean.astype(np.float32), self._frontend.deviation(mean, std).astype(np.float32)


def _on_cpu(frontend: FrontEnd, read: Reader, rows: np.ndarray) -> Array | np.ndarray:
    """Clips are transformed one by one, so those that only fill up a chunk need not be."""
    distinct, places = np.unique(rows, return_inverse=True)
    if frontend.domain != "audio" or len(distinct) == len(rows):
        return frontend.compact(read(rows))
    return np.asarray(frontend.compact(read(distinct)))[places]


def _unchanged(features: Array, _: None) -> Array:
    return features


def _moments(features: Array, axes: tuple[int, ...]) -> Array:
    return jnp.stack([features.mean(axes, keepdims=True), features.var(axes, keepdims=True)], 1)
