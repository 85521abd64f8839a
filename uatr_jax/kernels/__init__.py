"""Convolution and BatchNorm for x86 CPUs, written in Numba and called from inside XLA programs.

XLA's own are two to four times slower there, mostly through transposes and extra passes over
memory. `models.layers` uses these where `usable`, and plain JAX everywhere else.
"""

import contextlib
import functools
import platform
from collections.abc import Iterator

import jax
import jax.numpy as jnp

# Part of the key of JAX's trace caches, so that a trace made with kernels is not reused without.
_wanted = jax.make_user_context(default_value=True)


@functools.cache
def _processor_fits() -> bool:
    if platform.machine() != "x86_64":
        return False
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    return features["avx2"] and features["fma"]


def usable(*arrays: jax.Array) -> bool:
    plain = all(array.dtype == jnp.float32 and array.size for array in arrays)
    return plain and _wanted.value and jax.default_backend() == "cpu" and _processor_fits()


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Traces plain JAX, which can be exported and differentiated in any mode."""
    with _wanted(False):
        yield
