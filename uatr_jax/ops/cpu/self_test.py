"""Tries the kernels before a process relies on them. It takes a few hundredths of a second.

They lean on Numba, LLVM and XLA's foreign function interface, any of which an upgrade can change.
"""

from concurrent.futures import ThreadPoolExecutor

import jax
import numba
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from uatr_jax.ops.cpu import ahead
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.reference import Norm

# Enough work for several threads, and channels that leave a register part empty.
_INPUT, _KERNEL = (2, 25, 21, 19), (3, 3, 19, 19)
_NORM = Norm("silu", epsilon=0.1)
_TOLERANCE = 1e-3


def run() -> None:
    """Raises an error that says what is wrong, if anything is."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    from uatr_jax.ops.cpu import launch, simd

    # LLVM would end the process at an instruction that its target lacks.
    if not {"+avx2", "+fma"} <= simd.TARGET_FEATURES:
        raise RuntimeError("Numba is set to compile without AVX2")
    ahead.wait_for_self_test_kernel()
    launch.register(ahead.SELF_TEST_KERNEL)
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal(_INPUT, np.float32), rng.standard_normal(_KERNEL, np.float32)
    terms = list(rng.uniform(0.5, 1.5, (4, _KERNEL[3])).astype(np.float32))
    # A thread of its own is outside whatever the caller is tracing.
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(lambda: jax.device_get(_by_kernels(x, kernel, terms))).result()
    launch.check_layout()
    for actual, expected in zip(results, _by_numpy(x, kernel, terms), strict=True):
        if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
            raise RuntimeError("a trial convolution gave a wrong result")


@jax.jit
def _by_kernels(x: Array, kernel: Array, terms: list[Array]) -> list[Array]:
    from uatr_jax.ops.cpu import conv, endings

    geometry = Geometry.centred((3, 3))
    return [
        *conv.unchecked(geometry, x, kernel, endings.MOMENTS),
        *conv.unchecked(geometry, x, kernel, endings.NORMALISE, _NORM, terms),
        *conv.unchecked(geometry, x, kernel, towards=x.shape),
    ]


def _by_numpy(x: np.ndarray, kernel: np.ndarray, terms: list[np.ndarray]) -> list[np.ndarray]:
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = sliding_window_view(padded, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3).copy()
    y = np.einsum("bhwyxi,yxio->bhwo", patches, kernel)
    transposed = np.einsum("bhwyxo,yxio->bhwi", patches, kernel[::-1, ::-1])
    mean, var, scale, bias = terms
    u = (y - mean) * scale / np.sqrt(var + _NORM.epsilon) + bias
    silu = u * (1 + np.tanh(u / 2)) / 2
    return [y, y.mean((0, 1, 2)), (y * y).mean((0, 1, 2)), silu, transposed]
