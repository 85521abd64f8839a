"""Losses: pure functions that give one value an example.

A config names one with `loss.name`.

Example:
    >>> focal = uatr_jax.losses.build("focal", class_counts=(90, 10), gamma=2.0)
    >>> f"{focal(np.zeros((1, 2)), np.array([1]))[0]:.3f}"  # 0.5 ** 2 * log(2)
    '0.173'
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from uatr_jax.config.registry import Registry, parameters_of
from uatr_jax.types import Outputs

Logits = Float[Array, "b classes"]
Labels = Int[Array, " b"]
PerExample = Float[Array, " b"]


def _miss(entropy: Array) -> Array:
    """`1 - p` from `-log p`, floored because a power below 1 has an infinite slope at 0."""
    return jnp.maximum(-jnp.expm1(-entropy), 1e-12)


@dataclasses.dataclass(frozen=True)
class Loss:
    """The base of a loss that needs the classes' sizes or the embedding, or has scores of its own.

    A subclass is a frozen dataclass, whose keyword-only fields become the config's `loss.*` keys.
    A simpler loss can be a plain function of `(logits, labels)`.

    Args:
        class_counts: the number of examples of each class in the training set.

    Example:
        >>> import dataclasses, jax.numpy as jnp, optax
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class LogitAdjusted(uatr_jax.losses.Loss):
        ...     tau: float = 1.0
        ...
        ...     def __call__(self, logits, labels):
        ...         adjusted = logits + self.tau * jnp.log(self.counts)
        ...         return optax.softmax_cross_entropy_with_integer_labels(adjusted, labels)
        >>> uatr_jax.register("logit_adjusted", LogitAdjusted)
        >>> loss, logits, labels = LogitAdjusted((90, 10)), np.zeros((1, 2)), np.array([1])
        >>> outputs = uatr_jax.models.Outputs(logits, embedding=logits)
        >>> f"{loss.in_training(outputs, labels, done=0.5)[0]:.3f}"  # -log(0.1)
        '2.303'
        >>> loss.scores(logits).tolist()
        [[0.5, 0.5]]
    """

    class_counts: tuple[int, ...] | Array

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        """Computes the loss. A subclass must define this.

        Args:
            logits: the network's outputs, `[batch, classes]`.
            labels: the number of each example's class.

        Returns:
            A value for each example.
        """
        raise NotImplementedError

    def in_training(self, outputs: Outputs, labels: Labels, done: Array | float) -> PerExample:
        """Computes what training minimises, which by default is the loss itself.

        Args:
            outputs: the network's logits and embedding.
            labels: the number of each example's class.
            done: the share of the run that is over, from 0 to 1.

        Returns:
            A value for each example.
        """
        return self(outputs.logits, labels)

    @property
    def counts(self) -> Array:
        return jnp.asarray(self.class_counts, jnp.float32)

    def scores(self, logits: Logits) -> Logits:
        """Turns logits into the class scores that this loss trains them to give.

        Args:
            logits: the network's outputs, `[batch, classes]`.

        Returns:
            Scores of the same shape. By default they are the softmax.
        """
        return jax.nn.softmax(logits)


class CrossEntropy(Loss):
    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassBalanced(CrossEntropy):
    """Cross-entropy over each class's effective number of examples; the weights average 1."""

    beta: Annotated[float, Field(ge=0, lt=1)] = 0.9999

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        weights = 1 / -jnp.expm1(np.log(max(self.beta, 1e-30)) * self.counts)
        return (weights / weights.mean())[labels] * super().__call__(logits, labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Focal(CrossEntropy):
    """Discounts the examples that are already right (BAHTNet's Eq. 18)."""

    gamma: NonNegativeFloat = 2.0

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        entropy = CrossEntropy.__call__(self, logits, labels)
        return _miss(entropy) ** self.gamma * entropy


@dataclasses.dataclass(frozen=True, kw_only=True)
class LDAM(CrossEntropy):
    """Asks a margin of each class in proportion to `n ** -0.25` (BAHTNet's Eq. 17)."""

    max_margin: NonNegativeFloat = 0.5
    scale: PositiveFloat = 30.0

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        counts = self.counts
        margins = self.max_margin * (counts.min() / counts) ** 0.25
        shifted = logits - margins * jax.nn.one_hot(labels, len(counts))
        return CrossEntropy.__call__(self, self.scale * shifted, labels)

    def scores(self, logits: Logits) -> Logits:
        return jax.nn.softmax(self.scale * logits)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LMF(Focal, LDAM):
    """`alpha LDAM + beta focal` (BAHTNet's Eq. 16)."""

    alpha: NonNegativeFloat = 1.0
    beta: NonNegativeFloat = 1.0

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        ldam, focal = LDAM.__call__(self, logits, labels), Focal.__call__(self, logits, labels)
        return self.alpha * ldam + self.beta * focal

    def scores(self, logits: Logits) -> Logits:
        """Unscaled, as the focal term reads them."""
        return Loss.scores(self, logits)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InfluenceBalanced(CrossEntropy):
    """Cross-entropy, and from `start` on the IB loss (the sonar MobileViT's Eqs. 4-8).

    `alpha` is near the embedding's L1 norm, which keeps the loss on the scale of the first phase.
    """

    start: Annotated[float, Field(ge=0, le=1)] = 2 / 3
    alpha: PositiveFloat = 100.0
    epsilon: PositiveFloat = 1e-3

    def in_training(self, outputs: Outputs, labels: Labels, done: Array | float) -> PerExample:
        entropy = self(outputs.logits, labels)
        # Or the network would lower the loss by inflating its embedding.
        size = jax.lax.stop_gradient(jnp.abs(outputs.embedding).sum(-1))
        influence = 2 * _miss(entropy) * size  # The L1 norm of softmax - onehot is 2 (1 - p).
        weights = (1 / self.counts) / (1 / self.counts).mean()
        balanced = weights[labels] * entropy * self.alpha / (influence + self.epsilon)
        return jnp.where(done >= self.start, balanced, entropy)


class BinaryCrossEntropy(Loss):
    """Each class against the rest, averaged over the classes. Scores need not add up to 1."""

    def __call__(self, logits: Logits, labels: Labels) -> PerExample:
        targets = jax.nn.one_hot(labels, logits.shape[-1])
        return self.by_class(optax.sigmoid_binary_cross_entropy(logits, targets)).mean(-1)

    def by_class(self, entropy: Logits) -> Logits:
        return entropy

    def scores(self, logits: Logits) -> Logits:
        return jax.nn.sigmoid(logits)


Terms = Annotated[
    tuple[Literal[1, 2, 3], ...],
    Field(min_length=1),
    BeforeValidator(lambda terms: (terms,) if isinstance(terms, int) else terms),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaylorMCE(BinaryCrossEntropy):
    """`alpha BCE + (1 - alpha) (1 - p)^c BCE + beta (1 - p)` (MGFGNet's Eq. 18).

    `terms` keeps some of the three. Either of the first two has weight 1 without the other.
    """

    terms: Terms = (1, 2, 3)
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    c: NonNegativeFloat = 5.0
    beta: Annotated[float, Field(ge=-1)] = 5.0

    def by_class(self, entropy: Logits) -> Logits:
        miss = _miss(entropy)
        plain, focal = (self.alpha, 1 - self.alpha) if {1, 2} <= set(self.terms) else (1, 1)
        terms = {1: plain * entropy, 2: focal * miss**self.c * entropy, 3: self.beta * miss}
        return functools.reduce(jnp.add, (terms[number] for number in sorted(set(self.terms))))


@dataclasses.dataclass(frozen=True)
class OneVsRest(Loss):
    """Any loss for examples with several labels: each class is present or absent, on its own.

    Cross-entropy thus becomes binary cross-entropy, and the focal loss its sigmoid form. Labels
    are `[b, classes]` of 0 and 1, and `class_counts` has each class's absences and presences.
    """

    of_two_classes: Loss

    def _by_class(
        self, loss_of: Callable[[Loss, Logits, Labels], PerExample], logits: Logits, labels: Array
    ) -> PerExample:
        def one_class(own_logits: Array, is_present: Array, counts: Array) -> PerExample:
            loss = dataclasses.replace(self.of_two_classes, class_counts=counts)
            return loss_of(loss, jnp.stack([-own_logits, own_logits], axis=1) / 2, is_present)

        return jax.vmap(one_class, (1, 1, 0))(logits, labels, self.counts).mean(0)

    def __call__(self, logits: Logits, labels: Array) -> PerExample:
        return self._by_class(lambda loss, pairs, own: loss(pairs, own), logits, labels)

    def in_training(self, outputs: Outputs, labels: Array, done: Array | float) -> PerExample:
        def loss_of(loss: Loss, pairs: Logits, own: Labels) -> PerExample:
            return loss.in_training(Outputs(pairs, outputs.embedding), own, done)

        return self._by_class(loss_of, outputs.logits, labels)

    def scores(self, logits: Logits) -> Logits:
        return jax.nn.sigmoid(logits)


LOSSES = Registry[Loss](
    "loss",
    {
        "bce": BinaryCrossEntropy,
        "class_balanced": ClassBalanced,
        "cross_entropy": CrossEntropy,
        "focal": Focal,
        "ib": InfluenceBalanced,
        "ldam": LDAM,
        "lmf": LMF,
        "taylor_mce": TaylorMCE,
    },
)


def from_function(function: Callable[..., PerExample]) -> type[Loss]:
    """The `Loss` of `function(logits, labels, *, ...)`, whose keywords become its fields."""
    keywords = [one for one in parameters_of(function) if one.kind is one.KEYWORD_ONLY]
    fields: list[Any] = [
        (
            one.name,
            Any if one.annotation is one.empty else one.annotation,
            dataclasses.field() if one.default is one.empty else one.default,
        )
        for one in keywords
    ]

    def call(self: Loss, logits: Logits, labels: Labels) -> PerExample:
        return function(logits, labels, **{one.name: getattr(self, one.name) for one in keywords})

    return dataclasses.make_dataclass(
        "OwnLoss", fields, bases=(Loss,), namespace={"__call__": call}, frozen=True, kw_only=True
    )


def build(name: str, class_counts: Any, multi_label: bool = False, **options: Any) -> Loss:
    loss = LOSSES.bind(name, **options)
    return OneVsRest(class_counts, loss((1, 1))) if multi_label else loss(class_counts)
