"""The options that XLA compiles with on each platform."""

import functools
import os
from typing import Any

import jax

from uatr_jax.ops import platform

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
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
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


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """XLA's options come and go."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def options(use: str = "", *, deterministic: bool = False) -> dict[str, Any]:
    """The options for this platform, less any that the user has set in `XLA_FLAGS`."""
    use, flags = use or platform.name(), os.environ.get("XLA_FLAGS", "")
    wanted = _COMPILER_OPTIONS.get(use, {}) | (_DETERMINISTIC.get(use, {}) if deterministic else {})
    return {
        name: value
        for name, value in wanted.items()
        if f"--{name}=" not in flags and _is_known(name, value)
    }
