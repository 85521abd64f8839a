"""A pytest plugin that runs the kernels with 16 lanes on any processor that has 8.

Without AVX-512, LLVM splits each vector in two. Every tile, plan and mask is then that of the wide
kernels; only the instruction that exchanges lanes is another.
"""

from uatr_jax.ops import cpu

if cpu.instruction_set():
    cpu.instruction_set = lambda: "avx512f"


def pytest_report_header():
    from uatr_jax.ops.cpu import simd

    kind = "whole" if "+avx512f" in simd.TARGET_FEATURES else "split"
    return f"kernels: {simd.LANES} lanes, in {kind} vectors"
