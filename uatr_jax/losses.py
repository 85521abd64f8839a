"""Losses: pure functions that give one value an example. Equation numbers are BAHTNet's."""

import dataclasses
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from pydantic import Field, NonNegativeFloat, PositiveFloat

from uatr_jax.registry import Registry

Logits = Float[Array, "b classes"]
Labels = Int[Array, " b"]
PerExample = Float[Array, " b"]


@dataclasses.dataclass(frozen=True)
class Loss:
    """Keyword-only fields become the config's `loss.*` keys."""

    class_counts: tuple[int, ...]
    """Examples of each class in the training part."""

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        raise NotImplementedError

    def scores(self, logits: Logits) -> Logits:
        """The class scores that this loss trains the logits to give."""
        return jax.nn.softmax(logits)


class CrossEntropy(Loss):
    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassBalanced(CrossEntropy):
    """Cross-entropy over each class's effective number of examples; the weights average 1."""

    beta: Annotated[float, Field(ge=0, lt=1)] = 0.9999

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        weights = 1 / (1 - self.beta ** np.array(self.class_counts))
        return jnp.asarray(weights / weights.mean())[labels] * super().__call__(logits, labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Focal(CrossEntropy):
    """Discounts the examples that are already right (Eq. 18)."""

    gamma: NonNegativeFloat = 2.0

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        entropy = CrossEntropy.__call__(self, logits, labels)
        # Without the floor, gamma below 1 has an infinite slope at a certain answer.
        return jnp.maximum(-jnp.expm1(-entropy), 1e-12) ** self.gamma * entropy


@dataclasses.dataclass(frozen=True, kw_only=True)
class LDAM(CrossEntropy):
    """Asks a margin of each class in proportion to `n ** -0.25` (Eq. 17)."""

    max_margin: NonNegativeFloat = 0.5
    scale: PositiveFloat = 30.0

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        counts = np.array(self.class_counts)
        margins = self.max_margin * (counts.min() / counts) ** 0.25
        shifted = logits - margins * jax.nn.one_hot(labels, len(counts))
        return CrossEntropy.__call__(self, self.scale * shifted, labels)

    def scores(self, logits: Logits) -> Logits:
        return jax.nn.softmax(self.scale * logits)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LMF(Focal, LDAM):
    """`alpha LDAM + beta focal` (Eq. 16)."""

    alpha: NonNegativeFloat = 1.0
    beta: NonNegativeFloat = 1.0

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        ldam, focal = LDAM.__call__(self, logits, labels), Focal.__call__(self, logits, labels)
        return self.alpha * ldam + self.beta * focal

    def scores(self, logits: Logits) -> Logits:
        """Unscaled, as the focal term reads them."""
        return Loss.scores(self, logits)


LOSSES = Registry[Loss](
    "loss",
    {
        "class_balanced": ClassBalanced,
        "cross_entropy": CrossEntropy,
        "focal": Focal,
        "ldam": LDAM,
        "lmf": LMF,
    },
)


def build(name: str, class_counts: tuple[int, ...], **options: Any) -> Loss:
    return LOSSES.bind(name, **options)(class_counts)
