"""Primitives that stand for BatchNorm's two passes in a trace, until `fusions` replaces them."""

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive


def _statistics_types(x: jax.core.ShapedArray, *, axis_name: str | None) -> list[object]:
    by_channel = jax.core.ShapedArray(x.shape[-1:], jnp.promote_types(x.dtype, jnp.float32))
    return [x, by_channel, by_channel, by_channel]


statistics = Primitive("uatr_jax_statistics")
"""Gives `x`, its moments over the devices along `axis_name`, and the mean to remember.

The first three may all leave out a bias that was added to `x`, since BatchNorm would remove it.
"""
statistics.multiple_results = True
statistics.def_abstract_eval(_statistics_types)

normalise = Primitive("uatr_jax_normalise")
"""`norm.normalise_batch` of `x` and four terms if `by_batch`, and else `norm.normalise`."""
normalise.def_abstract_eval(lambda x, *terms, settings, by_batch: x)
