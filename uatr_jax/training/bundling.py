"""An optimiser's step, with the small parameters handled as one array.

XLA's CPU compiler takes 30 ms for each parameter's update, and most parameters are tiny.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from uatr_jax.ops import joining

SMALL = 20_000


class _Bundle(NamedTuple):
    joined: Array
    others: dict[str, Array]
    """Under their paths, which a mask may go by."""


def update(
    optimizer: optax.GradientTransformation,
    gradients: Any,
    state: optax.OptState,
    params: Any,
    joins: Callable[[Array], bool] | None = None,
) -> tuple[Any, optax.OptState]:
    """The next parameters and state.

    `joins` tells the parameters whose numbers the optimiser treats all alike, wherever they lie.
    Without it none are joined: LAMB, say, takes the norm of each parameter.
    """

    def step(gradients: Any, state: optax.OptState, params: Any) -> tuple[Any, optax.OptState]:
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    structure: Any
    with_paths, structure = jax.tree.flatten_with_path(params)
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in with_paths}
    shapes = {path: x.shape for path, x in leaves.items() if joins and x.size < SMALL and joins(x)}

    def like_params(tree: Any) -> bool:
        return structure == jax.tree.structure(tree)

    def lines_up(tree: Any) -> bool:
        """Joining would hide a wrong shape, or one that broadcasts."""
        own = jax.tree.leaves(tree)
        return [x.shape for x in own] == [x.shape for x in leaves.values()] and joining.pays(own)

    moments = filter(like_params, jax.tree.leaves(state, is_leaf=like_params))
    trees = [params, gradients, *moments]
    if len(shapes) < 2 or not like_params(gradients) or not all(map(lines_up, trees)):
        return step(gradients, state, params)

    def bundle(tree: Any) -> Any:
        if not like_params(tree):
            return tree
        others = dict(zip(leaves, jax.tree.leaves(tree), strict=True))
        return _Bundle(joining.join([others.pop(path) for path in shapes]), others)

    def unbundle(tree: Any) -> Any:
        if not isinstance(tree, _Bundle):
            return tree
        small = joining.split(tuple(shapes.values()), tree.joined)
        found = dict(zip(shapes, small, strict=True)) | tree.others
        return structure.unflatten([found[path] for path in leaves])

    stepped = step(*jax.tree.map(bundle, (gradients, state, params), is_leaf=like_params))
    return jax.tree.map(unbundle, stepped, is_leaf=lambda tree: isinstance(tree, _Bundle))
