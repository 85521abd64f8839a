"""An optimiser's step, with the small parameters handled as one array.

XLA's CPU compiler takes 30 ms for each parameter's update, and most parameters are tiny.
"""

from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from uatr_jax.ops import joining

SMALL = 20_000


class _Bundle(NamedTuple):
    small: Array
    large: list[Array]


def update(
    optimizer: optax.GradientTransformation, gradients: Any, state: optax.OptState, params: Any
) -> tuple[Any, optax.OptState]:
    """The next parameters and state. The optimiser must treat every number alike."""

    def step(gradients: Any, state: optax.OptState, params: Any) -> tuple[Any, optax.OptState]:
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    structure: Any
    leaves, structure = jax.tree.flatten(params)
    shapes = tuple(leaf.shape for leaf in leaves if leaf.size < SMALL)

    def like_params(tree: Any) -> bool:
        return structure == jax.tree.structure(tree)

    def lines_up(tree: Any) -> bool:
        """Joining would hide a wrong shape, or one that broadcasts."""
        own = jax.tree.leaves(tree)
        return [x.shape for x in own] == [x.shape for x in leaves] and joining.pays(own)

    moments = filter(like_params, jax.tree.leaves(state, is_leaf=like_params))
    trees = [params, gradients, *moments]
    if len(shapes) < 2 or not like_params(gradients) or not all(map(lines_up, trees)):
        return step(gradients, state, params)

    def bundle(tree: Any) -> Any:
        if not like_params(tree):
            return tree
        own = jax.tree.leaves(tree)
        return _Bundle(
            joining.join([x for x in own if x.size < SMALL]), [x for x in own if x.size >= SMALL]
        )

    def unbundle(tree: Any) -> Any:
        if not isinstance(tree, _Bundle):
            return tree
        small, large = iter(joining.split(shapes, tree.small)), iter(tree.large)
        return structure.unflatten([next(small if x.size < SMALL else large) for x in leaves])

    stepped = step(*jax.tree.map(bundle, (gradients, state, params), is_leaf=like_params))
    return jax.tree.map(unbundle, stepped, is_leaf=lambda tree: isinstance(tree, _Bundle))
