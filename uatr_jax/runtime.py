"""Settings of the process and the compiler that training's speed and repeatability rest on."""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from typing import Any

import jax

from uatr_jax import backend, files
from uatr_jax.errors import UatrError

_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        # Halves the scratch memory of a step, and so the traffic through the cache.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        # Leaves convolutions to Eigen: YNN takes up to three times as long over weight gradients.
        "xla_cpu_experimental_ynn_fusion_type": (
            "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        ),
    },
    # For one clip's features. Its products are too small to gain from YNN or from more threads.
    "cpu, one thread": {
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_cpu_multi_thread_eigen": False,
    },
    # For a write into a donated array, which this pass counts twice and then warns about.
    "in place": {"xla_disable_hlo_passes": "rematerialization"},
    "gpu": {
        # Leaves matrix products to cuBLAS: tuning a Triton kernel for each makes compiling slow.
        "xla_gpu_enable_triton_gemm": False,
        # A product that is fused with a slice is left out of CUDA graphs.
        "xla_gpu_enable_dynamic_slice_fusion": False,
        # XLA's default list and convolutions, each of which would otherwise end a CUDA graph.
        "xla_gpu_enable_command_buffer": (
            "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,DYNAMIC_SLICE_FUSION,CONDITIONAL,CONVOLUTION"
        ),
    },
}
# No atomic additions, and no autotuning: each convolution takes its first candidate, untimed.
_DETERMINISTIC = {"gpu": {"xla_gpu_exclude_nondeterministic_ops": True}}
# A heap can end up holding a reused block twice, which only a small one can afford.
MOST_REUSED_BYTES = 1.5e9
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def reuse_freed_memory(scratch_bytes: int = 0) -> None:
    """Stops glibc from handing a step's scratch memory back to the system after every step.

    Faulting it in again takes a quarter of a CPU step. glibc keeps large blocks only for the main
    thread, so steps must run there; JAX reads that setting at its first computation.
    """
    if platform.libc_ver()[0] == "glibc":
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0 if scratch_bytes <= MOST_REUSED_BYTES else 65_536)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has a cache of their own."""
    if jax.distributed.is_initialized():
        # Only process 0 writes a cache, and CPU hosts hang if one loads what another compiles.
        if jax.default_backend() == "cpu":
            jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """XLA's options come and go."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(use: str = "", *, deterministic: bool = False) -> dict[str, Any]:
    """The options for this platform, less any that the user has set in `XLA_FLAGS`."""
    use, flags = use or backend.name(), os.environ.get("XLA_FLAGS", "")
    wanted = _COMPILER_OPTIONS.get(use, {}) | (_DETERMINISTIC.get(use, {}) if deterministic else {})
    return {
        name: value
        for name, value in wanted.items()
        if f"--{name}=" not in flags and _is_known(name, value)
    }


@contextlib.contextmanager
def explaining_exhausted_memory() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UatrError(
            "The device ran out of memory. Lower --config.train.batch_size or "
            "--config.frontend.image_size, or keep the features off it with "
            "--config.train.feature_memory_gb=0."
        ) from error
