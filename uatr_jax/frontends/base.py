"""What training, prediction and export ask of a front end."""

import dataclasses
import functools
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field

from uatr_jax.errors import UatrError
from uatr_jax.threads import map_ahead


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """A pure function from a batch of waveforms to a batch of features.

    A subclass describes one clip, so no clip can depend on its batch. Its fields become the
    config's `frontend.*` keys.
    """

    sample_rate: Annotated[int, Field(ge=1_000, le=384_000)] = 22_050

    channel_names: ClassVar[tuple[str, ...]] = ()
    pooled_axes: ClassVar[tuple[int, ...]] = (1,)
    """Axes of one example that share a mean and a deviation when features are scaled: time."""

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "*shape"]:
        raise NotImplementedError

    def __call__(self, waves: np.ndarray | Array) -> Float[Array, "b *shape"]:
        if waves.ndim != 2:
            raise UatrError(f"A front end takes [batch, samples], not shape {waves.shape}.")
        if jax.default_backend() != "cpu":
            return _transform_batch(self, waves)
        # On CPU a clip at a time stays in the cache, and XLA shares so little work badly.
        if isinstance(waves, jax.core.Tracer) or len(waves) == 0:
            return jax.lax.map(functools.partial(_transform, self), waves)
        clips = map_ahead(lambda wave: np.asarray(_transform(self, wave)), np.asarray(waves))
        return jax.device_put(np.stack(list(clips)))

    def output_shape(self, samples: int) -> tuple[int, ...]:
        """The shape of one clip's features, found without compiling."""
        return _transform.eval_shape(self, jax.ShapeDtypeStruct((samples,), jnp.float32)).shape


@functools.partial(jax.jit, static_argnums=0)
def _transform(frontend: FrontEnd, wave: Array) -> Array:
    # TPUs and recent GPUs round matrix products to 8-11 bits unless told otherwise.
    with jax.default_matmul_precision("highest"):
        return frontend.transform(wave.astype(jnp.float32))


@functools.partial(jax.jit, static_argnums=0)
def _transform_batch(frontend: FrontEnd, waves: Array) -> Array:
    return jax.vmap(functools.partial(_transform, frontend))(waves)
