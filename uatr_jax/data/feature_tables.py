"""Where a run keeps its features: on the devices, in the host's memory, or in a file."""

import dataclasses
import functools
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from uatr_jax.data.packing import Packing
from uatr_jax.errors import UatrError
from uatr_jax.frontends.base import aligned
from uatr_jax.io import files
from uatr_jax.ops import compiler
from uatr_jax.process.threads import map_ahead

CHUNK = 64
# One thread copies about 5 GB a second, and each more holds two more calls on the device.
READERS = 2


@dataclasses.dataclass(frozen=True)
class Layout:
    """How an example's features are stored, and how batches of them are shared among devices."""

    shape: tuple[int, ...]
    packing: Packing | None
    sharding: NamedSharding
    """Of `[steps, batch, ...]` arrays."""

    @property
    def stored(self) -> tuple[tuple[int, ...], Any]:
        """The shape and type of a table's row."""
        return ((self.packing.width,), np.uint16) if self.packing else (self.shape, np.float32)

    @property
    def row_bytes(self) -> int:
        shape, dtype = self.stored
        return math.prod(shape) * np.dtype(dtype).itemsize

    @property
    def devices(self) -> int:
        return self.sharding.mesh.size

    @property
    def chunk(self) -> int:
        """How many examples are computed, and written, at once."""
        return math.lcm(CHUNK, self.devices)

    @property
    def by_row(self) -> NamedSharding:
        return NamedSharding(self.sharding.mesh, PartitionSpec(self.sharding.spec[1]))

    def unpack(self, rows: Array) -> Array:
        return self.packing.unpack(rows) if self.packing else rows


class DeviceTable:
    """Each device keeps the share of each chunk that it computed, so their memories add up."""

    def __init__(self, layout: Layout, chunks: int) -> None:
        shape, dtype = layout.stored
        self._layout = layout
        self._rows = jnp.zeros((chunks * layout.chunk, *shape), dtype, device=layout.by_row)

    def write(self, number: int, chunk: Array) -> None:
        self._rows = writer(self._layout)(self._rows, chunk, np.int32(number))

    def batches(self, calls: list[np.ndarray]) -> Iterator[Array]:
        # A gather is queued on the device, with nothing to wait for.
        return (gatherer(self._layout)(self._rows, rows) for rows in calls)


@functools.cache
def writer(layout: Layout) -> Any:
    """`(table, chunk, number) -> table`, in place."""

    def write(table: Array, chunk: Array, number: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(table, chunk, number * len(chunk), 0)

    own = layout.by_row.spec
    mapped = jax.shard_map(
        write, mesh=layout.sharding.mesh, in_specs=(own, own, PartitionSpec()), out_specs=own
    )
    options = compiler.options("in place")
    return jax.jit(mapped, donate_argnums=0, out_shardings=layout.by_row, compiler_options=options)


@functools.cache
def gatherer(layout: Layout) -> Any:
    """`(table, rows) -> features`, for `[steps, batch]` rows."""
    axis, share = layout.sharding.spec[1], layout.chunk // layout.devices

    def gather(table: Array, rows: Array) -> Array:
        if layout.devices == 1:
            return layout.unpack(table.take(rows, axis=0, mode="clip"))
        chunk, place = jnp.divmod(rows, layout.chunk)
        found = layout.unpack(table.take(chunk * share + place % share, axis=0, mode="clip"))
        # One device has each row, and the others add zeros to it.
        held = place // share == lax.axis_index(axis)
        found = jnp.where(jnp.expand_dims(held, range(2, found.ndim)), found, 0)
        return lax.psum_scatter(found, axis, scatter_dimension=1, tiled=True)

    mapped = jax.shard_map(
        gather,
        mesh=layout.sharding.mesh,
        in_specs=(layout.by_row.spec, PartitionSpec()),
        out_specs=layout.sharding.spec,
    )
    return jax.jit(mapped, out_shardings=layout.sharding)


@functools.cache
def _unpacker(layout: Layout) -> Any:
    return jax.jit(layout.unpack, out_shardings=layout.sharding)


class _OffDevice:
    """Every host keeps every row, since any may fall to its devices."""

    _layout: Layout

    def _put(self, first: int, rows: np.ndarray) -> None:
        raise NotImplementedError

    def _take(self, rows: np.ndarray, into: np.ndarray) -> None:
        raise NotImplementedError

    def write(self, number: int, chunk: Array) -> None:
        self._put(number * len(chunk), multihost_utils.process_allgather(chunk, tiled=True))

    def _send(self, rows: np.ndarray) -> Array:
        shape, dtype = self._layout.stored

        def share(index: Any) -> np.ndarray:
            own = rows[index[:2]]
            words = -(-own.size * self._layout.row_bytes // 4)
            found = aligned((words,)).view(dtype)[: own.size * math.prod(shape)]
            self._take(own.ravel(), found.reshape(-1, *shape))
            return found.reshape(*own.shape, *shape)

        return jax.make_array_from_callback((*rows.shape, *shape), self._layout.sharding, share)

    def batches(self, calls: list[np.ndarray]) -> Iterator[Array]:
        """Each is read and sent while the call before is running."""
        sent = map_ahead(self._send, calls, workers=READERS)
        return map(_unpacker(self._layout), sent) if self._layout.packing else sent


class HostTable(_OffDevice):
    def __init__(self, layout: Layout, chunks: int) -> None:
        shape, dtype = layout.stored
        self._layout, self._rows = layout, np.empty((chunks * layout.chunk, *shape), dtype)

    def _put(self, first: int, rows: np.ndarray) -> None:
        self._rows[first : first + len(rows)] = rows

    def _take(self, rows: np.ndarray, into: np.ndarray) -> None:
        self._rows.take(rows, axis=0, out=into, mode="clip")  # Any other mode copies twice.


class FileTable(_OffDevice):
    """The file has no name, so the system frees it however the process ends.

    It is read rather than mapped, so that what the system caches of it is not the process's memory.
    """

    def __init__(self, layout: Layout, chunks: int) -> None:
        self._layout, self._folder = layout, files.cache_dir("features")
        self._bytes = chunks * layout.chunk * layout.row_bytes
        if self._bytes > (free := shutil.disk_usage(self._folder).free):
            raise self._no_room(f"only {free / 1e9:.1f} GB are free there")
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def _no_room(self, cause: str) -> UatrError:
        return UatrError(
            f"The features need {self._bytes / 1e9:.1f} GB in {self._folder}, and {cause}. Set "
            "UATR_JAX_CACHE to a folder on a larger disk, or raise --config.train.host_memory_gb."
        )

    def _put(self, first: int, rows: np.ndarray) -> None:
        try:
            self._file.seek(first * self._layout.row_bytes)
            self._file.write(np.ascontiguousarray(rows).data)
            self._file.flush()
        except OSError as error:
            raise self._no_room(f"writing failed ({error.strerror})") from None

    def _take(self, rows: np.ndarray, into: np.ndarray) -> None:
        size = self._layout.row_bytes
        for row, example in zip(rows.tolist(), into, strict=True):
            os.preadv(self._file.fileno(), [example], row * size)


TABLES: dict[str, type[DeviceTable | HostTable | FileTable]] = {
    "device": DeviceTable,
    "host": HostTable,
    "file": FileTable,
}
