"""What training, prediction and export ask of a front end."""

import dataclasses
import functools
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import BeforeValidator, Field

from uatr_jax.errors import UatrError
from uatr_jax.threads import map_ahead


def _square(size: object) -> object:
    return (size, size) if isinstance(size, int) else size


Side = Annotated[int, Field(ge=16, le=4096)]
ImageSize = Annotated[tuple[Side, Side] | None, BeforeValidator(_square)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """A pure function from a batch of waveforms to a batch of features.

    A subclass describes one clip, so no clip can depend on its batch. Its fields become the
    config's `frontend.*` keys. Training keeps the `compact` features and resizes each batch,
    because pictures can be ten times as large.
    """

    sample_rate: Annotated[int, Field(ge=1_000, le=384_000)] = 22_050
    image_size: ImageSize = None
    """The `(height, width)` to which maps are resized. A vector has none to change."""

    rank: ClassVar[int] = 3
    """Axes of one example: 3 for `[bins, frames, channels]`, 1 for a vector."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ()

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "*shape"]:
        raise NotImplementedError

    def __call__(self, waves: np.ndarray | Array) -> Float[Array, "b *resized"]:
        return self.resize(self.compact(waves))

    def compact(self, waves: np.ndarray | Array) -> Float[Array, "b *shape"]:
        if waves.ndim != 2:
            raise UatrError(f"A front end takes [batch, samples], not shape {waves.shape}.")
        if jax.default_backend() != "cpu":
            return _transform_batch(self, waves)
        # On CPU a clip at a time stays in the cache, and XLA shares so little work badly.
        if isinstance(waves, jax.core.Tracer) or len(waves) == 0:
            return jax.lax.map(functools.partial(_transform, self), waves)
        clips = map_ahead(lambda wave: np.asarray(_transform(self, wave)), np.asarray(waves))
        return jax.device_put(np.stack(list(clips)))

    def resize(self, features: Float[Array, "b *shape"]) -> Float[Array, "b *resized"]:
        return (
            _resize(features, self.image_size) if self.image_size and self.rank == 3 else features
        )

    def compact_shape(self, samples: int) -> tuple[int, ...]:
        """The shape of one clip's compact features, found without compiling."""
        return _transform.eval_shape(self, jax.ShapeDtypeStruct((samples,), jnp.float32)).shape

    def output_shape(self, samples: int) -> tuple[int, ...]:
        compact = jax.ShapeDtypeStruct((1, *self.compact_shape(samples)), jnp.float32)
        return jax.eval_shape(self.resize, compact).shape[1:]


@functools.partial(jax.jit, static_argnums=1)
def _resize(maps: Array, size: tuple[int, int]) -> Array:
    """Enlarges cells as a plot draws them; shrinks by averaging, so that no line is lost."""
    for axis, length in ((2, size[1]), (1, size[0])):
        cells = maps.shape[axis]
        if length >= cells:
            nearest = (2 * np.arange(length) + 1) * cells // (2 * length)
            maps = jnp.take(maps, nearest, axis, mode="clip")
        else:
            shape = (*maps.shape[:axis], length, *maps.shape[axis + 1 :])
            maps = jax.image.resize(maps, shape, "linear")
    return maps


@functools.partial(jax.jit, static_argnums=0)
def _transform(frontend: FrontEnd, wave: Array) -> Array:
    # TPUs and recent GPUs round matrix products to 8-11 bits unless told otherwise.
    with jax.default_matmul_precision("highest"):
        return frontend.transform(wave.astype(jnp.float32))


@functools.partial(jax.jit, static_argnums=0)
def _transform_batch(frontend: FrontEnd, waves: Array) -> Array:
    return jax.vmap(functools.partial(_transform, frontend))(waves)
