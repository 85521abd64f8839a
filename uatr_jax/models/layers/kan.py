"""Kolmogorov-Arnold networks: every edge is `w SiLU(x) + spline(x)`."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers.initialisers import uniform
from uatr_jax.models.layers.standard import LayerNorm

DEGREE = 3
INTERVALS = 5


class Knots(nnx.Variable):
    """Spline knots: stored with the weights, moved by `update_grid` and not by the optimiser."""


def b_splines(
    x: Float[Array, "b inputs"], knots: Float[Array, "inputs knots"]
) -> Float[Array, "b inputs bases"]:
    """Cubic B-spline bases by the Cox-de Boor recursion; zero beyond the outer knots."""
    offset = x[..., None] - knots
    bases = ((offset[..., :-1] >= 0) & (offset[..., 1:] < 0)).astype(x.dtype)
    for degree in range(1, DEGREE + 1):
        rise = offset[..., :-degree] / (knots[:, degree:] - knots[:, :-degree])
        bases = rise[..., :-1] * bases[..., :-1] + (1 - rise[..., 1:]) * bases[..., 1:]
    return bases


class KANLayer(nnx.Module):
    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        knots = np.arange(-DEGREE, INTERVALS + DEGREE + 1, dtype=np.float32) * 2 / INTERVALS - 1
        self.knots = Knots(jax.device_put(np.tile(knots, (inputs, 1))))
        self.norm = LayerNorm(inputs, rngs=rngs)  # The splines vanish beyond +-2.2.
        self.base = nnx.Param(uniform(inputs**-0.5)(rngs.params(), (inputs, outputs)))
        self.spline = nnx.Param(
            uniform(0.1 * inputs**-0.5)(rngs.params(), (inputs, INTERVALS + DEGREE, outputs))
        )

    def __call__(self, x: Float[Array, "b inputs"]) -> Float[Array, "b outputs"]:
        x = self.norm(x)
        splines = jnp.einsum("bik,iko->bo", b_splines(x, self.knots[...]), self.spline[...])
        return nnx.silu(x) @ self.base[...] + splines

    def penalty(self) -> Float[Array, ""]:
        """The L1 norm of the edges plus the entropy of their shares, which favours few edges."""
        strength = jnp.abs(self.spline[...]).mean(axis=1)
        share = strength / (strength.sum() + 1e-12)
        return strength.sum() - (share * jnp.log(share + 1e-12)).sum()

    def update_grid(self, x: Float[Array, "b inputs"]) -> None:
        """Moves the knots to the quantiles of `x`, and refits each spline to its old shape."""
        x = self.norm(x)
        steps = np.linspace(0, 1, INTERVALS + 1, dtype=np.float32)
        # The margin and the even share keep the knots apart when inputs repeat.
        low, high = x.min(0)[:, None] - 0.1, x.max(0)[:, None] + 0.1
        inner = 0.9 * jnp.quantile(x, steps, axis=0).T + 0.1 * (low + (high - low) * steps)
        outer = (high - low) / INTERVALS * np.arange(1, DEGREE + 1, dtype=np.float32)
        knots = jnp.hstack([inner[:, :1] - outer[:, ::-1], inner, inner[:, -1:] + outer])

        # Evenly spread points hold the fit where a small sample leaves gaps.
        points = jnp.vstack([x, jnp.linspace(inner[:, 0], inner[:, -1], 32)])
        old, new = b_splines(points, self.knots[...]), b_splines(points, knots)
        with jax.default_matmul_precision("highest"):
            gram = jnp.einsum("bik,bil->ikl", new, new) + 1e-4 * jnp.eye(new.shape[-1])
            target = jnp.einsum("bik,bil->ikl", new, old) @ self.spline[...]
            self.spline[...] = jnp.linalg.solve(gram, target)
        self.knots[...] = knots


class KAN(nnx.Module):
    """A stack of KAN layers (BAHTNet's Eq. 15)."""

    def __init__(self, widths: Sequence[int], *, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List([KANLayer(*pair, rngs=rngs) for pair in itertools.pairwise(widths)])

    def __call__(self, x: Float[Array, "b inputs"]) -> Float[Array, "b outputs"]:
        for layer in self.layers:
            x = layer(x)
        return x

    def penalty(self) -> Float[Array, ""]:
        return jnp.stack([layer.penalty() for layer in self.layers]).sum()

    def update_grid(self, x: Float[Array, "b inputs"]) -> None:
        for layer in self.layers:
            layer.update_grid(x)
            x = layer(x)
