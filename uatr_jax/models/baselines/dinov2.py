"""DINOv2's small vision transformer (Oquab et al. 2024), with a head for use on frozen features."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.baselines.vit import WIDTHS, ViT
from uatr_jax.models.layers import StandardisingHead
from uatr_jax.models.weights import for_channels

PATCH = 14


class DINOv2(ViT):
    hub_weights = "facebook/dinov2-small"
    epsilon = 1e-6

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(input_shape, num_classes, size="small", patch=PATCH, rngs=rngs)
        self.head = StandardisingHead(2 * WIDTHS["small"], num_classes, rngs=rngs)

    def pool(self, x: Float[Array, "b tokens width"]) -> Float[Array, "b twice"]:
        x = self.norm(x)
        return jnp.hstack([x[:, 0], x[:, 1:].mean(1)])

    def published(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Its makers' weights under our names, with each layer's scales folded in."""

        def pair(ours: str, theirs: str, gain: np.ndarray | float = 1.0) -> dict[str, np.ndarray]:
            weight = tensors[f"{theirs}.weight"]
            return {
                f"{ours}.{'kernel' if weight.ndim > 1 else 'scale'}": gain * weight.T,
                f"{ours}.bias": gain * tensors[f"{theirs}.bias"],
            }

        first, *positions = tensors["embeddings.position_embeddings"][0]
        square = np.reshape(positions, (side := round(len(positions) ** 0.5), side, -1))
        resized = jax.image.resize(square, (*self.grid, len(first)), "cubic").reshape(
            -1, len(first)
        )
        weights = {
            "class_token": tensors["embeddings.cls_token"][0],
            "positions": np.vstack([first, resized]),
            **pair("embed", "embeddings.patch_embeddings.projection"),
            **pair("norm", "layernorm"),
        }
        channels = self.embed.in_features // PATCH**2
        patch = for_channels(weights["embed.kernel"].swapaxes(0, 1), channels)
        weights["embed.kernel"] = patch.reshape(-1, len(first))
        for number in range(len(self.layers)):
            ours, theirs = f"layers.{number}.", f"encoder.layer.{number}."
            gains = [tensors[f"{theirs}layer_scale{n}.lambda1"] for n in (1, 2)]
            parts = [
                pair(f"{ours}qkv", f"{theirs}attention.attention.{name}")
                for name in ("query", "key", "value")
            ]
            weights |= {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
            weights |= pair(f"{ours}project", f"{theirs}attention.output.dense", gains[0])
            weights |= pair(f"{ours}widen", f"{theirs}mlp.fc1")
            weights |= pair(f"{ours}narrow", f"{theirs}mlp.fc2", gains[1])
            weights |= pair(f"{ours}attention_norm", f"{theirs}norm1")
            weights |= pair(f"{ours}mlp_norm", f"{theirs}norm2")
        return weights
