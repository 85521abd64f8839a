"""A run's classifier for use inside JAX: under `jit`, `grad` and `vmap`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uatr_jax import models
from uatr_jax.errors import UatrError
from uatr_jax.inference.arrays import as_numpy
from uatr_jax.inference.card import Card
from uatr_jax.inference.restoring import Restored
from uatr_jax.runs import RunDir
from uatr_jax.types import Outputs


def as_read(card: Card, batch: Array) -> Array:
    """As `predict` reads it: in floats with a full scale of 1, and waveforms less their mean."""
    if card.medium != "features" and jnp.issubdtype(batch.dtype, jnp.integer):
        limits = jnp.iinfo(batch.dtype)
        batch = batch / np.float32(limits.max + (card.medium == "audio"))
    batch = batch.astype(jnp.float32)
    if card.medium == "audio":
        return batch - batch.mean(1, keepdims=True)
    if card.medium == "image":
        colour = batch if batch.ndim == 4 else batch[..., None]
        return jnp.broadcast_to(colour, (len(batch), *card.input_shape))
    return batch


class Differentiable:
    """Always in float32, so that gradients neither overflow nor round away."""

    def __init__(self, run: RunDir) -> None:
        # Its first use may be under the user's `jit`, whose tracers must not be kept.
        with jax.core.eval_context():
            self._restored = restored = Restored(run, "float32")
            self._arrays = jax.device_put(restored.arrays)
        card = restored.card
        self._outputs = jax.jit(lambda arrays, x: restored.outputs(arrays, as_read(card, x)))
        self._features = jax.jit(lambda arrays, x: restored.features(arrays, as_read(card, x)))

    def outputs(self, batch: Any) -> Outputs:
        return self._outputs(self._arrays, self._checked(batch))

    def features(self, batch: Any) -> Array:
        return self._features(self._arrays, self._checked(batch))

    def network(self) -> models.Network:
        with jax.core.eval_context():
            return self._restored.network()

    def _checked(self, given: Any) -> Array | np.ndarray:
        batch = given if isinstance(given, jax.Array) else as_numpy(given)
        card = self._restored.card
        shape = tuple(card.input_shape)
        grey = [shape[:2], (*shape[:2], 1)] if card.medium == "image" else []
        if batch.shape[1:] not in (shape, *grey) or not len(batch):
            wanted = {
                "audio": f"waveforms at {card.reading.get('sample_rate')} Hz",
                "image": "images",
                "features": "features",
            }
            raise UatrError(
                f"This model takes a batch of {wanted[card.medium]}, of shape "
                f"[batch, {', '.join(map(str, shape))}], not {list(batch.shape)}. "
                "`predict` and `embed` take single examples, and sound or images of any size."
            )
        integers = {"audio": ("int16",), "image": ("uint8", "uint16")}.get(card.medium)
        floats = jnp.issubdtype(batch.dtype, jnp.floating)
        if integers and not floats and batch.dtype.name not in integers:
            raise UatrError(
                f"A batch must hold floats or {' or '.join(integers)}, not {batch.dtype}, whose "
                "full scale is not known."
            )
        return batch
