"""CLAP's audio tower (Wu et al. 2023), which is the HTS-AT transformer (Chen et al. 2022)."""

from collections.abc import Iterable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.models.baselines.swin import swin_layers
from uatr_jax.models.layers import Dense, StandardisingHead
from uatr_jax.models.layers.initialisers import ones, zeros
from uatr_jax.models.network import Network
from uatr_jax.models.weights import Tensors
from uatr_jax.ops.batching import within_cache
from uatr_jax.types import Keys, Outputs

# The spectrogram is cut into this many stretches of time, which are stacked into a square.
FOLDS = 4
_ENCODER = "audio_model.audio_encoder."


def _stretched(x: Float[Array, "b frames bands"], length: int) -> Float[Array, "b length bands"]:
    """PyTorch's bicubic interpolation with aligned corners, which `jax.image` does not offer."""
    places = np.linspace(0, x.shape[1] - 1, length)
    taps = np.floor(places).astype(int) + np.arange(-1, 3)[:, None]
    far, a = np.abs(places - taps), -0.75
    inner, outer = ((a + 2) * far - (a + 3)) * far**2 + 1, a * (((far - 5) * far + 8) * far - 4)
    shares = np.where(far <= 1, inner, outer).astype(x.dtype)
    terms = (
        jnp.take(x, tap.clip(0, x.shape[1] - 1), axis=1, mode="clip") * share[:, None]
        for tap, share in zip(taps, shares, strict=True)
    )
    return sum(terms, start=jnp.zeros((), x.dtype))


def _through(layers: Iterable[nnx.Module], x: Array) -> Array:
    for layer in layers:
        x = layer(x)
    return x


class BandScaling(nnx.Module):
    """The tower's first BatchNorm with its statistics folded in, so fine-tuning keeps them."""

    def __init__(self, bands: int) -> None:
        self.scale = nnx.Param(ones(None, (bands,)))
        self.bias = nnx.Param(zeros(None, (bands,)))

    def __call__(self, x: Float[Array, "b frames bands"]) -> Float[Array, "b frames bands"]:
        return x * self.scale[...] + self.bias[...]


class CLAP(Network):
    """Takes `clap_mel`'s decibels. Its embedding is CLAP's own: 512 values, of unit length.

    The branch that fuses crops of a clip longer than 10 s is left out, as no such clip gets here.
    """

    hub_weights = "laion/clap-htsat-fused"
    depths: ClassVar[tuple[int, ...]] = (2, 2, 6, 2)
    width: ClassVar[int] = 96
    embedding_width: ClassVar[int] = 512

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        bands, frames, channels = input_shape
        self.frames = FOLDS * FOLDS * bands
        if channels != 1 or frames > self.frames:
            raise UatrError(
                f"clap takes one channel, with at most {FOLDS * FOLDS} frames for each band, and "
                f"these features are {bands}x{frames}x{channels}. Use frontend.name=clap_mel."
            )
        self.bands = BandScaling(bands)
        self.layers = nnx.List(
            swin_layers(1, width=self.width, heads=4, window=8, depths=self.depths, rngs=rngs)
        )
        self.hidden = Dense(self.width << len(self.depths) - 1, self.embedding_width, rngs=rngs)
        self.project = Dense(self.embedding_width, self.embedding_width, rngs=rngs)
        self.head = StandardisingHead(self.embedding_width, num_classes, rngs=rngs)

    def _as_square(self, x: Float[Array, "b bands frames 1"]) -> Float[Array, "b side side 1"]:
        batch, bands, _, _ = x.shape
        by_time = _stretched(self.bands(x[..., 0].swapaxes(1, 2)), self.frames)
        folds = by_time.reshape(batch, FOLDS, -1, bands).swapaxes(2, 3)
        return folds.reshape(batch, FOLDS * bands, -1, 1)

    def __call__(self, x: Float[Array, "b bands frames 1"], keys: Keys = None) -> Outputs:
        # The first two stages have two thirds of the activations, and few of the weights.
        early = 2 + sum(self.depths[:2])
        x = within_cache(lambda x: _through(self.layers[:early], self._as_square(x)), x)
        x = _through(self.layers[early:], x)
        full = self.project.kernel.dtype
        projected = self.project(nnx.relu(self.hidden(x.mean((1, 2), full)))).astype(full)
        embedding = projected / jnp.sqrt(jnp.square(projected).sum(1, keepdims=True) + 1e-24)
        return Outputs(self.head(embedding), embedding)

    def published(self, tensors: Tensors) -> dict[str, np.ndarray]:
        """The audio tower of a file in Transformers' layout, under our names."""

        def pair(ours: str, theirs: str) -> dict[str, np.ndarray]:
            weight, bias = tensors[f"{theirs}.weight"], tensors[f"{theirs}.bias"]
            if weight.ndim == 1:
                return {f"{ours}.scale": weight, f"{ours}.bias": bias}
            return {f"{ours}.kernel": weight.reshape(len(weight), -1).T, f"{ours}.bias": bias}

        def window_layer(ours: str, theirs: str) -> dict[str, np.ndarray]:
            attention = f"{theirs}attention.self."
            parts = [pair(f"{ours}qkv", attention + name) for name in ("query", "key", "value")]
            return {
                **{name: np.hstack([part[name] for part in parts]) for name in parts[0]},
                f"{ours}offsets": tensors[f"{attention}relative_position_bias_table"],
                **pair(f"{ours}attention_norm", f"{theirs}layernorm_before"),
                **pair(f"{ours}project", f"{theirs}attention.output.dense"),
                **pair(f"{ours}mlp_norm", f"{theirs}layernorm_after"),
                **pair(f"{ours}widen", f"{theirs}intermediate.dense"),
                **pair(f"{ours}narrow", f"{theirs}output.dense"),
            }

        def merging(ours: str, theirs: str) -> dict[str, np.ndarray]:
            arrays = pair(f"{ours}norm", f"{theirs}norm")
            arrays[f"{ours}project.kernel"] = tensors[f"{theirs}reduction.weight"].T
            # Theirs joins a tile's four tokens column by column, and ours row by row.
            return {
                name: array.reshape(2, 2, -1).swapaxes(0, 1).reshape(array.shape)
                for name, array in arrays.items()
            }

        scale, bias, mean, variance = (
            tensors[f"{_ENCODER}batch_norm.{name}"]
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        if f"{_ENCODER}patch_embed.mel_conv2d.weight" not in tensors:
            raise UatrError(
                "These are the weights of an unfused CLAP, which was trained on other mel bands "
                f"than clap_mel gives. Use those of {self.hub_weights}."
            )
        scale = scale / np.sqrt(variance + 1e-5)
        arrays = {"bands.scale": scale, "bands.bias": bias - mean * scale}
        arrays |= pair("layers.0.project", f"{_ENCODER}patch_embed.proj")
        arrays |= pair("layers.0.norm", f"{_ENCODER}patch_embed.norm")
        layers = (f"layers.{number}" for number in range(1, len(self.layers)))
        for stage, depth in enumerate(self.depths):
            if stage:
                arrays |= merging(f"{next(layers)}.", f"{_ENCODER}layers.{stage - 1}.downsample.")
            for block in range(depth):
                theirs = f"{_ENCODER}layers.{stage}.blocks.{block}."
                arrays |= window_layer(f"{next(layers)}.", theirs)
        arrays |= pair(next(layers), f"{_ENCODER}norm")
        arrays |= pair("hidden", "audio_projection.linear1")
        return arrays | pair("project", "audio_projection.linear2")
