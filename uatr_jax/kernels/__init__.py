"""The layers' inner loops for x86 CPUs, written in Numba and called from inside XLA programs.

XLA's own are two to four times slower there, mostly through transposes and extra passes over
memory. `models.layers` uses these where `usable`, and plain JAX everywhere else.
"""

import functools
import platform
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from uatr_jax import backend

TARGET = "uatr_jax_kernel"
# Added to a variance before its root is taken.
EPSILON = 1e-5

in_use: set[str] = set()
"""The kernels that this process has loaded."""


@functools.cache
def signature() -> str:
    """The widest vectors that the kernels can use here, or nothing if they cannot run."""
    if platform.machine() != "x86_64" or jax.default_backend() != "cpu":
        return ""
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    return next((name for name in ("avx512f", "avx2") if features[name] and features["fma"]), "")


def usable(*arrays: jax.Array) -> bool:
    plain = all(array.dtype == jnp.float32 and 0 < array.size < 2**31 for array in arrays)
    return plain and backend.name() == "cpu" and bool(signature())


def register(names: Iterable[str]) -> None:
    """Tracing does this. A program that was traced in another process needs it done."""
    for name in names:
        from uatr_jax.kernels import launch

        launch.register(name)
